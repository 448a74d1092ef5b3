"""Refuses, before a run starts, what a classical method cannot do or this machine cannot hold."""

from collections.abc import Iterator

from qflock.errors import BadInput
from qflock.job import Job
from qflock.machine import memory_bytes
from qflock.methods.classic.catalogue import Entry
from qflock.methods.classic.linear import LinearQ, head_count
from qflock.methods.features.basis import Basis
from qflock.methods.features.building import build_basis
from qflock.methods.features.kinds import KINDS
from qflock.methods.fixed_policy import acting_policy, fixed_policy


def check(entry: Entry, job: Job) -> None:
    for conflict in _conflicts(entry, job):
        raise BadInput(conflict)
    basis, memory = build_basis(job), memory_bytes()
    if basis.joint and job.settings.head == "state":
        raise BadInput("head: joint features give action values; set head=action-in")
    kind = job.settings.features.kind
    if job.settings.trace == "replacing" and (kind == "wavelet" or (basis.dense and kind in tuple(KINDS))):
        raise BadInput(f"trace: {kind} features are active everywhere, so a replacing trace would hold nothing")
    for what, size in _needs(entry, job, basis):
        if size > memory:
            raise BadInput(f"{what} would take {size // 10**9:,} GB, and this machine has {memory / 1e9:,.0f} GB")
    # Each of these checks its own settings.
    if job.settings.model == "linear":
        LinearQ(job).initialise()
    acting_policy(job)
    fixed_policy(job, "policy")


def _conflicts(entry: Entry, job: Job) -> Iterator[str]:
    settings, algo, optimizer = job.settings, job.settings.algo, job.settings.optimizer
    linear = settings.model == "linear"
    if settings.model not in entry.models:
        yield f"model: {algo} takes {' or '.join(entry.models)}, not {settings.model}"
    if settings.frame_stack > 1:
        yield f"frame_stack: {algo} takes one observation at a time; dqn takes stacks"
    if settings.device.startswith("cuda") or settings.precision != "auto":
        yield f"device, precision: {algo} runs on the CPU, in float64"
    if settings.head == "state" and not job.predicts:
        yield f"head: {algo} chooses actions, so it needs action values"
    if settings.until_return is not None and job.predicts:
        yield f"until_return: {algo} predicts a fixed policy's values"
    if settings.view == "true-online" and (not linear or settings.offline):
        yield "view: true-online is for linear models, online"
    if settings.trace == "replacing" and not (linear and settings.view == "backward"):
        yield "trace: replacing traces are for linear models, in the backward view"
    if linear and entry.rule and (optimizer.kind != "sgd" or optimizer.max_gradient_norm):
        yield "optimizer.kind, optimizer.max_gradient_norm: a linear model takes plain sgd"
    if optimizer.normalize and not linear:
        yield "optimizer.normalize: it is for linear models"
    if settings.targets == "return" and algo != "replay-td":
        yield "targets: `return` is for replay-td; otherwise use mc or lsmc"
    if settings.solver.kind == "incremental" and algo not in ("lsmc", "lstd"):
        yield "solver.kind: `incremental` is for lsmc and lstd"
    if settings.start_from is not None and settings.initial_weights is not None:
        yield "initial_weights, start_from: give one of the two"
    if settings.network in ("compact", "pooled", "nature", "impala"):
        yield f"network: {algo} takes `mlp`, or module:Class"


def _needs(entry: Entry, job: Job, basis: Basis) -> Iterator[tuple[str, int]]:
    """The large things that the run will hold, and their bytes."""
    settings, linear = job.settings, job.settings.model == "linear"
    weights = basis.size * (head_count(job) if linear and not basis.joint else 1)
    yield f"features: {weights:,} weights, with their traces and copies,", 16 * 8 * weights
    if settings.solver.kind == "incremental" or (basis.dense and linear and not entry.rule):
        yield f"features: a matrix of {weights:,} × {weights:,}, with room to solve it,", 4 * 8 * weights**2
    at_once = settings.envs_per_actor * settings.chunk_length
    if "replay.capacity" in entry.keys:
        kept = settings.replay.capacity
        yield f"replay.capacity: {kept:,} steps", kept * (2 * job.layout.width + 9 * job.actions.count + 90)
        at_once = min(kept, settings.steps) if "round_steps" in entry.keys else 8192
    if basis.dense or not linear:
        yield f"features: {weights:,} dense features for {at_once:,} steps at once", 2 * 8 * weights * at_once
