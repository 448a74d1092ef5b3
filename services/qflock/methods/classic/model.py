"""All that an update rule may ask of a model.

Compiled code gets a `Linear` model, and these functions' second definitions. Interpreted code gets a
network, and the first. That is how each rule is written once for both.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from numba.extending import overload

from qflock.arrays import Array
from qflock.methods.classic.vectors import Sum, Vector, add, dot, entries

_for_linear = partial(overload, strict=False, jit_options={"forceinline": True})


class Linear(NamedTuple):
    weights: Array
    indices: Array  # as in `Points`
    values: Array
    stride: int  # Each head has its own block of so many weights. 0 if the features are joint.


def value(model: Any, row: int, head: int) -> float:
    """v̂(s) or q̂(s, a)"""
    return float(model.value(row, head))


def gradient(model: Any, row: int, head: int) -> Vector:
    """∇v̂ or ∇q̂, which for a linear model is the features."""
    vector: Vector = model.gradient(row, head)
    return vector


def curvature(model: Any, row: int, head: int, direction: Array) -> Vector:
    """∇²v̂ · direction, which for a linear model is nothing."""
    vector: Vector = model.curvature(row, head, direction)
    return vector


def apply(model: Any, change: Sum, rate: float) -> None:
    """Make a change that was worked out with this step size. A network passes it through its optimiser."""
    model.apply(entries(change), rate)


@_for_linear(value)
def _value(model: Any, row: int, head: int) -> Callable[..., float]:
    return lambda model, row, head: dot(model.weights, gradient(model, row, head))


@_for_linear(gradient)
def _gradient(model: Any, row: int, head: int) -> Callable[..., Vector]:
    def features(model: Linear, row: int, head: int) -> Vector:
        variant = 0 if model.stride else head
        indices = model.indices[min(row, len(model.indices) - 1), variant]
        return Vector(indices, model.values[row, variant], model.stride * head)

    return features


@_for_linear(curvature)
def _curvature(model: Any, row: int, head: int, direction: Array) -> Callable[..., Vector]:
    return lambda model, row, head, direction: Vector(model.indices[0, 0, :0], model.values[0, 0, :0], 0)


@_for_linear(apply)
def _apply(model: Any, change: Sum, rate: float) -> Callable[..., None]:
    return lambda model, change, rate: add(model.weights, 1.0, entries(change))
