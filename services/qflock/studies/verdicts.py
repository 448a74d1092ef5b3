"""Runs methods on one trial, and judges from each run alone whether it converged."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qflock.arrays import Array
from qflock.errors import RunFailed
from qflock.experience.chunk import Chunk
from qflock.studies import Results, lspi_chain
from qflock.studies.rig import Rig, rigged, rms
from qflock.studies.trials import Trial

VERDICTS = ("idle", "converges", "improving", "undecided", "chatters", "diverges")  # ever worse
IDLE, CONVERGES, IMPROVING, UNDECIDED, CHATTERS, DIVERGES = VERDICTS
STILL = 0.02  # A run is idle, and shows nothing, if its values never move by this share of the first error.
FLIPS = 10  # A run chatters if its greedy policy changes so often in its second half.
CALM = 0.1  # It converges if its values end by moving less than this share of the first error.
# Short of that, it is improving if its error is lower in each quarter of the run than in the one before.
_LEAST_SQUARES = ("lsmc", "lstd")


def _settings(trial: Trial, method: Mapping[str, Any]) -> dict[str, Any]:
    """Step sizes fall as Robbins and Monro ask. Gradient TD's second one is twice the first."""
    algo, neural = method["algo"], "network" in trial.settings
    settings = {**trial.settings, **method, "steps": trial.steps or 1}
    if algo == "lspi":  # One batch of random steps, and then its iterations.
        settings.pop("exploration", None)
        return {"behaviour": "uniform"} | settings
    # A run is looked at after each chunk. A network can leap from a huge error to none, so its chunks are short.
    lanes, length = (1, 4) if neural else (1, 20) if "exploration" in settings else (10, trial.steps // 2000)
    settings |= {"envs_per_actor": lanes, "chunk_length": length}
    if algo in _LEAST_SQUARES:
        return {key: value for key, value in settings.items() if key != "initial_weights"}
    settings |= {"learning_rate": trial.rate, "optimizer.schedule": "robbins-monro"}
    settings["optimizer.decay_steps"] = trial.steps // (1 if neural else 5)
    return settings | ({"correction_rate": 2 * trial.rate} if algo in ("gtd2", "tdc", "greedy-gq") else {})


def assess(values: Array, truth: Array, growth: float, acts: bool, must_arrive: bool) -> Results:
    """The verdict on a run's values [looks, states, heads]. Its figures are shares of the first error."""
    flat, half = values.reshape(len(values), -1), len(values) // 2
    errors = rms(flat - truth.ravel())
    first = errors[0] or 1.0  # Least squares starts from 0, which may be the very answer.
    earlier, later = np.array_split(flat[half:], 2)
    choices = values[half:, np.ptp(truth, axis=1) > 1e-9].argmax(2)  # in the states where the choice matters
    figures = {
        "error": errors[-1] / first,
        "peak": errors[half:].max() / first,
        "jitter": rms((later - later.mean(0)).ravel()) / first if len(later) else np.inf,
        "drift": rms(later.mean(0) - earlier.mean(0)) / first if len(later) else np.inf,
        "falling": len(flat) > 4 and (np.diff([part.mean() for part in np.array_split(errors, 4)]) < 0).all(),
        "flips": int(np.diff(choices, axis=0).any(1).sum()) if acts else 0,
    }
    if not figures["peak"] < growth:
        return {"verdict": DIVERGES, **figures}
    if figures["flips"] >= FLIPS:
        return {"verdict": CHATTERS, **figures}
    if rms(flat - flat[0]).max() < STILL * first:
        return {"verdict": IDLE, **figures}
    # An exploring agent's values need not be near the optimal ones. A prediction must not have got worse.
    near = acts or figures["error"] < (CALM if must_arrive else 1 + CALM)
    settled = max(figures["jitter"], figures["drift"]) < CALM
    verdict = CONVERGES if settled else IMPROVING if figures["falling"] else UNDECIDED
    return {"verdict": verdict if near else UNDECIDED, **figures}


def _watch(rig: Rig, chunks: list[Chunk] | None, growth: float) -> Results:
    settings, truth, values = rig.job.settings, rig.truth.values, [rig.values()]
    # Least squares is wild on its first few steps, and recovers. A run by steps is stopped before it overflows.
    bound = np.inf if settings.algo in _LEAST_SQUARES else growth * rms((values[0] - truth).ravel())
    try:
        for _ in rig.learning(chunks):
            values.append(rig.values())
            if rms((values[-1] - truth).ravel()) > bound:
                break
    except RunFailed:
        return {"verdict": DIVERGES, "steps": rig.steps}
    must_arrive = settings.features.kind == "table"  # A table can hold the true values.
    return assess(np.array(values), truth, growth, not rig.job.predicts, must_arrive) | {"steps": rig.steps}


def _iterate(rig: Rig, exact: bool) -> Results:
    *earlier, last = lspi_chain.on_the_model(rig) if exact else lspi_chain.on_samples(rig)
    verdict = CHATTERS if last["cycling"] else UNDECIDED if last["policy_changes"] else CONVERGES
    share = lspi_chain.value_ratio(rig, np.eye(rig.job.actions.count)[rig.values().argmax(1)]) if exact else None
    return {"verdict": verdict, "iterations": len(earlier) + 1, "value_ratio": share}


def judge(trial: Trial, methods: Mapping[str, Mapping[str, Any]], seed: int) -> dict[str, Results]:
    """Each method's verdict, with the figures behind it. Those that predict all see the same steps."""
    found, chunks = {}, None
    for name, method in methods.items():
        with rigged(_settings(trial, method), {"seed": seed}) as rig:
            if rig.job.predicts:
                chunks = chunks or list(rig.collect())
            iterates = method["algo"] == "lspi"
            found[name] = _iterate(rig, not trial.steps) if iterates else _watch(rig, chunks, trial.growth)
    return found
