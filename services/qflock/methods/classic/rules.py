"""The update rules, one step each. They follow Sutton and Barto (2018), chapters 9 to 12.

x is the gradient at this step, x′ the expected gradient at the next, z the lane's trace and ρ the
importance ratio. For action values ρ scales the incoming trace and not the update (see `Steps`).
"""

from typing import Any, NamedTuple

import numpy as np

from qflock.arrays import Array
from qflock.methods.classic.model import curvature, gradient, value
from qflock.methods.classic.vectors import Sum, Vector, accumulate, add, dot, entries, fade, inlined, overlap


class Step(NamedTuple):
    row: int
    head: int
    next_row: int
    next_head: int
    value: float
    error: float  # δ
    discount: float  # γ, or 0 at termination
    weight: float
    carry: float
    rate: float  # α


class Work(NamedTuple):
    """A learner's constants, and the arrays that it keeps between steps."""

    gamma: float
    trace_decay: float  # λ
    replacing: bool
    watkins: bool  # Cut the trace at an action that is not greedy.
    offline: bool  # Make changes only at the end of an episode or minibatch.
    direct: bool  # Write changes straight into the weights.
    correction_ratio: float  # β / α
    change: Sum
    corrector: Array  # u, gradient TD's second weights
    corrector_change: Sum
    inverse: Array  # A⁻¹, for incremental LSTD
    chances: Array  # the target policy in the next state


@inlined
def move(model: Any, work: Work, scale: float, vector: Vector) -> None:
    """w ← w + scale · vector"""
    if work.direct:
        add(model.weights, scale, vector)
    else:
        accumulate(work.change, scale, vector, False)


@inlined
def move_next(model: Any, work: Work, step: Step, scale: float) -> None:
    """w ← w + scale · γ x′"""
    for head in range(len(work.chances)):
        share = step.discount * work.chances[head]
        if share:
            move(model, work, scale * share, gradient(model, step.next_row, head))


@inlined
def extend_trace(model: Any, work: Work, step: Step, trace: Sum, emphasis: float) -> None:
    """z ← ρ (γλ z + emphasis · x). A replacing trace sets the entries of x instead of adding to them."""
    fade(trace, step.weight * step.carry * work.gamma * work.trace_decay)
    accumulate(trace, step.weight * emphasis, gradient(model, step.row, step.head), work.replacing)


@inlined
def observe(model: Any, work: Work, step: Step, trace: Sum, memo: Array) -> None:
    """No change: for measuring values and errors with the weights frozen."""


@inlined
def td(model: Any, work: Work, step: Step, trace: Sum, memo: Array) -> None:
    """w ← w + α δ z. Semi-gradient TD(λ), Sarsa(λ) and Watkins's Q(λ); with fixed targets, plain SGD."""
    extend_trace(model, work, step, trace, 1.0)
    move(model, work, step.rate * step.error, entries(trace))


@inlined
def true_online(model: Any, work: Work, step: Step, trace: Sum, memo: Array) -> None:
    """z ← ρ (γλ z + α (1 − ργλ z·x) x);  w ← w + δ z + (v − v_old)(z − αρ x).

    v_old is this state's value before the last update. The ratios are those of van Hasselt et al. (2014).
    """
    x = gradient(model, step.row, step.head)
    drift = step.value - memo[0] if step.carry else 0.0
    memo[0] = value(model, step.next_row, step.next_head)
    fade(trace, step.weight * step.carry * work.gamma * work.trace_decay)
    accumulate(trace, step.weight * step.rate * (1 - overlap(trace, x)), x, False)
    move(model, work, step.error + drift, entries(trace))
    move(model, work, -drift * step.rate * step.weight, x)


@inlined
def emphatic(model: Any, work: Work, step: Step, trace: Sum, memo: Array) -> None:
    """F ← γ ρ_before F + 1;  z ← ρ (γλ z + (λ + (1 − λ) F) x);  w ← w + α δ z."""
    follow_on = work.gamma * step.carry * memo[0] + 1
    memo[0] = step.weight * follow_on
    extend_trace(model, work, step, trace, work.trace_decay + (1 - work.trace_decay) * follow_on)
    move(model, work, step.rate * step.error, entries(trace))


@inlined
def residual_gradient(model: Any, work: Work, step: Step, trace: Sum, memo: Array) -> None:
    """w ← w + α ρ δ (x − γ x′): the whole gradient of δ²/2."""
    scale = step.rate * step.weight * step.error
    move(model, work, scale, gradient(model, step.row, step.head))
    move_next(model, work, step, -scale)


@inlined
def _gradient_td(model: Any, work: Work, step: Step, x: Vector, expected: float, lead: float) -> None:
    """w ← w + α ρ (lead · x − γ (x·u) x′ − h);  u ← u + β ρ (δ − x·u) x.

    x·u estimates the expected δ, and h = (δ − x·u) ∇²v̂ u is zero for a linear model (Maei et al. 2009).
    β is capped at 1/‖x‖², beyond which it would overshoot.
    """
    scale, surprise = step.rate * step.weight, step.error - expected
    move(model, work, -scale * surprise, curvature(model, step.row, step.head, work.corrector))
    move(model, work, scale * lead, x)
    move_next(model, work, step, -scale * expected)
    beta = step.rate * work.correction_ratio
    beta /= max(1.0, beta * np.dot(x.values, x.values))
    accumulate(work.corrector_change, beta * step.weight * surprise, x, False)


@inlined
def gtd2(model: Any, work: Work, step: Step, trace: Sum, memo: Array) -> None:
    """w ← w + α ρ ((x − γ x′)(x·u) − h)"""
    x = gradient(model, step.row, step.head)
    expected = dot(work.corrector, x)
    _gradient_td(model, work, step, x, expected, expected)


@inlined
def tdc(model: Any, work: Work, step: Step, trace: Sum, memo: Array) -> None:
    """w ← w + α ρ (δ x − γ x′ (x·u) − h). With a greedy x′ it is Greedy-GQ (Maei et al. 2010)."""
    x = gradient(model, step.row, step.head)
    _gradient_td(model, work, step, x, dot(work.corrector, x), step.error)


@inlined
def sherman_morrison(model: Any, work: Work, step: Step, trace: Sum, memo: Array) -> None:
    """With d = x − γ x′ and k = A⁻¹ z / (1 + dᵀ A⁻¹ z):  w ← w + δ k;  A⁻¹ ← A⁻¹ − k dᵀ A⁻¹."""
    extend_trace(model, work, step, trace, 1.0)
    move(model, work, 1.0, gradient(model, step.row, step.head))  # `work.change` holds d for a moment.
    move_next(model, work, step, -1.0)
    z, d, size = entries(trace), entries(work.change), len(work.inverse)
    gain, pull = np.empty(size), np.zeros(size)
    for i in range(size):
        gain[i] = dot(work.inverse[i], z)
    for k in range(len(d.indices)):
        for j in range(size):
            pull[j] += d.values[k] * work.inverse[d.indices[k], j]
    scale = 1 / (1 + dot(gain, d))
    fade(work.change, 0.0)
    for i in range(size):
        model.weights[i] += step.error * scale * gain[i]
        for j in range(size):
            work.inverse[i, j] -= scale * gain[i] * pull[j]
