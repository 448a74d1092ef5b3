"""The built-in features. Those that need bounds treat a value beyond them as if it lay on them."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numba
import numpy as np

from qflock.arrays import Array
from qflock.errors import BadInput
from qflock.methods.features.basis import Basis, dense, sparse
from qflock.methods.features.coordinates import Coordinates
from qflock.settings.schema import FeatureSettings


def table(space: Coordinates, options: FeatureSettings) -> Basis:
    """One indicator for each observation."""
    if not space.states:
        raise BadInput("features.kind: a table needs observations that can be counted; try tiles or aggregate")
    return sparse(space.states, lambda rows: (space.numbers(rows)[:, None], None))


def raw(space: Coordinates, options: FeatureSettings) -> Basis:
    """The observation's own numbers, with each category one-hot."""
    low, length = space.spans()
    rescaled = space.bounded & options.rescale
    centre, scale = np.where(rescaled, low + length / 2, 0), np.where(rescaled, 2 / length, 1)
    if not space.categories.any():
        return dense(space.count, lambda rows: (space(rows) - centre) * scale)
    widths = np.where(space.categories, space.high - space.low + 1, 1).astype(np.int64)

    def entries(rows: Array) -> tuple[Array, Array]:
        values = space(rows)
        within = np.where(space.categories, values - space.low, 0).astype(np.int64).clip(0, widths - 1)
        return widths.cumsum() - widths + within, np.where(space.categories, 1, (values - centre) * scale)

    return sparse(int(widths.sum()), entries)


def aggregate(space: Coordinates, options: FeatureSettings) -> Basis:
    """One indicator for each cell of a grid."""
    bins = _each(space, "bins", options.bins)
    return _grids(space, "aggregate", bins, np.zeros((1, space.count)), bins)


def tiles(space: Coordinates, options: FeatureSettings) -> Basis:
    """Several grids. Grid t is shifted by (2d + 1) t / tilings of a cell along dimension d."""
    bins = _each(space, "bins", options.bins)
    shifts = np.outer(np.arange(options.tilings), 2 * np.arange(space.count) + 1) / options.tilings % 1
    return _grids(space, "tiles", bins, shifts, [count + 1 for count in bins])


def _grids(space: Coordinates, kind: str, bins: list[int], shifts: Array, sides: list[int]) -> Basis:
    unit, scale, shape = _unit(space, kind, cells=True), np.array(bins), np.array(sides)
    return sparse(len(shifts) * math.prod(sides), lambda rows: (_cells(unit(rows) * scale, shifts, shape), None))


@numba.njit(cache=True, nogil=True)
def _cells(positions: Array, shifts: Array, sides: Array) -> Array:
    cells = np.empty((len(positions), len(shifts)), np.int64)
    for row in range(len(positions)):
        for grid in range(len(shifts)):
            cell = grid
            for d in range(len(sides)):
                cell = cell * sides[d] + min(int(positions[row, d] + shifts[grid, d]), sides[d] - 1)
            cells[row, grid] = cell
    return cells


def rbf(space: Coordinates, options: FeatureSettings) -> Basis:
    """exp(−‖s − c‖² / 2σ²) for each centre c of a grid that reaches the bounds."""

    def bells(unit: Array, count: int) -> Array:
        spacings = np.subtract.outer(unit * (count - 1), np.arange(count))
        return np.asarray(np.exp(-0.5 * (spacings / options.width) ** 2))

    return _dense_product(space, "rbf", _each(space, "bins", options.bins), bells)


def polynomial(space: Coordinates, options: FeatureSettings) -> Basis:
    """Every product of powers, of coordinates that are scaled to [−1, 1]."""
    counts = [degree + 1 for degree in _each(space, "degree", options.degree)]
    return _dense_product(space, "polynomial", counts, lambda unit, count: np.vander(2 * unit - 1, count, True))


def fourier(space: Coordinates, options: FeatureSettings) -> Basis:
    """cos(π c·s) for each vector c of whole numbers up to the degree, with s scaled to [0, 1]."""
    unit, counts = _unit(space, "fourier"), [degree + 1 for degree in _each(space, "degree", options.degree)]
    return dense(
        math.prod(counts),
        lambda rows: np.cos(np.pi * unit(rows) @ np.indices(counts).reshape(len(counts), -1)),
    )


def wavelet(space: Coordinates, options: FeatureSettings) -> Basis:
    """Products of Haar functions. Along a dimension: a constant, and a ±1 step for each of `degree` levels."""
    unit, levels = _unit(space, "wavelet", cells=True), _each(space, "degree", options.degree)

    def entries(rows: Array) -> tuple[Array, Array]:
        indices, values = np.zeros((len(rows), 1), np.int64), np.ones((len(rows), 1))
        for position, depth in zip(unit(rows).T, levels, strict=True):
            finest = np.minimum(position * 2**depth, 2**depth - 1).astype(np.int64) + 2**depth
            # In a binary tree over the cells, each ancestor of the finest is a function that covers it.
            path = finest[:, None] >> np.arange(depth + 1, -1, -1)
            indices = _pairs(np.add, indices << depth, path[:, :-1])
            values = _pairs(np.multiply, values, np.where(path[:, :-1] > 0, 1 - 2 * (path[:, 1:] & 1), 1))
        return indices, values

    return sparse(2 ** sum(levels), entries)


def _dense_product(
    space: Coordinates, kind: str, counts: Sequence[int], factor: Callable[[Array, int], Array]
) -> Basis:
    unit = _unit(space, kind)

    def values(rows: Array) -> Array:
        return reduce(lambda left, right: _pairs(np.multiply, left, right), map(factor, unit(rows).T, counts))

    return dense(math.prod(counts), values)


def _pairs(combine: np.ufunc, left: Array, right: Array) -> Array:
    pairs: Array = combine(left[:, :, None], right[:, None, :])
    return pairs.reshape(len(left), left.shape[1] * right.shape[1])


def _unit(space: Coordinates, kind: str, cells: bool = False) -> Callable[[Array], Array]:
    space.require_bounds(kind)
    low, length = space.spans(cells)
    return lambda rows: np.minimum(np.maximum((space(rows) - low) / length, 0), 1)


def _each(space: Coordinates, key: str, value: int | list[int]) -> list[int]:
    if isinstance(value, int):
        return [value] * space.count
    if len(value) != space.count:
        raise BadInput(f"features.{key}: expected one number, or {space.count}, one a dimension (got {value})")
    return value


KINDS = {kind.__name__: kind for kind in (table, raw, aggregate, tiles, rbf, polynomial, fourier, wavelet)}
# The `features` settings that each reads.
OPTIONS = {
    "table": ("bounds",),
    "raw": ("bounds", "rescale"),
    "aggregate": ("bounds", "bins"),
    "tiles": ("bounds", "bins", "tilings"),
    "rbf": ("bounds", "bins", "width"),
    **dict.fromkeys(("polynomial", "fourier", "wavelet"), ("bounds", "degree")),
}
