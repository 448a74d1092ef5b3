"""From episodes, as users give them, to chunks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from qflock.arrays import Array
from qflock.errors import BadInput
from qflock.experience.chunk import EVENT, Chunk, Counters, Rows
from qflock.experience.episodes import Episode
from qflock.experience.spaces import Actions, Layout, Packer

_CHUNK_ROWS, _CHUNK_BYTES = 1024, 1 << 20
_NEEDED, _OPTIONAL = ("observations", "actions", "rewards", "terminated"), ("probabilities", "masks")


@contextmanager
def blaming(number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, OverflowError) as error:
        raise BadInput(f"data: episode {number}: {error}") from None


def checked(given: Iterable[Any]) -> Iterator[Episode]:
    """Each has an `Episode`'s parts, as attributes or keys."""
    for number, item in enumerate(given):
        with blaming(number):
            parts = [
                item.get(key) if isinstance(item, Mapping) else getattr(item, key, None) for key in _NEEDED + _OPTIONAL
            ]
            episode = _checked(*parts)
        yield episode


def _checked(observations: Any, actions: Any, rewards: Any, terminated: Any, chances: Any, masks: Any) -> Episode:
    for name, value in zip(_NEEDED, (observations, actions, rewards, terminated), strict=True):
        if value is None:
            raise ValueError(f"it has no `{name}`; an episode has {', '.join(_NEEDED)}")
    if np.ndim(terminated) or terminated not in (0, 1):
        raise ValueError("`terminated` is one flag, true if the episode came to its end and false if it was cut off")
    observations, actions, rewards = _by_step(observations), _by_step(actions), np.asarray(rewards, float).ravel()
    chances = None if chances is None else np.asarray(chances, float).ravel()
    masks = None if masks is None else _by_step(masks)
    steps = len(actions)
    if not steps:
        raise ValueError("it has no steps")
    wanted = {
        "observations": (observations, 1),
        "rewards": (rewards, 0),
        "probabilities": (chances, 0),
        "masks": (masks, 1),
    }
    for name, (column, extra) in wanted.items():
        if column is not None and len(column) != steps + extra:
            last = ", with the one after the last action" * extra
            raise ValueError(f"{steps} actions need {steps + extra} {name}{last} (got {len(column)})")
    if not np.isfinite(rewards).all():
        raise ValueError("a reward is NaN or infinite")
    if chances is not None and not ((chances > 0) & (chances <= 1)).all():
        raise ValueError("each of the probabilities should be above 0 and at most 1")
    return Episode(observations, actions, rewards, bool(terminated), chances, masks)


def _by_step(values: Any) -> Any:
    """A dict of columns becomes a list of dicts, and a table its array."""
    if isinstance(values, Mapping):
        columns = [_by_step(column) for column in values.values()]
        if len(set(map(len, columns))) > 1:
            raise ValueError(f"the columns {', '.join(map(repr, values))} must all have one length")
        return [dict(zip(values, step, strict=True)) for step in zip(*columns, strict=True)]
    if not isinstance(values, Sequence) and not np.ndim(values := np.asarray(values)):
        raise ValueError(f"expected a list or an array, with one entry for each step (got {values.item()!r})")
    if isinstance(values, np.ndarray) and values.dtype == object and values.ndim > 1:  # columns of several types
        return np.array(values.tolist())
    return values


def to_chunks(episodes: Iterable[Episode], layout: Layout, actions: Actions, stacked: bool) -> Iterator[Chunk]:
    """One lane, in which the episodes follow one another."""
    most, sequence = max(2, min(_CHUNK_ROWS, _CHUNK_BYTES // (layout.width + actions.count))), 0
    pending: list[Rows] = []
    room, counters = most, Counters()
    for number, episode in enumerate(episodes):
        with blaming(number):
            rows = _rows(episode, layout, actions, stacked)
        while len(rows.events):
            taken = max(room, 2)  # so that no chunk is without a step
            pending.append(rows.select(slice(taken)))
            room, rows = room - len(pending[-1].events), rows.select(slice(taken, None))
            if not len(rows.events):
                counters.episode_returns.append(float(episode.rewards.sum()))
                counters.episode_lengths.append(len(episode.rewards))
            if room <= 0:
                yield _chunk(sequence, pending, counters)
                sequence, pending, room, counters = sequence + 1, [], most, Counters()
    if pending:
        yield _chunk(sequence, pending, counters)


def _chunk(sequence: int, parts: list[Rows], counters: Counters) -> Chunk:
    rows = Rows.join(parts)
    return Chunk(0, sequence, 0, np.array([len(rows.events)]), rows, counters)


def _rows(episode: Episode, layout: Layout, actions: Actions, stacked: bool) -> Rows:
    count = len(episode.observations)
    events = np.zeros(count, EVENT)
    events["first"][0] = events["terminated" if episode.terminated else "truncated"][-1] = True
    events["action"][1:], events["reward"][1:] = actions.numbers(episode.actions), episode.rewards
    if episode.probabilities is not None:
        events["probability"][1:] = episode.probabilities
    masks = np.ones((count, actions.count), bool)
    if episode.masks is not None:
        masks[:] = [actions.allowed(mask) for mask in episode.masks]
        masks[-1] |= not masks[-1].any()
        if len(forbidden := np.flatnonzero(~masks[np.arange(count - 1), events["action"][1:]])):
            raise ValueError(f"its mask forbids the action of step {forbidden[0]}")
    return Rows(_packed(episode.observations, layout, stacked), events, masks)


def _packed(observations: Any, layout: Layout, stacked: bool) -> Array:
    """With `frame_stack`, they may be stacks, as `qflock.episodes` gives them."""
    packer = Packer(layout, len(observations))
    try:
        packer.add(observations[0])
    except ValueError:
        if not (stacked and np.ndim(observations[0])):
            raise
        return _packed([stack[-1] for stack in observations], layout, False)
    for observation in observations[1:]:
        packer.add(observation)
    return packer.take()
