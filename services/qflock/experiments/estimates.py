"""The interquartile mean over tasks and seeds, with a stratified bootstrap interval.

From Agarwal et al. (2021), "Deep reinforcement learning at the edge of the statistical precipice".
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qflock.arrays import Array

ENOUGH_SEEDS = 10


class Estimate(NamedTuple):
    value: float
    low: float | None  # None if a task has one seed, which says nothing about its spread
    high: float | None


def interquartile_mean(tasks: Sequence[Array]) -> Array:
    """The mean of N scores without the ⌊N/4⌋ lowest and highest. Each task is [..., its seeds].

    Every task has the same weight, however many seeds it has, and what is cut off is that share of the weight.
    """
    scores = np.concatenate(tasks, -1)
    count, seeds = scores.shape[-1], np.array([task.shape[-1] for task in tasks])
    order = scores.argsort(-1)
    weights = np.repeat(count / (len(tasks) * seeds), seeds)[order]
    cut = count // 4
    kept = np.diff(weights.cumsum(-1).clip(cut, count - cut), prepend=cut)
    return np.asarray((kept * np.take_along_axis(scores, order, -1)).sum(-1) / (count - 2 * cut))


def estimate(tasks: Sequence[Sequence[float]], resamples: int = 10_000) -> Estimate:
    """With its 95% percentile interval, from drawing each task's seeds again. The same scores give the same one."""
    scores, rng = [np.sort(task) for task in tasks], np.random.default_rng(0)
    value = float(interquartile_mean(scores))
    if min(map(len, scores)) < 2:
        return Estimate(value, None, None)
    drawn = interquartile_mean([rng.choice(task, (resamples, len(task))) for task in scores])
    return Estimate(value, *np.percentile(drawn, (2.5, 97.5)).tolist())
