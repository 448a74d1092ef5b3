"""The methods that follow an update rule, on fresh steps or on replayed ones."""

from collections.abc import Iterator

import numpy as np

from qflock.arrays import Array, Weights
from qflock.errors import RunFailed
from qflock.job import Job
from qflock.methods.classic import rules
from qflock.methods.classic.base import Classic
from qflock.methods.classic.linear import LinearQ, differentiable
from qflock.methods.classic.model import Linear
from qflock.methods.classic.steps import Aim, Batch, Steps, sum_backwards
from qflock.methods.classic.stitching import Wait
from qflock.methods.classic.sweep import Rule, Traces, sweep
from qflock.methods.classic.vectors import new_sum
from qflock.methods.schedules import clock, learning_rate
from qflock.settings.schema import Settings

_RUNAWAY = 1e15  # An error this many times the rewards has lost them in its rounding.


def new_work(job: Job, size: int, heads: int, rule: Rule, aim: Aim, offline: bool = False) -> rules.Work:
    settings, solves = job.settings, rule is rules.sherman_morrison
    return rules.Work(
        settings.gamma,
        settings.trace_decay,
        settings.trace == "replacing",
        aim == "greedy" and settings.trace_decay > 0,
        offline,
        settings.model == "linear" and not offline and not solves,
        settings.correction_rate / settings.learning_rate,
        new_sum(size),
        np.zeros(size if rule in (rules.gtd2, rules.tdc) else 0),
        new_sum(size),
        np.eye(size if solves else 0) / settings.solver.ridge,
        np.zeros(heads),
    )


def _likely_cause(settings: Settings) -> str:
    off_policy = settings.behaviour is not None or settings.data is not None or settings.algo == "q-learning"
    approximate = settings.features.kind != "table" or settings.model == "neural"
    if off_policy and settings.algo in ("etd", "mc"):
        return "Products of importance ratios can have unbounded variance: bring behaviour closer to policy"
    if off_policy and approximate and settings.algo in ("td", "replay-td", "q-learning"):
        return (
            "Off-policy bootstrapping with function approximation can diverge at any step size: "
            "use tdc, gtd2 or greedy-gq, or try a lower learning_rate"
        )
    if settings.model == "neural" and settings.algo in ("td", "replay-td", "sarsa"):
        return "Bootstrapping with a non-linear model can diverge even on-policy: use tdc, or lower learning_rate"
    return "The step size is probably too large: lower learning_rate"


class Incremental(Classic):
    def __init__(self, job: Job, rule: Rule, aim: Aim, wait: Wait, remembers: bool = False) -> None:
        super().__init__(job, aim, wait, remembers)
        self.q, self._rule = differentiable(job), rule
        self.q.initialise()
        self.work = new_work(job, self.q.size, self.q.heads, rule, aim, remembers or self.settings.offline)
        self.arrays = {"w": self.q.weights, "corrector": self.work.corrector, "inverse": self.work.inverse}
        if self.settings.optimizer.average:
            self.arrays["average"] = self.q.weights.copy()
        if not isinstance(self.q, LinearQ):
            self.q.batch_size = self.settings.batch_size if remembers else 1
            self.arrays |= {f"optimizer.{name}": part.numpy() for name, part in self.q.optimizer.tensors().items()}
        self.values = {"largest_norm": 0.0, "largest_reward": 0.0, "averaged": 0}
        self._totals = np.zeros(3)  # steps, squared errors and values since the last report

    def absorb(self, batch: Batch, subscription: int) -> None:
        count = len(batch.steps.now)
        self.follow(batch, self.traces_for(subscription, self.q.size), self.samples + np.arange(count))
        self.updates += int(batch.steps.last.sum()) if self.work.offline else count
        self.samples += count

    def follow(self, batch: Batch, traces: Traces, positions: Array, share: float = 1.0) -> None:
        """Apply the rule to the steps, with a `share` of the step size at their positions in the run."""
        settings, model, steps = self.settings, self.q.bind(batch.observations), batch.steps
        rates = share * np.broadcast_to(
            learning_rate(settings, clock(settings, positions, self.episodes)), len(steps.now)
        )
        if settings.optimizer.normalize and isinstance(model, Linear):
            rates /= self._largest_norm(model, steps)
        self._note("largest_reward", np.abs(steps.reward).max())
        if settings.view == "forward" and settings.targets != "oracle":
            # The λ-return, less the value, is the sum of the errors ahead, all with the weights frozen.
            frozen = self.work._replace(direct=True)
            values, errors = sweep(rules.observe, model, frozen, steps, rates, traces)
            steps = steps.toward(values + sum_backwards(steps.weight * errors, settings.trace_decay * steps.carried()))
        values, errors = sweep(self._rule, model, self.work, steps, rates, traces)

        if not np.abs(errors).max() < _RUNAWAY * (1 + self.values["largest_reward"]):
            raise RunFailed(
                f"{settings.algo} diverged: its TD error is beyond all bounds by step {self.steps:,}. "
                + _likely_cause(settings)
            )
        self._totals += (len(errors), errors @ errors, values.sum())
        if "average" in self.arrays:
            self._extend_average(len(errors))

    def _extend_average(self, count: int) -> None:
        """The weights after step t count as t³, so the start is soon forgotten."""
        self.values["averaged"] += count
        share = 1 - (1 - count / self.values["averaged"]) ** 4
        self.arrays["average"] += share * (self.q.weights - self.arrays["average"])

    def _largest_norm(self, model: Linear, steps: Steps) -> float:
        """The largest ρ‖x‖² so far. A step size of its inverse would just cancel that step's error."""
        norms = np.einsum("rvk,rvk->rv", model.values, model.values).max(1)
        ratios = np.maximum(steps.weight, steps.carry).clip(min=1)
        return self._note("largest_norm", (norms[steps.now] * ratios).max()) or 1.0

    def _note(self, name: str, candidate: float) -> float:
        largest: float = max(self.values[name], float(candidate))
        self.values[name] = largest
        return largest

    def weights(self) -> Weights:
        return {"w": self.arrays.get("average", self.q.weights).reshape(self.q.shape).copy()}

    def report(self) -> dict[str, float]:
        (count, squares, values), self._totals = self._totals.tolist(), np.zeros(3)
        return super().report() | ({"loss": squares / count, "q_mean": values / count} if count else {})


class Replayed(Incremental):
    """w ← w + (α / n) Σ δ x over each minibatch of n remembered steps."""

    def __init__(self, job: Job) -> None:
        wait: Wait = "episode" if job.settings.targets == "return" else "nothing"
        super().__init__(job, rules.td, "policy", wait, remembers=True)

    def memorable(self, batch: Batch) -> Batch:
        return batch._replace(steps=batch.steps.to_ends()) if self.settings.targets == "return" else batch

    def absorb(self, batch: Batch, subscription: int) -> None:
        """The steps are in memory, which is all that they are for."""

    def iterations(self, last: bool) -> Iterator[None]:
        settings = self.settings
        for batch in self.minibatches(last):
            # The schedule runs on the step by which each minibatch was owed.
            updates = self.updates - 1 - np.arange(len(batch.steps.now))[::-1] // settings.batch_size
            positions = settings.warmup_steps + updates * settings.batch_size / settings.samples_per_step
            self.follow(batch, self.traces_for(0, self.q.size), positions, 1 / settings.batch_size)
            if settings.offline:  # Otherwise the fit would go unseen between two rows of metrics.
                yield
