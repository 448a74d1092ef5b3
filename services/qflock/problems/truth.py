"""The true values of a problem that knows its own model."""

import numpy as np

from qflock.arrays import Array, Weights
from qflock.envs.making import find_spec, make
from qflock.errors import BadInput
from qflock.experience.spaces import Packer
from qflock.job import Job
from qflock.methods.features.coordinates import Coordinates
from qflock.methods.fixed_policy import acting_policy, fixed_policy
from qflock.problems.finite import FiniteProblem


class Truth:
    """The values of the policy that is predicted, or for a control method the optimal ones."""

    def __init__(self, job: Job, problem: FiniteProblem) -> None:
        model, gamma, self._space = problem.model, job.settings.gamma, Coordinates(job)
        self._q = job.q_function()
        packer = Packer(job.layout, len(model.states))
        for state in model.states:
            packer.add(state)
        self._rows, allowed = packer.take(), np.ones((len(model.states), job.actions.count), bool)
        policy = fixed_policy(job, "policy")(self._rows, allowed) if job.predicts else model.optimal_policy(gamma)
        self._values = model.action_values(policy, gamma)
        behaviour = acting_policy(job)
        acting = behaviour(self._rows, allowed) if behaviour else policy
        self._shares = model.visits(acting, problem.start)[:, None] * acting
        if job.settings.head == "state":
            self._values, self._shares = (policy * self._values).sum(1)[:, None], self._shares.sum(1)[:, None]
        self._by_number = np.zeros((self._space.states or 0, self._values.shape[1]))
        self._by_number[self._space.numbers(self._rows)] = self._values

    def __call__(self, observations: Array) -> Array:
        """[rows, heads]"""
        return self._by_number[self._space.numbers(observations)]

    def errors(self, weights: Weights) -> dict[str, float]:
        self._q.load(weights)
        squares = (self._q(self._rows[:, None]) - self._values) ** 2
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
