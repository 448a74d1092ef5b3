"""Choosing actions from their values."""

import numpy as np

from qflock.arrays import Array
from qflock.methods.schedules import clock, linear
from qflock.settings.schema import Settings


def epsilons(settings: Settings, position: int, episodes: int = 0) -> Array:
    """ε for each of an actor's lanes, at a position in the run.

    The ladder is εᵢ = 0.4^(1 + 7i/(N−1)) (Horgan et al. 2018).
    """
    plan, lanes = settings.exploration, settings.envs_per_actor
    if position < settings.warmup_steps and settings.start_from is None:
        return np.ones(lanes)
    if plan.kind == "ladder":
        return np.power(0.4, np.linspace(1, 8, lanes))
    return np.full(lanes, linear(plan.start, plan.end, plan.decay_steps, clock(settings, position, episodes)))


def greedy(values: Array, allowed: Array) -> Array:
    """The best allowed action in each row; the lowest, in a tie."""
    best: Array = np.where(allowed, values, -np.inf).argmax(-1)
    return best


def epsilon_greedy(values: Array, allowed: Array, epsilon: Array) -> Array:
    """π(a) = ε / |allowed| + (1 − ε) / |best| if a is among the best allowed actions.

    values, allowed: [batch, actions]. epsilon: [batch].
    """
    # fmax also ranks NaN lowest, so that overflowing values can never unlock a forbidden action.
    values = np.where(allowed, np.fmax(values, np.finfo(values.dtype).min), -np.inf)
    best = values == values.max(1, keepdims=True)
    chances: Array = allowed * (epsilon / allowed.sum(1))[:, None] + best * ((1 - epsilon) / best.sum(1))[:, None]
    return chances


def sample(chances: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """An action for each row of probabilities, and the probability that it had."""
    cumulative = chances.cumsum(1)
    actions = (cumulative > rng.random((len(chances), 1)) * cumulative[:, -1:]).argmax(1)
    return actions, chances[np.arange(len(actions)), actions]
