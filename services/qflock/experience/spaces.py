"""Spaces as plain data, observations as fixed-width rows of bytes, and actions as indices."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from qflock.arrays import Array

MIN_IMAGE_SIDE = 36  # The smallest picture that the convolutions accept. Smaller ones count as vectors.
MAX_ACTIONS = 65_536
MOST_BOUNDS = 4096  # Bounds are kept only for an observation of at most so many numbers.


class Space(BaseModel):
    """A Gymnasium space, described so that a policy can use it without the environment."""

    model_config = ConfigDict(frozen=True)

    kind: Literal["numbers", "categories", "tuple", "dict"]
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    starts: tuple[int, ...] = ()
    sizes: tuple[int, ...] = ()
    keys: tuple[str | int, ...] = ()
    parts: tuple[Space, ...] = ()

    def walk(self, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Space]]:
        """The arrays inside the space, each with the keys that lead to it."""
        if self.kind in ("numbers", "categories"):
            yield path, self
        for key, part in zip(self.keys, self.parts, strict=True):
            yield from part.walk((*path, key))

    def outline(self) -> list[tuple[Any, Any]]:
        """Each array's keys, with all that is known of it but its dtype."""
        return [(path, (part.kind, part.shape, part.starts, part.sizes)) for path, part in self.walk()]

    def assemble(self, values: Iterator[Array]) -> Any:
        """One member of the space, from the value of each array in the order of `walk`."""
        if self.kind == "tuple":
            return tuple(part.assemble(values) for part in self.parts)
        if self.kind == "dict":
            return {key: part.assemble(values) for key, part in zip(self.keys, self.parts, strict=True)}
        value = np.array(next(values), self.dtype).reshape(self.shape)
        return value.item() if self.kind == "categories" and not self.shape else value


@dataclass(frozen=True)
class Leaf:
    """One array of an observation, and its place in a row."""

    path: tuple[str | int, ...]
    space: Space
    offset: int

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.space.dtype)

    @cached_property
    def size(self) -> int:
        return math.prod(self.space.shape)

    @cached_property
    def span(self) -> slice:
        return slice(self.offset, self.offset + self.size * self.dtype.itemsize)

    @cached_property
    def axes(self) -> tuple[int, ...] | None:
        """For an image, the order of axes that puts height and width first; it is stored that way."""
        shape = self.space.shape
        if self.space.kind != "numbers" or len(shape) < 2:
            return None
        height = max(range(len(shape) - 1), key=lambda axis: min(shape[axis : axis + 2]))
        if min(shape[height : height + 2]) < MIN_IMAGE_SIDE:
            return None
        return (height, height + 1, *range(height), *range(height + 2, len(shape)))

    @cached_property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(self.space.shape[axis] for axis in self.axes) if self.axes else self.space.shape

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    @property
    def key(self) -> str:
        """Its name as a network's input."""
        return ".".join(map(str, self.path)) if self.path else "observation"

    def view(self, rows: Array) -> Array:
        """This array in every row, shaped as the environment gives it. It shares the rows' memory."""
        stored = rows[:, self.span].view(self.dtype).reshape(len(rows), *self.stored_shape)
        return stored.transpose(0, *(1 + np.argsort(self.axes))) if self.axes else stored

    def pick(self, observation: Any) -> Array:
        """This array's value in one observation. A value that storing would distort is a ValueError."""
        try:
            for key in self.path:
                observation = observation[key]
        except (LookupError, TypeError):
            raise ValueError(f"{self.name} is missing") from None
        value = np.asarray(observation)
        shape = self.space.shape
        if value.shape != shape:
            if value.squeeze().shape != tuple(side for side in shape if side != 1):
                raise ValueError(f"{self.name} has shape {value.shape}, but its space has shape {shape}")
            value = value.reshape(shape)
        if value.dtype != self.dtype and self.dtype.kind != "f":
            with np.errstate(invalid="ignore"):
                if not np.array_equal(value, value.astype(self.dtype)):
                    raise ValueError(f"{self.name} holds values that its space's {self.dtype} cannot")
        return value

    def check(self, rows: Array) -> None:
        if self.dtype.kind == "f" and not np.isfinite(self.view(rows)).all():
            raise ValueError(f"{self.name} holds NaN or infinity")
        if self.space.kind == "categories":
            values = self.view(rows).reshape(len(rows), self.size)
            outside = (values < self.space.starts) | (values >= np.add(self.space.starts, self.space.sizes))
            if outside.any():
                raise ValueError(f"{self.name} holds {values[outside][0]}, which is outside its space")


class Layout:
    """How the observations of one space lie in rows of bytes, each array in its own dtype."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.leaves: list[Leaf] = []
        alignment = max(np.dtype(part.dtype).itemsize for _, part in space.walk())
        self.width = 0
        for path, part in space.walk():
            self.leaves.append(Leaf(path, part, self.width))
            self.width = -(-self.leaves[-1].span.stop // alignment) * alignment
        self.count = sum(leaf.size for leaf in self.leaves)

    def numbers(self, rows: Array) -> Array:
        """[rows, count], as floats"""
        return np.concatenate([leaf.view(rows).reshape(len(rows), leaf.size) for leaf in self.leaves], 1, dtype=float)

    def unpack(self, row: Array) -> Any:
        """The observation in one row, as the environment gave it."""
        return self.space.assemble(leaf.view(row[None])[0] for leaf in self.leaves)


class Packer:
    """Copies observations into rows at once, since an environment may overwrite what it returned."""

    def __init__(self, layout: Layout, most: int) -> None:
        self._rows = np.zeros((most, layout.width), np.uint8)
        self._views = [(leaf, leaf.view(self._rows)) for leaf in layout.leaves]
        self._count = 0
        first, self._first_view = self._views[0]
        self._usual = None if first.path else (first.space.shape, first.dtype)

    def add(self, observation: Any) -> None:
        if type(observation) is np.ndarray and (observation.shape, observation.dtype) == self._usual:
            self._first_view[self._count] = observation  # Most are just what their space says.
        else:
            for leaf, view in self._views:
                view[self._count] = leaf.pick(observation)
        self._count += 1

    def take(self, padded: bool = False) -> Array:
        """The rows added since the last call. NaN or an unknown category is a ValueError, unless it is padding."""
        rows, self._count = self._rows[: self._count].copy(), 0
        for leaf, _ in self._views:
            leaf.check(rows[rows.any(1)] if padded else rows)
        return rows


class Actions:
    """Numbers a discrete space's actions from 0. Several choices count as their product, last fastest."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._parts = [part for _, part in space.walk()]
        self._sizes = [size for part in self._parts for size in part.sizes]
        self._starts = [start for part in self._parts for start in part.starts]
        self._plain = space.kind == "categories" and not space.shape
        self.count = math.prod(self._sizes)

    def __getitem__(self, index: int) -> Any:
        """The action as the environment takes it."""
        if self._plain:
            return index + self._starts[0]
        choices = np.add(np.unravel_index(index, self._sizes), self._starts)
        ends = np.cumsum([len(part.sizes) for part in self._parts])
        return self._space.assemble(iter(np.split(choices, ends[:-1])))

    def each(self, indices: Array) -> list[Any]:
        actions: list[Any] = (indices + self._starts[0]).tolist() if self._plain else [self[i] for i in indices]
        return actions

    def numbers(self, actions: Sequence[Any] | Array) -> Array:
        """The index of each action. One that the space lacks is a ValueError."""
        if self._space.parts:
            leaves = Layout(self._space).leaves
            actions = [np.concatenate([leaf.pick(action).ravel() for leaf in leaves]) for action in actions]
        table = np.asarray(actions, float).reshape(len(actions), -1)
        if table.shape[1] != len(self._sizes):
            raise ValueError(f"an action has {table.shape[1]} numbers, and in its space it has {len(self._sizes)}")
        choices = table - self._starts
        if (outside := ((choices < 0) | (choices >= self._sizes) | (choices % 1 != 0)).any(1)).any():
            raise ValueError(f"the action of step {outside.argmax()} is outside its space")
        return np.asarray(np.ravel_multi_index(tuple(choices.T.astype(np.int64)), self._sizes))

    def allowed(self, mask: Any) -> Array:
        """One flag an action, from a mask over all actions or a tuple or list with a mask for each choice."""
        if isinstance(mask, tuple | list) and [np.size(part) for part in mask] == self._sizes:
            mask = reduce(np.multiply.outer, mask)
        flags = np.asarray(mask, bool).ravel()
        if len(flags) != self.count:
            raise ValueError(f"the action mask has {len(flags)} entries, but there are {self.count} actions")
        return flags
