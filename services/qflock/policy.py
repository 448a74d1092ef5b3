"""A trained policy, as users hold it."""

from typing import Any

import numpy as np

from qflock import methods
from qflock.arrays import Array, Weights
from qflock.errors import BadInput
from qflock.experience.spaces import Packer
from qflock.job import Job
from qflock.methods.exploration import greedy


class Policy:
    """Acts greedily on learned action values, on the CPU.

    Each method takes one observation, as the environment gives it. With `frame_stack` above 1, as
    on Atari, it takes that many, oldest first.
    """

    def __init__(self, job: Job, weights: Weights) -> None:
        self.weights = weights
        self._job = job
        self._q = methods.find(job.settings.algo).q_function(job)
        self._q.load(weights)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The best action that `mask` allows, as the environment takes it."""
        return self._job.actions[int(greedy(self.q_values(observation), self._allowed(mask)))]

    def q_values(self, observation: Any) -> Array:
        """The value of each action, from the space's first."""
        values: Array = self._q(self._pack(observation)[None])[0]
        return values

    def value(self, observation: Any, mask: Any = None) -> float:
        """The value of the best action that `mask` allows."""
        return float(self.q_values(observation)[self._allowed(mask)].max())

    def _pack(self, observation: Any) -> Array:
        depth = self._job.settings.frame_stack
        frames = [observation] if depth == 1 else observation
        if not hasattr(frames, "__len__") or len(frames) != depth:
            raise BadInput(f"this policy takes the last {depth} observations, oldest first (frame_stack)")
        packer = Packer(self._job.layout, depth)
        try:
            for frame in frames:
                packer.add(frame)
            return packer.take()
        except ValueError as error:
            raise BadInput(str(error)) from None

    def _allowed(self, mask: Any) -> Array:
        if mask is None:
            return np.ones(self._job.actions.count, bool)
        try:
            allowed = self._job.actions.allowed(mask)
        except ValueError as error:
            raise BadInput(str(error)) from None
        if not allowed.any():
            raise BadInput("the action mask allows nothing")
        return allowed
