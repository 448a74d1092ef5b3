"""The one unit of experience.

A row is one observation with the event that led to it. An episode of T steps is T + 1 rows: a
`first` row from the reset, then one for each step, the last holding the true final observation.
So each observation travels once, and a transition is a row together with the row before it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from qflock.arrays import Array

EVENT = np.dtype(
    [
        ("reward", "<f8"),  # raw
        ("action", "<u4"),  # an index from 0
        ("probability", "<f4"),  # with which the actor took that action
        ("first", "?"),
        ("terminated", "?"),
        ("truncated", "?"),
        ("life_lost", "?"),
    ]
)


class Rows(NamedTuple):
    observations: Array  # [rows, bytes] uint8, as `Layout` arranges them
    events: Array  # [rows] EVENT
    masks: Array  # [rows, actions] bool; decoding pads the width to a multiple of 8

    def select(self, index: Array | slice) -> Rows:
        return Rows(*(column[index] for column in self))

    @staticmethod
    def join(parts: Sequence[Rows]) -> Rows:
        return Rows(*(np.concatenate(columns, dtype=columns[0].dtype) for columns in zip(*parts, strict=True)))

    @staticmethod
    def by_lane(parts: Sequence[tuple[Array, Rows]]) -> tuple[Array, Rows]:
        """Rows with their lanes, joined so that each lane's are adjacent and keep their order."""
        lanes = np.concatenate([lanes for lanes, _ in parts])
        order = np.argsort(lanes, kind="stable")
        return lanes[order], Rows.join([rows for _, rows in parts]).select(order)


def ends_episode(events: Array) -> Array:
    ended: Array = events["terminated"] | events["truncated"]
    return ended


@dataclass
class Counters:
    """What an actor saw and spent since its last chunk."""

    episode_returns: list[float] = field(default_factory=list)
    episode_lengths: list[int] = field(default_factory=list)
    acting_seconds: float = 0.0
    stepping_seconds: float = 0.0
    waiting_seconds: float = 0.0
    info_keys: list[str] = field(default_factory=list)  # one for each of the values
    info_values: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of each of an actor's lanes (environments), one lane after another.

    A lane continues the same lane in the subscription's chunk with the previous `sequence`. In a subscription's
    first chunk it may begin in mid-episode, with a step whose start is missing.
    """

    subscription: int
    sequence: int
    weights_version: int
    lane_rows: Array
    rows: Rows
    counters: Counters = field(default_factory=Counters)

    @cached_property
    def steps(self) -> int:
        return len(self.rows.events) - int(np.count_nonzero(self.rows.events["first"]))

    @property
    def episodes(self) -> int:
        return len(self.counters.episode_returns)

    def lanes(self) -> list[Rows]:
        ends = np.cumsum(self.lane_rows)
        return [self.rows.select(slice(*span)) for span in zip(ends - self.lane_rows, ends, strict=True)]


def subscription_id(epoch: int, number: int) -> int:
    return epoch << 32 | number


def epoch_of(subscription: int) -> int:
    return subscription >> 32


class Position(NamedTuple):
    """A place in the replay log. Numbers are dense, and start from 1 in each epoch."""

    epoch: int = 0
    number: int = 0
