"""Every classical method: what it is made of, and which models and settings it takes."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from threadpoolctl import threadpool_limits

from qflock.job import Job
from qflock.methods import Method, QFunction
from qflock.methods.classic.linear import differentiable
from qflock.methods.classic.steps import Aim
from qflock.methods.classic.stitching import Wait

_GRADIENT = ("linear", "neural")
_STEPPED = ("learning_rate", "optimizer", "initial_weights")
_TRACED = (*_STEPPED, "trace_decay", "trace", "view", "offline")
_REPLAYED = ("replay.capacity", "batch_size", "samples_per_step", "warmup_steps", "offline")
_ROUNDS = ("replay.capacity", "round_steps", "max_iterations")


@dataclass(frozen=True)
class Entry:
    aim: Aim
    models: tuple[str, ...]
    keys: tuple[str, ...]  # the settings, or groups, that it uses beyond those that all do
    rule: str | None = None  # in `rules`
    monte_carlo: bool = False


ENTRIES = {
    "mc": Entry("policy", _GRADIENT, (*_STEPPED, "offline", "targets"), "td", monte_carlo=True),
    "td": Entry("policy", _GRADIENT, (*_TRACED, "targets"), "td"),
    "residual-gradient": Entry("policy", _GRADIENT, (*_STEPPED, "offline"), "residual_gradient"),
    "gtd2": Entry("policy", _GRADIENT, (*_STEPPED, "offline", "correction_rate"), "gtd2"),
    "tdc": Entry("policy", _GRADIENT, (*_STEPPED, "offline", "correction_rate"), "tdc"),
    "etd": Entry("policy", ("linear",), (*_STEPPED, "offline", "trace_decay"), "emphatic"),
    "replay-td": Entry("policy", _GRADIENT, (*_STEPPED, *_REPLAYED, "targets"), "td"),
    "lsmc": Entry("policy", ("linear",), ("solver.kind", "solver.ridge", "targets"), monte_carlo=True),
    "lstd": Entry("policy", ("linear",), ("solver.kind", "solver.ridge", "targets", "trace_decay", "trace")),
    "batch-ls": Entry(
        "policy", ("linear",), (*_STEPPED, *_REPLAYED, "solver.kind", "solver.ridge", "solver.rule", "targets")
    ),
    "mc-control": Entry("own", _GRADIENT, (*_STEPPED, "offline"), "td", monte_carlo=True),
    "sarsa": Entry("own", _GRADIENT, _TRACED, "td"),
    "q-learning": Entry("greedy", _GRADIENT, (*_STEPPED, "offline", "trace_decay", "trace"), "td"),
    "greedy-gq": Entry("greedy", _GRADIENT, (*_STEPPED, "offline", "correction_rate"), "tdc"),
    "lspi": Entry("greedy", ("linear",), (*_ROUNDS, "solver.kind", "solver.ridge", "policy", "initial_weights")),
    "fitted-q": Entry("greedy", ("trees", "neighbours"), (*_ROUNDS, "averager")),
}


def _wait(job: Job, entry: Entry) -> Wait:
    settings = job.settings
    if (settings.targets != "oracle" and (entry.monte_carlo or settings.view == "forward")) or settings.offline:
        return "episode"
    watkins = entry.aim == "greedy" and settings.trace_decay > 0
    true_online_q = settings.view == "true-online" and settings.head != "state"
    return "action" if entry.aim == "own" or watkins or true_online_q else "nothing"


def _build(job: Job) -> Method:
    from qflock.methods.classic import incremental, rules

    settings, entry = job.settings, ENTRIES[job.settings.algo]
    if settings.algo == "replay-td":
        return incremental.Replayed(job)
    if entry.rule or settings.solver.kind == "incremental":
        rule = "true_online" if settings.view == "true-online" else entry.rule or "sherman_morrison"
        return incremental.Incremental(job, getattr(rules, rule), entry.aim, _wait(job, entry))
    if settings.algo == "fitted-q":
        from qflock.methods.classic.fitted_q import FittedQ

        return FittedQ(job)
    from qflock.methods.classic import least_squares, lspi

    if settings.algo == "lspi":
        return lspi.LSPI(job)
    if settings.algo == "batch-ls":
        return least_squares.BatchLeastSquares(job)
    return least_squares.LSTD(job, _wait(job, entry))


@contextmanager
def method(job: Job) -> Iterator[Method]:
    built = _build(job)
    with threadpool_limits(job.settings.learner_threads or 1):  # The matrices are mostly small.
        yield built


def q_function(job: Job) -> QFunction:
    if job.settings.model in _GRADIENT:
        return differentiable(job)
    from qflock.methods.classic.averagers import AveragedQ

    return AveragedQ(job)
