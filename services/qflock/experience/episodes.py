"""Whole episodes, rebuilt from chunks."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import zstandard
from numpy.lib.stride_tricks import sliding_window_view

from qflock.arrays import Array
from qflock.experience.chunk import Chunk, Rows, ends_episode
from qflock.experience.spaces import Actions, Layout


@dataclass(frozen=True)
class Episode:
    """T steps, with observations and actions as the policy takes and gives them."""

    observations: Array | Sequence[Any]  # T + 1; a list if the space is a Tuple or a Dict
    actions: Array | Sequence[Any]
    rewards: Array
    terminated: bool  # False if a time limit ended it
    probabilities: Array | None = None  # T; the behaviour's chance of each action that it took
    masks: Array | None = None  # [T + 1, actions] bool; a last mask that allowed nothing allows all here


def whole_episodes(chunks: Iterable[Chunk]) -> Iterator[Rows]:
    """The rows of each episode that both starts and ends within the chunks.

    Every lane has an episode under way, so their observations wait compressed.
    """
    begun: dict[tuple[int, int], list[tuple[bytearray, Array, Array]]] = {}
    compress, decompress = zstandard.ZstdCompressor(level=1).compress, zstandard.ZstdDecompressor().decompress
    for chunk in chunks:
        for lane, rows in enumerate(chunk.lanes()):
            key = (chunk.subscription, lane)
            starts = np.flatnonzero(rows.events["first"]).tolist()
            for start, stop in zip([0, *starts], [*starts, len(rows.events)], strict=True):
                if start == stop:
                    continue
                piece = rows.select(slice(start, stop))
                if piece.events["first"][0]:
                    begun[key] = []
                if key not in begun:
                    continue
                if ends_episode(piece.events[-1:])[0]:
                    yield Rows.join([*(_rows(decompress(data), *rest) for data, *rest in begun.pop(key)), piece])
                else:  # All are copied: a view would keep its chunk alive, and zstandard's bytes their full size.
                    packed = bytearray(compress(piece.observations.tobytes()))
                    begun[key].append((packed, piece.events.copy(), piece.masks.copy()))


def _rows(observations: bytes, events: Array, masks: Array) -> Rows:
    return Rows(np.frombuffer(observations, np.uint8).reshape(len(events), -1), events, masks)


def to_episode(rows: Rows, layout: Layout, actions: Actions, frame_stack: int) -> Episode:
    events = rows.events[1:]
    taken = [actions[index] for index in events["action"].tolist()]
    return Episode(
        _observations(rows.observations, layout, frame_stack),
        taken if isinstance(taken[0], tuple | dict) else np.array(taken),
        events["reward"].copy(),
        bool(events["terminated"][-1]),
        events["probability"].copy() if events["probability"].all() else None,
        rows.masks[:, : actions.count].copy(),
    )


def _observations(rows: Array, layout: Layout, frame_stack: int) -> Array | Sequence[Any]:
    padded = np.pad(rows, ((frame_stack - 1, 0), (0, 0)))
    if layout.space.parts:
        items = [layout.unpack(row) for row in padded]
        return items if frame_stack == 1 else [items[i : i + frame_stack] for i in range(len(rows))]
    frames = layout.leaves[0].view(padded)
    return frames if frame_stack == 1 else np.moveaxis(sliding_window_view(frames, frame_stack, 0), -1, 1)
