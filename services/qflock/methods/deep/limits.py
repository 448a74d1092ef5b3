"""Refuses, before a run starts, what DQN cannot do or this machine cannot hold."""

from itertools import pairwise

from qflock.errors import BadInput
from qflock.job import Job
from qflock.machine import memory_bytes
from qflock.methods.fixed_policy import acting_policy

MAX_INPUTS = 1 << 18  # to the first dense layer, from vectors and one-hot categories


def check_replay(job: Job) -> None:
    settings = job.settings
    acting_policy(job)
    capacity = settings.replay.capacity
    if settings.warmup_steps > capacity:
        raise BadInput(f"warmup_steps: {settings.warmup_steps:,} is above replay.capacity, {capacity:,}")
    lanes = max(1, settings.actors) * settings.envs_per_actor
    least = 2 * lanes * (settings.frame_stack + 1)
    if not settings.replay.enabled:
        least += 2 * (settings.batch_size + settings.envs_per_actor * settings.chunk_length)
        if settings.samples_per_step != 1:
            raise BadInput("samples_per_step: without replay each step is trained on once, so it must be 1")
        if settings.prioritised.enabled:
            raise BadInput("prioritised: it needs replay.enabled")
    if capacity < least:
        raise BadInput(
            f"replay.capacity: {capacity:,} cannot hold the newest steps of {lanes} environments; "
            f"use at least {least:,}"
        )
    needed, memory = capacity * (job.layout.width + 24 + 32 * settings.prioritised.enabled), memory_bytes()
    if needed > memory:
        raise BadInput(
            f"replay.capacity: {capacity:,} observations take {needed / 1e9:,.1f} GB, "
            f"and this machine has {memory / 1e9:,.1f} GB"
        )


def check_model(job: Job) -> None:
    settings, memory = job.settings, memory_bytes()
    inputs = sum(sum(leaf.space.sizes) or leaf.size for leaf in job.layout.leaves if not leaf.axes)
    if inputs > MAX_INPUTS:
        raise BadInput(f"env: its observation makes {inputs:,} network inputs, and the limit is {MAX_INPUTS:,}")
    streams = [2 * settings.stream_size] if settings.stream_size else []
    weights = sum(a * b for a, b in pairwise([inputs, *settings.hidden_sizes, *streams, job.actions.count]))
    if 32 * weights > memory:  # With gradients, moments, the target and copies.
        raise BadInput(f"hidden_sizes: {weights:,} weights do not fit in this machine's {memory / 1e9:,.1f} GB")
    if len({leaf.key for leaf in job.layout.leaves}) < len(job.layout.leaves):
        raise BadInput("env: two parts of its observation have the same name, once their keys are joined by dots")
