"""Joins each lane's rows across chunks, and holds back those that a method cannot use yet."""

from typing import Literal, NamedTuple

import numpy as np

from qflock.arrays import Array
from qflock.experience.chunk import Chunk, Rows, ends_episode

# What a step must wait for: nothing, the action after it, or the end of its episode.
type Wait = Literal["nothing", "action", "episode"]


class Stretch(NamedTuple):
    rows: Rows
    lanes: Array  # of each row
    ready: Array  # Each of these rows and the next make a step. Every step is ready exactly once.


class Stitcher:
    def __init__(self, wait: Wait) -> None:
        self._wait = wait
        self._held: dict[int, list[tuple[Array, Rows]]] = {}  # by subscription: lanes, and their rows
        self._open: dict[tuple[int, int], list[Rows]] = {}  # by subscription and lane

    def add(self, chunk: Chunk) -> Stretch:
        lanes = np.repeat(np.arange(len(chunk.lane_rows)), chunk.lane_rows)
        if self._wait == "episode":
            lanes, rows = self._whole_episodes(chunk, lanes)
        else:
            lanes, rows = Rows.by_lane([*self._held.get(chunk.subscription, []), (lanes, chunk.rows)])
        steps = (lanes[1:] == lanes[:-1]) & ~rows.events["first"][1:]
        if self._wait != "episode":
            tails = np.append(lanes[1:] != lanes[:-1], True) & ~ends_episode(rows.events)
            if self._wait == "action":
                waiting = steps & tails[1:]
                steps &= ~waiting
                tails[:-1] |= waiting
            self._held[chunk.subscription] = [(lanes[tails], rows.select(tails))]
        return Stretch(rows, lanes, np.flatnonzero(steps))

    def forget(self, subscription: int) -> None:
        self._held.pop(subscription, None)
        self._open = {key: pieces for key, pieces in self._open.items() if key[0] != subscription}

    def _whole_episodes(self, chunk: Chunk, lanes: Array) -> tuple[Array, Rows]:
        """An episode that never ends, because its actor has gone, is never used."""
        parts = [(lanes[:0], chunk.rows.select(slice(0)))]
        for lane, rows in enumerate(chunk.lanes()):
            pieces = self._open.setdefault((chunk.subscription, lane), [])
            if len(ends := np.flatnonzero(ends_episode(rows.events))):
                pieces.append(rows.select(slice(ends[-1] + 1)))
                parts += [(np.full(len(piece.events), lane), piece) for piece in pieces]
                pieces.clear()
                rows = rows.select(slice(ends[-1] + 1, None))
            pieces.append(rows.select(np.arange(len(rows.events))))  # A copy, so that the chunk can go.
        return Rows.by_lane(parts)
