"""Least-squares policy iteration (Lagoudakis and Parr 2003)."""

import logging
from collections.abc import Iterator

import numpy as np

from qflock.arrays import Array, Weights
from qflock.job import Job
from qflock.methods.classic.linear import LinearQ
from qflock.methods.classic.model import Linear
from qflock.methods.classic.rounds import InRounds
from qflock.methods.classic.solvers import Solver
from qflock.methods.classic.steps import Batch, Steps
from qflock.methods.classic.systems import system
from qflock.methods.exploration import greedy
from qflock.methods.features.basis import Points

_TIE = 1e-9  # of the largest value
logger = logging.getLogger(__name__)


class LSPI(InRounds):
    """Repeats LSTDQ, w = (Σ x (x − γ x′)ᵀ)⁻¹ Σ x r, with x′ at the action that the last w likes best."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, "policy")  # The `policy` setting is the first policy.
        self.q, self._solver = LinearQ(job), Solver(job.settings)
        self.q.initialise()
        self.arrays = {"w": self.q.weights}

    def fit(self, data: Batch) -> Iterator[dict[str, float]]:
        model, steps = self.q.bind(data.observations), data.steps
        onward = steps.onward
        if self.updates or self.settings.initial_weights is not None or self.settings.start_from is not None:
            onward = self._improve(model, steps, onward)
        seen = {hash(onward.tobytes())}
        for _ in range(self.settings.max_iterations):
            self.q.weights[:] = self._solver(*system(self.q, model, steps._replace(onward=onward)))
            before, onward = onward, self._improve(model, steps, onward)
            changed = int(((before != onward).any(1) & (steps.discount > 0)).sum())
            cycling = changed > 0 and hash(onward.tobytes()) in seen
            seen.add(hash(onward.tobytes()))
            yield {"policy_changes": changed, "cycling": cycling, "singular": self._solver.singular}
            if cycling or not changed:
                break
        if changed:
            how = "cycles" if cycling else "has not settled"
            logger.warning("lspi: the policy %s after %d iterations; keeping the last", how, len(seen) - (not cycling))

    def _improve(self, model: Linear, steps: Steps, onward: Array) -> Array:
        """The greedy policy in each next state. In a tie it stays as it is, so rounding cannot make it cycle."""
        values = self.q.at(Points(model.indices, model.values))[steps.then]
        best = greedy(values, steps.allowed)[:, None] == np.arange(self.q.heads)
        better = ((best - onward) * values).sum(1) > _TIE * np.abs(values).max()
        return np.where(better[:, None], best, onward)

    def weights(self) -> Weights:
        return self.q.export()
