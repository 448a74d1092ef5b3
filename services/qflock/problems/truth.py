"""The true values of a problem that knows its own model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qflock.arrays import Array, Weights
from qflock.envs.making import find_spec, make
from qflock.errors import BadInput
from qflock.experience.spaces import Packer
from qflock.job import Job
from qflock.methods.features.coordinates import Coordinates
from qflock.methods.fixed_policy import acting_policy, fixed_policy
from qflock.problems.finite import FiniteProblem


def packed(job: Job, observations: Sequence[Any]) -> Array:
    packer = Packer(job.layout, len(observations))
    for observation in observations:
        packer.add(observation)
    return packer.take()


class Truth:
    """The values of the policy that is predicted, or for a control method the optimal ones."""

    def __init__(self, job: Job, problem: FiniteProblem) -> None:
        model, gamma, self._space = problem.model, job.settings.gamma, Coordinates(job)
        self.model, self._q = model, job.q_function()
        self.rows, allowed = packed(job, model.states), np.ones((len(model.states), job.actions.count), bool)
        policy = fixed_policy(job, "policy")(self.rows, allowed) if job.predicts else model.optimal_policy(gamma)
        self.values = model.action_values(policy, gamma)
        behaviour = acting_policy(job)
        acting = behaviour(self.rows, allowed) if behaviour else policy
        self.visits = model.visits(acting, problem.start)[:, None] * acting  # [states, actions]
        self._shares = self.visits
        if job.settings.head == "state":
            self.values, self._shares = (policy * self.values).sum(1)[:, None], self._shares.sum(1)[:, None]
        self._by_number = np.zeros((self._space.states or 0, self.values.shape[1]))
        self._by_number[self._space.numbers(self.rows)] = self.values

    def __call__(self, observations: Array) -> Array:
        """[rows, heads]"""
        return self._by_number[self._space.numbers(observations)]

    def estimates(self, weights: Weights) -> Array:
        """What these weights make of `values`: [states, heads]"""
        self._q.load(weights)
        return self._q(self.rows[:, None])

    def errors(self, weights: Weights) -> dict[str, float]:
        squares = (self.estimates(weights) - self.values) ** 2
        return {
            "value_error": float(np.sqrt(squares.mean())),
            "weighted_value_error": float(np.sqrt((self._shares * squares).sum())),
        }


def find_truth(job: Job) -> Truth | None:
    settings = job.settings
    if job.task.solvable and not settings.clip_rewards and settings.frame_stack == 1:
        with make(find_spec(settings), settings) as env:
            assert isinstance(env.unwrapped, FiniteProblem)
            try:
                return Truth(job, env.unwrapped)
            except np.linalg.LinAlgError:  # With γ = 1 and no end in sight, there are no finite values.
                pass
    if settings.targets == "oracle":
        raise BadInput("targets: `oracle` needs a problem that knows its true values, without wrappers")
    return None
