"""Finds a method's best step size, so that methods are compared each at its best."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from qflock.arrays import Array
from qflock.errors import RunFailed

_RATIO = 1.5


class Tuned(NamedTuple):
    rates: list[float]  # all that were tried, rising
    costs: list[Array | None]  # for each rate, what its runs gave; None if any diverged or never finished
    best: int | None


def tuned(costs: Callable[[float], Array | None], guess: float) -> Tuned:
    """Tries five step sizes around the guess, and more until the one of least mean cost lies between two others."""
    tried: dict[int, Array | None] = {}
    wanted, best = [-2, -1, 0, 1, 2], None
    while wanted:
        for rung in wanted:
            try:
                tried[rung] = costs(guess * _RATIO**rung)
            except RunFailed:
                tried[rung] = None
        means = {rung: float(np.mean(result)) for rung, result in tried.items() if result is not None}
        best = min(means, key=means.__getitem__, default=None)
        wanted = [] if best is None else [rung for rung in (best - 1, best + 1) if rung not in tried]
    rungs = sorted(tried)
    rates = [guess * _RATIO**rung for rung in rungs]
    return Tuned(rates, [tried[rung] for rung in rungs], None if best is None else rungs.index(best))
