"""A trained policy, as users hold it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from qflock.arrays import Array, Weights
from qflock.errors import BadInput
from qflock.experience.spaces import Packer
from qflock.job import Job
from qflock.methods import Network
from qflock.methods.exploration import greedy, sample
from qflock.methods.fixed_policy import Chances, fixed_policy


class Policy:
    """Learned values, on the CPU, and the policy that goes with them.

    After control that is the greedy policy. After prediction it is the one whose values were learned.
    An observation is as the environment gives it. With `frame_stack` above 1, as on Atari, it is that
    many of them, oldest first.
    """

    def __init__(self, job: Job, weights: Weights) -> None:
        self.job = job
        self.q = job.q_function()
        self.q.load(weights)
        self.arrays = weights
        self._rng = np.random.default_rng(job.settings.seed)

    @property
    def weights(self) -> Any:
        """A linear model's array, [features] or [actions, features]; otherwise named arrays."""
        return self.arrays.get("w", self.arrays)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """An action that `mask` allows, as the environment takes it."""
        stacks, allowed = self._pack([observation]), self._allowed(mask)[None]
        if self.job.predicts:
            return self.job.actions[int(sample(self._predicted(stacks[:, -1], allowed), self._rng)[0][0])]
        return self.job.actions[int(greedy(self.q(stacks), allowed)[0])]

    def q_values(self, observation: Any) -> Array:
        """The value of each action, from the space's first."""
        return np.asarray(self.batch_q_values([observation])[0])

    def value(self, observation: Any, mask: Any = None) -> float:
        """The state's value, given the actions that `mask` allows."""
        return float(self.batch_values([observation], None if mask is None else [mask])[0])

    def distribution(self, observation: Any) -> tuple[Array, Array]:
        """Returns and their probabilities, each [actions, atoms], if the loss was distributional."""
        if not (isinstance(self.q, Network) and (both := self.q.distribution(self._pack([observation])))):
            raise BadInput("this run learned only the mean return; train dqn with loss=c51 or loss=quantile")
        return both[0][0], both[1][0]

    def batch_q_values(self, observations: Sequence[Any] | Array) -> Array:
        """[observations, actions]"""
        if self.job.settings.head == "state":
            raise BadInput("this run learned state values only; use `value`, or train with head=action-out")
        return self.q(self._pack(observations))

    def batch_values(self, observations: Sequence[Any] | Array, masks: Sequence[Any] | None = None) -> Array:
        """[observations]"""
        stacks = self._pack(observations)
        values = self.q(stacks)
        if self.job.settings.head == "state":
            return values[:, 0]
        allowed = np.ones(values.shape, bool) if masks is None else np.array([self._allowed(m) for m in masks])
        if self.job.predicts:
            return np.asarray((self._predicted(stacks[:, -1], allowed) * values).sum(1))
        return np.asarray(np.where(allowed, values, -np.inf).max(1))

    @cached_property
    def _predicted(self) -> Chances:
        return fixed_policy(self.job, "policy")

    def _pack(self, observations: Sequence[Any] | Array) -> Array:
        depth, layout = self.job.settings.frame_stack, self.job.layout
        packer = Packer(layout, len(observations) * depth)
        try:  # A data frame would be iterated by its columns' names.
            for observation in np.asarray(observations) if hasattr(observations, "columns") else observations:
                frames = [observation] if depth == 1 else observation
                if not hasattr(frames, "__len__") or len(frames) != depth:
                    raise ValueError(f"this policy takes the last {depth} observations, oldest first (frame_stack)")
                for frame in frames:
                    packer.add(frame)
            return packer.take(padded=depth > 1).reshape(len(observations), depth, layout.width)
        except ValueError as error:
            raise BadInput(str(error)) from None

    def _allowed(self, mask: Any) -> Array:
        if mask is None:
            return np.ones(self.job.actions.count, bool)
        try:
            allowed = self.job.actions.allowed(mask)
        except ValueError as error:
            raise BadInput(str(error)) from None
        if not allowed.any():
            raise BadInput("the action mask allows nothing")
        return allowed
