"""The classical methods' defaults and limits."""

import math
from functools import partial
from typing import Any

import psutil

from qflock.errors import BadInput
from qflock.job import Job
from qflock.methods import Algorithm
from qflock.methods.classic import catalogue
from qflock.methods.classic.catalogue import ENTRIES, Entry
from qflock.methods.classic.linear import LinearQ, head_count
from qflock.methods.features.building import build_basis
from qflock.methods.features.coordinates import Coordinates
from qflock.methods.fixed_policy import acting_policy, fixed_policy

_MOST_TILED_DIMENSIONS = 6
_MOST_TABLE_STATES = 1_000_000
_INDICATORS = ("table", "aggregate", "tiles")


def _shape(entry: Entry, job: Job) -> dict[str, Any]:
    """What kind of run it is. It comes first, so `model_fields_set` still tells what the user chose."""
    settings = job.settings
    values: dict[str, Any] = {"model": entry.models[0], "actors": int(bool(settings.redis))}
    if "network" in settings.model_fields_set and "neural" in entry.models:
        values["model"] = "neural"
    if entry.aim == "policy":
        values |= {"head": "state", "broadcast_period_updates": None}
    if settings.episodes:
        values |= {"steps": max(100_000, 10_000 * settings.episodes), "envs_per_actor": 1}
    return values


def _features(entry: Entry, job: Job) -> dict[str, Any]:
    settings, space = job.settings, Coordinates(job)
    bins = 8 if space.count <= 3 else int(4096 ** (1 / min(space.count, 12))) - 1
    if entry.rule is None and settings.features.kind in (None, "tiles"):  # Each weight is a row of a matrix.
        values: dict[str, Any] = {"bins": max(2, bins * 3 // 4), "tilings": 4}
    else:
        values = {"bins": max(2, bins), "tilings": 16 if space.count <= 3 else 8}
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
    settings = job.settings
    if settings.algo == "lspi" and settings.features.kind == "tiles" and "solver" not in settings.model_fields_set:
        # Tiles that were hardly seen get wild weights, which the greedy policy then seeks out.
        return {"solver": {"kind": "damped", "ridge": 1.0}}
    binary = settings.features.kind in _INDICATORS and settings.model == "linear"
    if settings.algo == "sarsa" and binary and not {"trace_decay", "learning_rate"} & settings.model_fields_set:
        return {"trace_decay": 0.9, **({"trace": "replacing"} if settings.view == "backward" else {})}
    return {}


def _step_size(entry: Entry, job: Job) -> dict[str, Any]:
    """A step size that the user gives is used as it is. The default is scaled, and settles."""
    settings = job.settings
    neural, given = settings.model == "neural", "learning_rate" in settings.model_fields_set
    optimizer: dict[str, Any] = {"kind": "adam" if neural else "sgd", "max_gradient_norm": None}
    optimizer |= {"schedule": "constant", "decay_steps": _expected_steps(job)}
    values: dict[str, Any] = {"optimizer": optimizer, **({"hidden_sizes": [32]} if neural else {})}
    if settings.algo == "batch-ls":
        return values | {"learning_rate": 0.1}
    if given or not entry.rule:
        return values | {"correction_rate": settings.learning_rate}
    optimizer |= {
        "schedule": "linear",
        "final_rate_share": 0.02,
        "normalize": not neural,
        "average": job.predicts,
    }
    if neural:
        return values | {"learning_rate": 0.003, "correction_rate": 0.003}

    rate = 0.2 if job.predicts else 0.3
    if settings.algo == "replay-td":  # It follows the mean of a minibatch, which is far steadier.
        rate = 1.0
    elif settings.algo in ("td", "etd", "mc") and settings.features.kind in _INDICATORS:
        # Averaging removes a large step's noise but not its bias, so a long run on few cells takes small ones.
        cells = (
            build_basis(job).size
            * head_count(job)
            / (settings.features.tilings if settings.features.kind == "tiles" else 1)
        )
        horizon = max(100, 1 / (1 - settings.gamma)) if settings.gamma < 1 else 100
        rate = min(rate, 10 * horizon * cells / _expected_steps(job))
    reach = 1 / max(0.05, 1 - settings.gamma * settings.trace_decay)  # How many steps one error is applied to.
    if settings.algo == "etd":
        reach *= settings.trace_decay + (1 - settings.trace_decay) / max(0.02, 1 - settings.gamma)
    if settings.trace == "accumulating" and settings.view != "true-online":
        rate /= reach
    return values | {"learning_rate": rate, "correction_rate": rate / (1 if settings.algo == "gtd2" else 4)}


def _expected_steps(job: Job) -> int:
    settings = job.settings
    return min(settings.steps, 200 * settings.episodes) if settings.episodes else settings.steps


def _collection(entry: Entry, job: Job) -> dict[str, Any]:
    settings, steps = job.settings, _expected_steps(job)
    lanes = 1 if settings.episodes else max(1, min(32, steps // 5000))  # Each should see many episodes.
    values: dict[str, Any] = {
        "envs_per_actor": lanes,
        "chunk_length": 64 if job.predicts else 8 if settings.actors else 16,
    }
    if not job.predicts:
        start = 1.0 if settings.features.kind == "table" or settings.model != "linear" or not entry.rule else 0.1
        values["exploration"] = {
            "start": start,
            "end": 0.05 if entry.aim == "greedy" else 0.0,
            "decay_steps": steps // 2,
        }
    if "replay.capacity" in entry.keys:
        values["replay.capacity"] = max(100_000, min(settings.steps, 1_000_000))
    if "batch_size" in entry.keys:
        values |= {
            "batch_size": 32 if entry.rule else 100,
            "samples_per_step": 1 if settings.model == "neural" else 4,
        }
        values["warmup_steps"] = 0 if settings.offline else min(1000, steps // 10)
    if "round_steps" in entry.keys:
        rounds = 1 if settings.behaviour is not None or steps <= 10_000 else 5
        values["round_steps"] = math.ceil(steps / rounds / lanes) * lanes
        values |= {"chunk_length": 64, "max_iterations": 20 if settings.algo == "lspi" else 250}
    return values


def _uses(entry: Entry, job: Job) -> set[str]:
    keys = {"model", "head", "features", *entry.keys}
    keys |= {"network", "hidden_sizes"} if job.settings.model == "neural" else set()
    return (
        keys
        | {"policy": {"policy", "behaviour"}, "own": {"exploration"}, "greedy": {"exploration", "behaviour"}}[entry.aim]
    )


def _check(entry: Entry, job: Job) -> None:
    settings, algo = job.settings, job.settings.algo
    linear, optimizer = settings.model == "linear", settings.optimizer
    stepped = linear and "optimizer" in entry.keys
    refusals = {
        f"model: {algo} takes {' or '.join(entry.models)}, not {settings.model}": settings.model not in entry.models,
        f"frame_stack: {algo} takes one observation at a time; dqn takes stacks": settings.frame_stack > 1,
        f"head: {algo} chooses actions, so it needs action values": settings.head == "state" and not job.predicts,
        f"until_return: {algo} predicts a fixed policy's values": job.predicts and settings.until_return is not None,
        "view: true-online is for linear models, online": settings.view == "true-online"
        and (not linear or settings.offline),
        "trace: replacing traces are for linear models, in the backward view": settings.trace == "replacing"
        and not (linear and settings.view == "backward"),
        f"device: {algo} runs on the CPU, in float64": settings.device.startswith("cuda")
        or settings.precision != "auto",
        "optimizer.kind: a linear model takes sgd": stepped and optimizer.kind != "sgd",
        "optimizer.max_gradient_norm: it is for networks": stepped and optimizer.max_gradient_norm is not None,
        "optimizer.normalize: it is for linear models": optimizer.normalize and not linear,
        "targets: `return` is for replay-td; otherwise use mc or lsmc": settings.targets == "return"
        and algo != "replay-td",
        "solver.kind: `incremental` is for lsmc and lstd": settings.solver.kind == "incremental"
        and algo not in ("lsmc", "lstd"),
        "network: it takes `mlp`, or module:Class": settings.network in ("compact", "nature"),
    }
    for refusal in filter(refusals.get, refusals):
        raise BadInput(refusal)
    basis = build_basis(job)
    if basis.joint and settings.head == "state":
        raise BadInput("head: joint features give action values; set head=action-in")
    _check_memory(entry, job, basis.size * (1 if basis.joint or not linear else head_count(job)), basis.dense)
    if linear:
        LinearQ(job).initialise()
    acting_policy(job)
    fixed_policy(job, "policy")


def _check_memory(entry: Entry, job: Job, weights: int, dense: bool) -> None:
    settings, memory = job.settings, psutil.virtual_memory().total
    kept = settings.replay.capacity if "replay.capacity" in entry.keys else 0
    at_once = (
        min(kept, settings.steps)
        if "round_steps" in entry.keys
        else 2 * settings.envs_per_actor * settings.chunk_length
    )
    spread = dense or settings.model != "linear"
    square = settings.solver.kind == "incremental" or (dense and settings.model == "linear" and not entry.rule)
    needs = {
        f"features: {weights:,} weights, with their traces and copies,": 8 * weights * 16,
        f"features: a matrix of {weights:,} × {weights:,}, with room to solve it,": 8 * weights**2 * 4 * square,
        f"features: {weights:,} dense features for {at_once:,} steps at once": 8 * 2 * weights * at_once * spread,
        f"replay.capacity: {kept:,} steps": kept * (2 * job.layout.width + 9 * job.actions.count + 90),
    }
    for what, size in needs.items():
        if size > memory:
            raise BadInput(f"{what} would take {size / 1e9:,.0f} GB, and this machine has {memory / 1e9:,.0f} GB")


ALGORITHMS = {
    name: Algorithm(
        [partial(layer, entry) for layer in (_shape, _features, _by_features, _step_size, _collection)],
        partial(_uses, entry),
        partial(_check, entry),
        catalogue.method,
        catalogue.q_function,
        {"warmup_steps": 0}
        | ({"trace_decay": 1.0, "view": "forward" if entry.rule else "backward"} if entry.monte_carlo else {}),
        predicts=entry.aim == "policy",
        on_policy=entry.aim == "own",
    )
    for name, entry in ENTRIES.items()
}
