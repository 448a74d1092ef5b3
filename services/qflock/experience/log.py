"""Logged experience that stands in for an environment."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from qflock.experience.chunk import Chunk, Counters, ends_episode


@dataclass(frozen=True)
class Log:
    """Chunks whose subscriptions are numbered from 0 and have no gaps. It can be read again and again."""

    read: Callable[[], Iterator[Chunk]]
    home: Path | None = None  # the run that keeps it, once one does

    def __iter__(self) -> Iterator[Chunk]:
        return self.read()

    def __repr__(self) -> str:
        return "<logged experience>"


def renumbered(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """As a `Log` holds them. A subscription that skips a chunk goes on as another."""
    expected: dict[tuple[int, int], int] = {}  # by subscription and sequence: the new subscription
    count = 0
    for chunk in chunks:
        number = expected.pop((chunk.subscription, chunk.sequence), count)
        count += number == count
        expected[chunk.subscription, chunk.sequence + 1] = number
        yield replace(chunk, subscription=number)


def part(chunk: Chunk, start: int, stop: int) -> Chunk:
    """The chunk's steps from `start` to before `stop`, counted lane after lane. Its parts continue one another."""
    events = chunk.rows.events
    numbers = np.cumsum(~events["first"]) - ~events["first"]  # A first row goes with the step after it.
    first, last = np.searchsorted(numbers, [start, stop + (stop >= chunk.steps)])
    ends = np.cumsum(chunk.lane_rows).clip(first, last)
    ended = slice(*(np.count_nonzero(ends_episode(events[:row])) for row in (first, last)))
    return replace(
        chunk,
        lane_rows=np.diff(ends, prepend=first),
        rows=chunk.rows.select(slice(first, last)),
        counters=Counters(chunk.counters.episode_returns[ended], chunk.counters.episode_lengths[ended]),
    )
