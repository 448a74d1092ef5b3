"""A value function that is linear in its features."""

from typing import TYPE_CHECKING

import numba
import numpy as np

from qflock.arrays import Array, Weights
from qflock.errors import BadInput
from qflock.job import Job
from qflock.methods.classic.model import Linear
from qflock.methods.features.basis import Points
from qflock.methods.features.building import build_basis

if TYPE_CHECKING:
    from qflock.methods.classic.neural import NeuralQ


def head_count(job: Job) -> int:
    return 1 if job.settings.head == "state" else job.actions.count


def fill_initial(weights: Array, job: Job) -> None:
    if (given := job.settings.initial_weights) is not None:
        try:
            weights[:] = given if isinstance(given, float) else np.reshape(np.array(given, float), len(weights))
            if not np.isfinite(weights).all():
                raise ValueError
        except (ValueError, TypeError):
            raise BadInput(f"initial_weights: expected one number, or {len(weights):,}") from None


class LinearQ:
    """Each action has its own block of weights, unless the features are joint."""

    def __init__(self, job: Job) -> None:
        self.basis, self.heads = build_basis(job), head_count(job)
        self.stride = 0 if self.basis.joint else self.basis.size
        self.size = self.stride * self.heads or self.basis.size
        self.shape = (self.heads, self.stride) if self.stride and job.settings.head != "state" else (self.size,)
        self._job = job
        self.weights = np.zeros(0)

    def initialise(self) -> None:
        self.weights = np.zeros(self.size)
        fill_initial(self.weights, self._job)

    def bind(self, observations: Array) -> Linear:
        """The model at these observations, for an update rule."""
        indices, values = map(np.ascontiguousarray, self.basis.points(observations))
        return Linear(self.weights, indices, values, self.stride)

    def export(self) -> Weights:
        return {"w": self.weights.reshape(self.shape).copy()}

    def load(self, weights: Weights) -> None:
        self.weights = weights["w"].ravel()

    def at(self, points: Points) -> Array:
        """[rows, heads]"""
        if not self.basis.dense:
            return _sparse_values(self.weights, *points, self.stride, self.heads)
        values: Array = (
            points.values[:, 0] @ self.weights.reshape(self.heads, -1).T
            if self.stride
            else points.values @ self.weights
        )
        return values

    def __call__(self, stacks: Array) -> Array:
        return self.at(self.basis.points(stacks[:, -1]))


def differentiable(job: Job) -> "LinearQ | NeuralQ":
    if job.settings.model == "linear":
        return LinearQ(job)
    from qflock.methods.classic.neural import NeuralQ

    return NeuralQ(job)


@numba.njit(cache=True, nogil=True)
def _sparse_values(weights: Array, indices: Array, values: Array, stride: int, heads: int) -> Array:
    totals = np.zeros((len(values), heads))
    for row in range(len(values)):
        for head in range(heads):
            variant = 0 if stride else head
            for k in range(values.shape[2]):
                totals[row, head] += weights[indices[row, variant, k] + stride * head] * values[row, variant, k]
    return totals
