"""Prediction by solving A w = b."""

from collections.abc import Iterable, Iterator

import numpy as np
import scipy.sparse

from qflock.arrays import Weights
from qflock.experience.chunk import Chunk
from qflock.job import Job
from qflock.methods import State
from qflock.methods.classic import rules
from qflock.methods.classic.base import Classic
from qflock.methods.classic.incremental import new_work
from qflock.methods.classic.linear import LinearQ
from qflock.methods.classic.solvers import Solver
from qflock.methods.classic.steps import Batch
from qflock.methods.classic.stitching import Wait
from qflock.methods.classic.sweep import trace_recorder
from qflock.methods.classic.systems import Totals, system
from qflock.methods.schedules import clock, learning_rate


class Solved(Classic):
    """Keeps the totals of A and b, and solves them when someone wants the weights."""

    def __init__(self, job: Job, wait: Wait, remembers: bool = False) -> None:
        super().__init__(job, "policy", wait, remembers)
        self.q = LinearQ(job)
        self.q.initialise()
        self.totals, self.solver = Totals(self.q), Solver(job.settings)
        self.arrays = {"w": self.q.weights}
        self.unsolved = False

    def weights(self) -> Weights:
        if self.unsolved:
            self.q.weights[:] = self.solver(self.totals.a, self.totals.b)
            self.unsolved = False
        return self.q.export()

    def report(self) -> dict[str, float]:
        figures = super().report()
        return figures if self.unsolved else figures | {"singular": self.solver.singular}

    def iterations(self, last: bool) -> Iterator[None]:
        if last:
            self.weights()
        yield from ()

    def state(self) -> State:
        self.weights()
        arrays, values = super().state()
        return State(arrays | self.totals.export(), values)

    def restore(self, state: State, recent: Iterable[Chunk]) -> None:
        super().restore(state, recent)
        self.totals.load(state.arrays)


class LSTD(Solved):
    """w = A⁻¹ b, with A = Σ z (x − γ x′)ᵀ and b = Σ z r. For LSMC, A = Σ x xᵀ and b = Σ x G."""

    def __init__(self, job: Job, wait: Wait) -> None:
        super().__init__(job, wait)
        self._work = new_work(job, self.q.size, self.q.heads, rules.td, "policy")

    def absorb(self, batch: Batch, subscription: int) -> None:
        model, steps, traces = self.q.bind(batch.observations), batch.steps, None
        if self.settings.algo == "lsmc":  # The same as λ = 1, but A stays as sparse as the features.
            steps = steps if self.settings.targets == "oracle" else steps.to_ends()
        elif self.settings.trace_decay:
            recorded = trace_recorder()(model, self._work, steps, self.traces_for(subscription, self.q.size))
            traces = scipy.sparse.csr_array(recorded, (len(steps.now), self.q.size))
        self.totals.add(*system(self.q, model, steps, traces))
        self.updates, self.samples, self.unsolved = self.updates + 1, self.samples + len(steps.now), True


class BatchLeastSquares(Solved):
    """Builds A and b from minibatches of remembered steps. With w* the solution for one minibatch:

    average: solve the running averages of A and b.  blend: w ← w + α (w* − w).  add: w ← w + α w*.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job, "nothing", remembers=True)

    def iterations(self, last: bool) -> Iterator[None]:
        for batch in self.minibatches(last):
            self._follow(batch)
            if self.settings.offline:  # Otherwise the fit would go unseen between two rows of metrics.
                yield
        yield from super().iterations(last)

    def _follow(self, batch: Batch) -> None:
        settings, model, steps = self.settings, self.q.bind(batch.observations), batch.steps
        if settings.solver.rule == "average":
            self.totals.add(*system(self.q, model, steps))
            self.unsolved = True
            return
        rate = learning_rate(settings, clock(settings, self.steps, self.episodes))
        for minibatch in np.arange(len(steps.now)).reshape(-1, settings.batch_size):
            solution = self.solver(*system(self.q, model, steps.select(minibatch)))
            self.q.weights += rate * (solution - self.q.weights * (settings.solver.rule == "blend"))
