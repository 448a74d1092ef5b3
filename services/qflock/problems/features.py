"""The features that go with the finite problems, as in `features.kind=qflock.problems.features:Baird`."""

from typing import Any

import numpy as np

from qflock.arrays import Array
from qflock.extending import Features


class OneEpisode(Features):
    def __call__(self, state: int, /, *action: Any) -> tuple[float, float]:
        return ((1, 0), (0.5, 0.5), (1, 0), (0, 1))[state - 1]


class Baird(Features):
    """v(i) = 2wᵢ + w₈ for i ≤ 6, and v(7) = w₇ + 2w₈."""

    def __call__(self, state: int, /, *action: Any) -> Array:
        features = np.zeros(8)
        features[[state - 1, 7]] = (1, 2) if state == 7 else (2, 1)
        return features


class BairdControl(Features):
    """The solid action has Baird's eight features, and the dashed one an indicator for each state."""

    joint = True

    def __call__(self, state: int, /, *action: Any) -> Array:
        return np.append(Baird()(state), np.zeros(7)) if action[0] else np.eye(15)[7 + state]


class Boyan(Features):
    """Triangles of half-width 4 on states 12, 8, 4 and 0."""

    def __call__(self, state: int, /, *action: Any) -> Array:
        return np.asarray(np.maximum(0, 1 - abs(state - np.array([12, 8, 4, 0])) / 4))


class Chattering(Features):
    """Each first action has its own weight, and the two states after them share one."""

    joint = True

    def __call__(self, state: int, /, *action: Any) -> Array:
        return np.asarray(np.eye(3)[action[0] if state == 1 else 2])


class Doubling(Features):
    """v(1) = w and v(2) = 2w."""

    def __call__(self, state: int, /, *action: Any) -> tuple[float]:
        return (state,)


class Kolter(Features):
    """One weight, which can come within 1% of the true values."""

    def __call__(self, state: int, /, *action: Any) -> tuple[float]:
        return (1.0 if state == 1 else 1.06,)


class Corridor(Features):
    """Every state looks the same."""

    def __call__(self, state: int, /, *action: Any) -> tuple[float]:
        return (1.0,)
