"""An observation as a flat list of numbers, with what is known of each."""

import math
from typing import Any

import numpy as np

from qflock.arrays import Array
from qflock.errors import BadInput
from qflock.job import Job


class Coordinates:
    def __init__(self, job: Job) -> None:
        self._layout, self._leaves = job.layout, job.layout.leaves
        self.names = [
            f"{leaf.name}[{index}]" if leaf.space.shape else leaf.name
            for leaf in self._leaves
            for index in range(leaf.size)
        ]
        self.count = len(self.names)
        repeats = [leaf.size for leaf in self._leaves]
        self.whole = np.repeat([leaf.dtype.kind != "f" for leaf in self._leaves], repeats)
        self.categories = np.repeat([leaf.space.kind == "categories" for leaf in self._leaves], repeats)
        bounds: list[Any] = list(job.task.bounds or [(None, None)] * self.count)
        sizes = [pair for leaf in self._leaves for pair in zip(leaf.space.starts, leaf.space.sizes, strict=True)]
        for index, (start, size) in zip(np.flatnonzero(self.categories), sizes, strict=True):
            bounds[index] = (start, start + size - 1)
        if given := job.settings.features.bounds:
            if len(given) != self.count:
                raise BadInput(f"features.bounds: expected {self.count} pairs or nulls, and got {len(given)}")
            if any(pair and category for pair, category in zip(given, self.categories, strict=True)):
                raise BadInput("features.bounds: a Discrete dimension has its own bounds, so give null for it")
            bounds = [mine or theirs for mine, theirs in zip(given, bounds, strict=True)]
            if any(low >= high for low, high in filter(None, given)):
                raise BadInput(f"features.bounds: each pair is [low, high], with low below high (got {given})")
        self.low, self.high = np.array(bounds, float).T  # NaN where there is none
        self.bounded = np.isfinite(self.low + self.high)

    def __call__(self, rows: Array) -> Array:
        """[rows, coordinates]"""
        return self._layout.numbers(rows)

    def require_bounds(self, kind: str) -> None:
        if not self.bounded.all():
            unbounded = [name for name, bounded in zip(self.names, self.bounded, strict=True) if not bounded]
            raise BadInput(
                f"features.bounds: {kind} features need bounds, and there are none for "
                f"{', '.join(unbounded[:8])}{' and more' * (len(unbounded) > 8)}. Give a [low, high] pair for "
                f"each of the {self.count} dimensions, or null to keep its own; or use features.kind=raw"
            )

    def spans(self, cells: bool = False) -> tuple[Array, Array]:
        """Each coordinate's start and length. With `cells`, a whole number counts as a cell of width 1."""
        margin = 0.5 * self.whole * cells
        length = self.high - self.low + 2 * margin
        return self.low - margin, np.where(length > 0, length, 1)

    @property
    def sizes(self) -> list[int] | None:
        """How many values each coordinate has, if the observations can be counted."""
        if not (self.whole.all() and self.bounded.all()):
            return None
        return [int(size) for size in self.high - self.low + 1]

    @property
    def states(self) -> int | None:
        return math.prod(sizes) if (sizes := self.sizes) else None

    def numbers(self, rows: Array) -> Array:
        """Each observation's number, from 0, with the last coordinate fastest."""
        offsets = (self(rows) - self.low).astype(np.int64)
        return np.asarray(np.ravel_multi_index(tuple(offsets.T), (self.high - self.low + 1).astype(int), "clip"))

    def rows(self, values: Array, width: int) -> Array:
        """The packed observations that have these coordinates."""
        rows = np.zeros((len(values), width), np.uint8)
        ends = np.cumsum([leaf.size for leaf in self._leaves])
        for leaf, part in zip(self._leaves, np.split(values, ends[:-1], axis=1), strict=True):
            leaf.view(rows)[:] = part.reshape(len(values), *leaf.space.shape)
        return rows
