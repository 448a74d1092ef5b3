"""Independent runs of one setting, side by side as the environments of one actor.

Each environment adds its own number to what it shows, and the features give each number a block of weights that no
other touches. Traces are kept for each environment anyway. So the runs share nothing but the cost of the calls.
"""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, SupportsFloat

import gymnasium as gym

from qflock.settings.reading import merge


class Crowd:
    def __init__(self, size: int) -> None:
        self.returns: list[list[float]] = [[] for _ in range(size)]  # of each run's finished episodes
        self._numbers = itertools.cycle(range(size))  # Any `size` environments made in a row get all the numbers.

    def settings(self, single: Mapping[str, Any]) -> dict[str, Any]:
        """From the settings of one run, whose features are a table or tiles. A crowd of one may have any grid."""
        size, single = len(self.returns), merge(single)
        crowded: dict[str, Any] = {"envs_per_actor": size, "steps": size * single["steps"]}
        if "bins" in single["features"]:
            crowded["features.bins"] = [*single["features"]["bins"], size]
        return merge(single, crowded, {"wrappers": [lambda env: _Numbered(env, self._numbers, self.returns)]})

    @property
    def episodes(self) -> int:
        """How many every run has finished."""
        return min(map(len, self.returns))


class _Numbered(gym.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: gym.Env[Any, Any], numbers: Iterator[int], returns: list[list[float]]) -> None:
        super().__init__(env)
        self.observation_space = gym.spaces.Tuple([env.observation_space, gym.spaces.Discrete(len(returns))])
        self._number = next(numbers)
        self._returns, self._total = returns[self._number], 0.0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._total = 0.0
        return (observation, self._number), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self._total += float(reward)
        if terminated or truncated:
            self._returns.append(self._total)
        return (observation, self._number), reward, terminated, truncated, info
