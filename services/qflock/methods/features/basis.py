"""The one form that all features take."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qflock.arrays import Array


class Points(NamedTuple):
    """The features of some observations, as [rows, variants, entries]. Entries that are left out are 0.

    There is a variant for each action if the features are joint, and otherwise one. Dense features
    share a single row of indices.
    """

    indices: Array
    values: Array


@dataclass(frozen=True)
class Basis:
    size: int
    dense: bool
    points: Callable[[Array], Points]  # from packed observations
    joint: bool = False

    def spread(self, rows: Array) -> Array:
        """The features in full, as [rows, variants, size]."""
        indices, values = self.points(rows)
        if self.dense:
            return values
        full = np.zeros((*values.shape[:2], self.size))
        np.add.at(full, (np.arange(len(full))[:, None, None], np.arange(full.shape[1])[:, None], indices), values)
        return full


def dense(size: int, values: Callable[[Array], Array]) -> Basis:
    """From a function that gives [rows, size]."""
    return Basis(size, True, lambda rows: Points(np.arange(size)[None, None], values(rows)[:, None]))


def sparse(size: int, entries: Callable[[Array], tuple[Array, Array | None]]) -> Basis:
    """From a function that gives indices [rows, entries] and their values, or None if all are 1."""

    def points(rows: Array) -> Points:
        indices, values = entries(rows)
        return Points(indices[:, None], (np.ones(indices.shape) if values is None else values)[:, None])

    return Basis(size, False, points)


def with_constant(basis: Basis) -> Basis:
    """The same features after a first one that is always 1."""

    def points(rows: Array) -> Points:
        indices, values = basis.points(rows)
        return Points(_prepend(0, indices + 1), _prepend(1, values))

    return Basis(basis.size + 1, basis.dense, points, basis.joint)


def _prepend(first: int, array: Array) -> Array:
    return np.concatenate([np.full((*array.shape[:2], 1), first, array.dtype), array], axis=2)
