"""Sparse vectors, and running sums of them such as traces. Each operation costs only their entries."""

from typing import NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from qflock.arrays import Array

# A call that passes arrays counts references to each, which costs more than a sparse update does.
compiled = numba.njit(cache=True, nogil=True, forceinline=True)
inlined = register_jitable(forceinline=True)  # Compiled into a compiled caller, and otherwise interpreted.
_NEGLIGIBLE = 1e-14  # A fading entry is dropped below this.


class Vector(NamedTuple):
    indices: Array
    values: Array
    offset: int  # added to each index


class Sum(NamedTuple):
    """The first `size[0]` indices and values count.

    `places` says where each index lies among them. It is checked on use, so it never needs clearing,
    and sums that take turns can share it.
    """

    indices: Array
    values: Array
    size: Array
    places: Array


def new_sum(length: int) -> Sum:
    return Sum(np.zeros(length, np.int64), np.zeros(length), np.zeros(1, np.int64), np.zeros(length, np.int64))


@compiled
def dot(dense: Array, vector: Vector) -> float:
    total = 0.0
    for k in range(len(vector.indices)):
        total += dense[vector.indices[k] + vector.offset] * vector.values[k]
    return total


@compiled
def add(dense: Array, scale: float, vector: Vector) -> None:
    for k in range(len(vector.indices)):
        dense[vector.indices[k] + vector.offset] += scale * vector.values[k]


@compiled
def entries(total: Sum) -> Vector:
    return Vector(total.indices[: total.size[0]], total.values[: total.size[0]], 0)


@compiled
def overlap(total: Sum, vector: Vector) -> float:
    """The inner product of a sum and a vector."""
    product = 0.0
    for k in range(len(vector.indices)):
        place = total.places[vector.indices[k] + vector.offset]
        if place < total.size[0] and total.indices[place] == vector.indices[k] + vector.offset:
            product += total.values[place] * vector.values[k]
    return product


@compiled
def accumulate(total: Sum, scale: float, vector: Vector, replace: bool) -> None:
    """total += scale · vector. With `replace`, the vector's non-zero entries overwrite the total's."""
    for k in range(len(vector.indices)):
        index, amount = vector.indices[k] + vector.offset, scale * vector.values[k]
        place = total.places[index]
        if amount == 0:
            continue
        if place < total.size[0] and total.indices[place] == index:
            total.values[place] = amount if replace else total.values[place] + amount
        else:
            end = total.size[0]
            total.indices[end], total.values[end], total.places[index] = index, amount, end
            total.size[0] += 1


@compiled
def fade(total: Sum, factor: float) -> None:
    """total *= factor. It also brings `places` up to date."""
    kept = 0
    for k in range(total.size[0] if factor else 0):
        value = factor * total.values[k]
        if abs(value) > _NEGLIGIBLE:
            index = total.indices[k]
            total.indices[kept], total.values[kept], total.places[index] = index, value, kept
            kept += 1
    total.size[0] = kept
