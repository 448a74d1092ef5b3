"""The control problems with continuous states. They step on plain floats, which is far faster than on arrays."""

import math
from bisect import bisect
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control.mountain_car import MountainCarEnv
from gymnasium.spaces import Box, Discrete

from qflock.arrays import Array

type Info = dict[str, Any]


class MountainCar(MountainCarEnv):
    """Gymnasium's, step for step. It is registered without a time limit."""

    def step(self, action: int) -> tuple[Array, float, bool, bool, Info]:
        x, speed = self.state
        speed += (action - 1) * self.force - self.gravity * math.cos(3 * x)
        speed = min(max(speed, -self.max_speed), self.max_speed)
        x = min(max(x + speed, self.min_position), self.max_position)
        if x == self.min_position:  # The wall stops the car.
            speed = max(speed, 0.0)
        self.state: Any = (float(x), float(speed))
        if self.render_mode == "human":
            self.render()  # type: ignore[no-untyped-call]
        arrived = bool(x >= self.goal_position and speed >= self.goal_velocity)
        return np.array(self.state, np.float32), -1.0, arrived, False, {}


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

    _PUSH_NEWTONS, _TOTAL_KG, _POLE_KG, _HALF_POLE_METRES, _TICK_SECONDS = 10.0, 1.1, 0.1, 0.5, 0.02

    def _box(self) -> int:
        box = 0
        for edges, coordinate in zip(self._EDGES, self.state, strict=True):
            box = box * (len(edges) + 1) + bisect(edges, coordinate)
        return box

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[int, Info]:
        super().reset(seed=seed)
        self.state = tuple(self.np_random.uniform(-0.05, 0.05, 4).tolist())
        return self._box(), {}

    def step(self, action: int) -> tuple[int, float, bool, bool, Info]:
        (x, speed, angle, spin), tick = self.state, self._TICK_SECONDS
        sin, cos, share = math.sin(angle), math.cos(angle), self._POLE_KG / self._TOTAL_KG
        pushed = (2 * action - 1) * self._PUSH_NEWTONS / self._TOTAL_KG + share * self._HALF_POLE_METRES * spin**2 * sin
        turning = (9.8 * sin - cos * pushed) / (self._HALF_POLE_METRES * (4 / 3 - share * cos**2))
        speeding = pushed - share * self._HALF_POLE_METRES * turning * cos
        self.state = (x + tick * speed, speed + tick * speeding, angle + tick * spin, spin + tick * turning)
        fallen = abs(self.state[0]) > 2.4 or abs(self.state[2]) > math.radians(12)
        return self._box(), -1.0 if fallen else 0.0, fallen, False, {}
