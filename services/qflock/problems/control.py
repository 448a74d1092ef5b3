"""The control problems with continuous states."""

import math
from bisect import bisect
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from qflock.arrays import Array

Info: TypeAlias = dict[str, Any]


class PuddleWorld(gym.Env[Array, int]):
    """Reach the corner x + y > 1.9 of the unit square, past two puddles (Sutton 1996)."""

    observation_space = Box(0, 1, (2,), np.float64)
    action_space: gym.Space[Any] = Discrete(4)
    _MOVES = ((-0.05, 0), (0.05, 0), (0, -0.05), (0, 0.05))
    _PUDDLES = ((0.1, 0.45, 0.75, 0.75), (0.45, 0.45, 0.4, 0.8))  # The ranges of x and y of each centre line.

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        self._x = self._y = 1.0
        while self._x + self._y > 1.9:
            self._x, self._y = self.np_random.random(2).tolist()
        return np.array([self._x, self._y]), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, Info]:
        (dx, dy), (noise_x, noise_y) = self._MOVES[action], self.np_random.normal(0, 0.01, 2).tolist()
        x = self._x = min(max(self._x + dx + noise_x, 0.0), 1.0)
        y = self._y = min(max(self._y + dy + noise_y, 0.0), 1.0)
        depth = sum(
            max(0.0, 0.1 - math.hypot(x - min(max(x, left), right), y - min(max(y, low), high)))
            for left, right, low, high in self._PUDDLES
        )
        return np.array([x, y]), -1 - 400 * depth, x + y > 1.9, False, {}


class CartPoleBoxes(gym.Env[int, int]):
    """Gymnasium's cart-pole, seen through the 162 boxes of Barto et al. (1983). A fall pays −1."""

    observation_space: gym.Space[Any] = Discrete(162)
    action_space: gym.Space[Any] = Discrete(2)
    _EDGES = (
        (-0.8, 0.8),
        (-0.5, 0.5),
        tuple(map(math.radians, (-6, -1, 0, 1, 6))),
        tuple(map(math.radians, (-50, 50))),
    )

    def __init__(self) -> None:
        from gymnasium.envs.classic_control.cartpole import CartPoleEnv

        self._cart = CartPoleEnv(sutton_barto_reward=True)

    def _box(self, state: Array) -> int:
        box = 0
        for edges, coordinate in zip(self._EDGES, state.tolist(), strict=True):
            box = box * (len(edges) + 1) + bisect(edges, coordinate)
        return box

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[int, Info]:
        super().reset(seed=seed)
        self._cart.np_random = self.np_random
        return self._box(self._cart.reset()[0]), {}

    def step(self, action: int) -> tuple[int, float, bool, bool, Info]:
        state, reward, fallen, _, _ = self._cart.step(action)
        return self._box(state), reward, fallen, False, {}
