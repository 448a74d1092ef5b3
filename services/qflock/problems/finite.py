"""Finite problems, given by their model, from which their true values follow."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from qflock.arrays import Array


@dataclass(frozen=True, eq=False)
class Model:
    """An action leads to an outcome: one of the states, or after those one of the ends."""

    space: gym.Space[Any]
    states: Sequence[Any]  # the observation of each
    chances: Array  # [states, actions, outcomes]
    rewards: Array  # the same shape, or one that broadcasts to it
    start: Array  # [states]
    ends: Sequence[Any] = ()  # the observation of each; without them, the last state is shown again

    @cached_property
    def mean_rewards(self) -> Array:
        return np.asarray((self.chances * self.rewards).sum(2))

    def _moves(self, policy: Array) -> Array:
        return np.asarray(np.einsum("sa,san->sn", policy, self.chances[..., : len(self.states)]))

    def state_values(self, policy: Array, gamma: float) -> Array:
        """v = (I − γ P)⁻¹ r, for a policy [states, actions]. LinAlgError if the values are not finite."""
        system = np.eye(len(self.states)) - gamma * self._moves(policy)
        values, lifetimes = np.linalg.solve(
            system, np.stack([(policy * self.mean_rewards).sum(1), np.ones(len(system))], 1)
        ).T
        if not 0 < lifetimes.min() <= lifetimes.max() < 1e12:
            raise np.linalg.LinAlgError("with γ = 1 the policy must reach an end from every state")
        return np.asarray(values)

    def action_values(self, policy: Array, gamma: float) -> Array:
        later = self.chances[..., : len(self.states)] @ self.state_values(policy, gamma)
        return np.asarray(self.mean_rewards + gamma * later)

    def optimal_policy(self, gamma: float) -> Array:
        """By policy iteration from the uniform policy. Actions that tie share their state."""
        policy = np.full(self.mean_rewards.shape, 1 / self.chances.shape[1])
        while True:
            values = self.action_values(policy, gamma)
            best = values >= values.max(1, keepdims=True) - 1e-10
            if not (policy * ~best).any():
                return policy
            policy = best / best.sum(1, keepdims=True)

    def visits(self, policy: Array, start: Array) -> Array:
        """The share of its steps that a policy spends in each state."""
        counts = np.linalg.solve(np.eye(len(start)) - (1 - 1e-9) * self._moves(policy).T, start)
        return np.asarray(counts.clip(0) / counts.sum())

    @cached_property
    def draws(self) -> list[list[tuple[list[float], list[tuple[int, float]]]]]:
        """For each state and action: the cumulative chances of the possible outcomes, and each with its reward."""
        rewards = np.broadcast_to(self.rewards, self.chances.shape)

        def listed(chances: Array, paid: Array) -> tuple[list[float], list[tuple[int, float]]]:
            possible = np.flatnonzero(chances)
            outcomes = zip(possible.tolist(), paid[possible].astype(float).tolist(), strict=True)
            return chances[possible].cumsum()[:-1].tolist(), list(outcomes)

        return [list(map(listed, *pair)) for pair in zip(self.chances, rewards, strict=True)]


class FiniteProblem(gym.Env[Any, int]):
    """With `random_start`, an episode starts in any state with equal chance."""

    def __init__(self, model: Model, random_start: bool = False) -> None:
        self.model = model
        self.start = np.full(len(model.states), 1 / len(model.states)) if random_start else model.start
        self._start_edges = self.start.cumsum()[:-1].tolist()
        self.observation_space = model.space
        self.action_space = gym.spaces.Discrete(model.chances.shape[1])

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = bisect(self._start_edges, self.np_random.random())
        return _fresh(self.model.states[self._state]), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        model = self.model
        edges, outcomes = model.draws[self._state][action]
        outcome, reward = outcomes[bisect(edges, self.np_random.random()) if edges else 0]
        if (end := outcome - len(model.states)) >= 0:
            return (
                _fresh(model.ends[end] if model.ends else model.states[self._state]),
                reward,
                True,
                False,
                {},
            )
        self._state = outcome
        return _fresh(model.states[outcome]), reward, False, False, {}


def _fresh(observation: Any) -> Any:
    return observation.copy() if isinstance(observation, np.ndarray) else observation
