"""The classical methods' defaults, in layers. Each sees the job with the layers before it.

A key that no earlier layer sets is in `model_fields_set` only if the user chose it.
"""

import math
from typing import Any

from qflock.job import Job
from qflock.methods.classic.catalogue import Entry
from qflock.methods.classic.linear import head_count
from qflock.methods.features.building import build_basis
from qflock.methods.features.coordinates import Coordinates

_MOST_TILED_DIMENSIONS = 6
_MOST_TABLE_STATES = 1_000_000
_TILES_IN_A_GRID = 4096  # at most, roughly
_STEPS_A_RIDGE = 5000
_INDICATORS = ("table", "aggregate", "tiles")


def _shape(entry: Entry, job: Job) -> dict[str, Any]:
    settings = job.settings
    values: dict[str, Any] = {"model": entry.models[0], "actors": int(bool(settings.redis or settings.ray_address))}
    if "network" in settings.model_fields_set and "neural" in entry.models:
        values["model"] = "neural"
    if entry.aim == "policy":
        values |= {"head": "state", "broadcast_period_updates": None}
    if log := job.task.log:  # A least-squares fit gains nothing from a second pass.
        values["steps"] = max(log.steps, settings.steps) if "learning_rate" in entry.keys else log.steps
    if settings.episodes:
        values |= {"steps": max(100_000, 10_000 * settings.episodes), "envs_per_actor": 1}
        values["log_every_episodes"] = math.ceil(settings.episodes / 100)
        if not any("decay_steps" in group.model_fields_set for group in (settings.exploration, settings.optimizer)):
            values["schedules_count"] = "episodes"
    return values


def _features(entry: Entry, job: Job) -> dict[str, Any]:
    settings, space = job.settings, Coordinates(job)
    bins, tilings = (8, 16) if space.count <= 3 else (int(_TILES_IN_A_GRID ** (1 / space.count)) - 1, 8)
    if entry.rule is None and settings.features.kind in (None, "tiles"):  # Each weight is a row of a matrix.
        bins, tilings = bins * 3 // 4, 4
    values: dict[str, Any] = {"bins": max(2, bins), "tilings": tilings}
    if settings.features.kind is not None:
        return {"features": values}
    if settings.model != "linear":
        return {"features": {"kind": "raw", "rescale": True}}
    if space.states and space.states <= _MOST_TABLE_STATES:
        return {"features": {"kind": "table"}}
    if space.count <= _MOST_TILED_DIMENSIONS:
        return {"features": values | {"kind": "tiles"}}
    return {"features": {"kind": "raw", "rescale": True, "constant": True}}


def _by_features(entry: Entry, job: Job) -> dict[str, Any]:
    settings, chosen = job.settings, job.settings.model_fields_set
    if settings.algo == "lspi" and settings.features.kind == "tiles" and "kind" not in settings.solver.model_fields_set:
        # Tiles that were hardly seen get wild weights, which the greedy policy then seeks out.
        # No later round corrects them on a log, so there the damping keeps pace with the steps that A sums.
        ridge = max(1.0, job.task.log.steps / _STEPS_A_RIDGE) if job.task.log else 1.0
        return {"solver": {"kind": "damped", "ridge": ridge}}
    binary = settings.features.kind in _INDICATORS and settings.model == "linear"
    if settings.algo == "sarsa" and binary and not {"trace_decay", "learning_rate"} & chosen:
        return {"trace_decay": 0.9, "trace": "replacing" if settings.view == "backward" else "accumulating"}
    return {}


def _step_size(entry: Entry, job: Job) -> dict[str, Any]:
    """A step size that the user gives is used as it is. The default is scaled, and settles."""
    settings, neural = job.settings, job.settings.model == "neural"
    optimizer: dict[str, Any] = {"kind": "adam" if neural else "sgd", "max_gradient_norm": None}
    optimizer |= {"schedule": "constant", "decay_steps": _span(job)}
    if settings.algo == "batch-ls":
        rate = correction = 0.1
    elif "learning_rate" in settings.model_fields_set or not entry.rule:
        rate = correction = settings.learning_rate
    else:
        optimizer |= {"schedule": "linear", "final_rate_share": 0.02, "normalize": not neural, "average": job.predicts}
        rate = 0.003 if neural else _linear_rate(job)
        # The correction slows learning, so it is kept slight unless the behaviour can make TD unstable.
        unstable = (settings.behaviour is not None or bool(job.task.log)) and settings.features.kind != "table"
        correction = rate if neural or settings.algo == "gtd2" else rate / (4 if unstable else 100)
    return {"optimizer": optimizer, "learning_rate": rate, "correction_rate": correction, "hidden_sizes": [32]}


def _linear_rate(job: Job) -> float:
    """The share of a step's error that its update removes."""
    settings = job.settings
    gamma, trace_decay, features = settings.gamma, settings.trace_decay, settings.features
    if settings.algo == "replay-td":
        return 1.0  # It follows the mean of a minibatch, which is far steadier.
    rate = 0.2 if job.predicts else 0.3
    if settings.algo in ("td", "etd", "mc") and features.kind in _INDICATORS:
        # Averaging removes a large step's noise but not its bias, so a long run on few cells takes small ones.
        cells = build_basis(job).size * head_count(job) / (features.tilings if features.kind == "tiles" else 1)
        horizon = max(100, 1 / (1 - gamma)) if gamma < 1 else 100
        rate = min(rate, 30 * horizon * cells / _expected_steps(job))
    if settings.trace == "accumulating" and settings.view != "true-online":
        rate *= max(0.05, 1 - gamma * trace_decay)  # One error is applied to the whole trace.
    if settings.algo == "etd":
        rate /= trace_decay + (1 - trace_decay) / max(0.02, 1 - gamma)  # the usual emphasis
    return rate


def _span(job: Job) -> int:
    """The budget, in what the schedules count."""
    settings = job.settings
    return settings.episodes if settings.episodes and settings.schedules_count == "episodes" else _expected_steps(job)


def _expected_steps(job: Job) -> int:
    settings = job.settings
    return min(settings.steps, 50 * settings.episodes) if settings.episodes else settings.steps


def _collection(entry: Entry, job: Job) -> dict[str, Any]:
    settings, steps = job.settings, _expected_steps(job)
    lanes = 1 if settings.episodes else max(1, min(32, steps // 5000))  # Each should see many episodes.
    in_rounds = "round_steps" in entry.keys
    rounds = 1 if settings.behaviour is not None or job.task.log or steps <= 10_000 else 5
    # Linear features generalise, so they explore by themselves where the first values are too high.
    generalises = settings.model == "linear" and settings.features.kind != "table" and not in_rounds
    return {
        "envs_per_actor": lanes,
        "chunk_length": 64 if job.predicts or in_rounds else 8 if settings.actors else 16,
        "exploration.start": 0.1 if generalises or settings.start_from is not None else 1.0,
        "exploration.end": 0.05 if entry.aim == "greedy" else 0.0,
        "exploration.decay_steps": _span(job) // 2,
        "replay.capacity": job.task.log.steps if job.task.log else max(100_000, min(settings.steps, 1_000_000)),
        "batch_size": 32 if entry.rule else 100,
        "samples_per_step": 1 if settings.model == "neural" else 4,
        "warmup_steps": 0 if settings.offline else min(1000, steps // 10),
        "round_steps": math.ceil(steps / rounds / lanes) * lanes,
        "max_iterations": 20 if settings.algo == "lspi" else 250,
    }


# Values for settings that a method does not use are dropped afterwards.
LAYERS = (_shape, _features, _by_features, _step_size, _collection)
