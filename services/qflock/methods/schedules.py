"""How ε and the step size change as a run goes on."""

from typing import Any

import numpy as np

from qflock.arrays import Array
from qflock.settings.schema import Settings


def linear(start: float, end: float, span: int, position: Any) -> Any:
    """A straight line from `start` to `end` over `span` steps, and level after that."""
    return np.interp(position, (0, span), (start, end))


def clock(settings: Settings, steps: int | Array, episodes: int) -> int | Array:
    """Where the schedules stand."""
    return episodes if settings.schedules_count == "episodes" else steps


def learning_rate(settings: Settings, position: int | Array) -> Any:
    """α at one position in the run, or at many. Robbins–Monro is α / (1 + t / decay_steps)."""
    plan = settings.optimizer
    if plan.schedule == "linear":
        return settings.learning_rate * linear(1, plan.final_rate_share, plan.decay_steps, position)
    if plan.schedule == "robbins-monro":
        return settings.learning_rate / (1 + position / max(1, plan.decay_steps))
    return settings.learning_rate


def discount(settings: Settings, steps: int) -> float:
    """From `early_gamma` to `gamma`, in a straight line of log(1 − γ) (after Schwarzer et al. 2023)."""
    early = settings.early_gamma
    if steps >= early.steps:
        return settings.gamma
    share = steps / early.steps
    return float(1 - (1 - early.value) ** (1 - share) * (1 - settings.gamma) ** share)
