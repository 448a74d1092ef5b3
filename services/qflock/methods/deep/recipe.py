"""DQN's defaults, presets and limits. Torch is imported late, so that Ray can start meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

from qflock.errors import BadInput
from qflock.job import Job
from qflock.machine import memory_bytes
from qflock.methods import Algorithm, Method, QFunction
from qflock.methods.fixed_policy import acting_policy

MAX_INPUTS = 1 << 18  # to the first dense layer, from vectors and one-hot categories

# (channels, kernel, stride) for each layer.
CONVOLUTIONS = {
    "mlp": (),
    "compact": ((16, 4, 4), (32, 3, 2), (32, 4, 2)),
    "nature": ((32, 8, 4), (64, 4, 2), (64, 3, 1)),
}

_IMAGES = {
    "steps": 500_000,
    "network": "compact",
    "hidden_sizes": [256],
    "n_step": 5,
    "batch_size": 64,
    "samples_per_step": 8,
    "learning_rate": 1e-3,
    "loss": "huber",
    "optimizer": {"final_rate_share": 0.2, "max_gradient_norm": None},
    "warmup_steps": 5000,
    "target_network.period_updates": 250,
    "exploration.end": 0.01,
    "chunk_length": 8,
    "broadcast_period_updates": 16,
}

_AMPLE = {
    "network": "nature",
    "hidden_sizes": [512],
    "learning_rate": 5e-4,
    "replay.capacity": 300_000,
    "broadcast_period_updates": 32,
}

# Mnih et al. 2015, with the target period of the authors' code: 10,000 steps.
_NATURE = {
    "steps": 10_000_000,
    "network": "nature",
    "hidden_sizes": [512],
    "layer_norm": False,
    "normalize_observations": False,
    "n_step": 1,
    "double": False,
    "dueling": False,
    "loss": "huber",
    "clip_rewards": True,
    "batch_size": 32,
    "samples_per_step": 8,
    "learning_rate": 2.5e-4,
    "optimizer": {"kind": "rmsprop", "epsilon": 0.01, "final_rate_share": 1.0, "max_gradient_norm": None},
    "warmup_steps": 50_000,
    "replay.capacity": 1_000_000,
    "target_network.period_updates": 2500,
    "exploration": {"start": 1.0, "end": 0.1, "decay_steps": 1_000_000},
    "eval.epsilon": 0.05,
    "broadcast_period_updates": 64,
}


def has_images(job: Job) -> bool:
    return any(leaf.axes for leaf in job.layout.leaves)


def _by_observation(job: Job) -> dict[str, Any]:
    return _IMAGES if has_images(job) else {}


def _by_means(job: Job) -> dict[str, Any]:
    """The compact network is quick to learn, but soon levels off. A GPU or a long run can afford more."""
    if not has_images(job) or job.settings.preset:
        return {}
    from qflock.methods.deep.hardware import choose_device

    return _AMPLE if job.settings.steps >= 2_000_000 or choose_device(job).type == "cuda" else {}


def _by_preset(job: Job) -> dict[str, Any]:
    return _NATURE if job.settings.preset == "nature" else {}


def _without_replay(job: Job) -> dict[str, Any]:
    return {} if job.settings.replay.enabled else {"samples_per_step": 1, "warmup_steps": 1000}


def _by_budget(job: Job) -> dict[str, Any]:
    """A preset's values stand, whatever the budget."""
    settings = job.settings
    if settings.preset:
        return {}
    capacity = max(settings.replay.capacity, min(settings.steps // 5, 1_000_000))
    capacity = min(capacity, memory_bytes() // (2 * job.layout.width))
    updates = int(settings.steps * settings.samples_per_step / settings.batch_size)
    return {
        "replay.capacity": capacity,
        "exploration.decay_steps": settings.steps // 10,
        "optimizer.decay_steps": settings.steps,
        # A value travels n steps back with each copy, so even a short run needs many.
        "target_network.period_updates": max(1, min(settings.target_network.period_updates, updates // 100)),
    }


def _fit_warmup(job: Job) -> dict[str, Any]:
    settings = job.settings
    if settings.preset:
        return {}
    return {"warmup_steps": min(settings.warmup_steps, settings.steps // 10, settings.replay.capacity)}


def check(job: Job) -> None:
    settings = job.settings
    if settings.network not in tuple(CONVOLUTIONS):
        raise BadInput(f"network: dqn takes {', '.join(CONVOLUTIONS)} (got {settings.network!r})")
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
    if capacity < least:
        raise BadInput(
            f"replay.capacity: {capacity:,} cannot hold the newest steps of {lanes} environments; "
            f"use at least {least:,}"
        )
    needed, memory = capacity * (job.layout.width + 24), memory_bytes()
    if needed > memory:
        raise BadInput(
            f"replay.capacity: {capacity:,} observations take {needed / 1e9:,.1f} GB, "
            f"and this machine has {memory / 1e9:,.1f} GB"
        )
    inputs = sum(sum(leaf.space.sizes) or leaf.size for leaf in job.layout.leaves if not leaf.axes)
    weights = sum(a * b for a, b in pairwise([inputs, *settings.hidden_sizes, job.actions.count]))
    if inputs <= MAX_INPUTS and 32 * weights > memory:  # With gradients, moments, the target and copies.
        raise BadInput(f"hidden_sizes: {weights:,} weights do not fit in this machine's {memory / 1e9:,.1f} GB")
    if inputs > MAX_INPUTS:
        raise BadInput(f"env: its observation makes {inputs:,} network inputs, and the limit is {MAX_INPUTS:,}")


@contextmanager
def _method(job: Job) -> Iterator[Method]:
    from qflock.methods.deep import dqn, hardware

    device = hardware.choose_device(job)
    with hardware.threads(hardware.choose_threads(job, device)):
        yield dqn.DQN(job, device)


def _q_function(job: Job) -> QFunction:
    from qflock.methods.deep.network import FrozenQ

    return FrozenQ(job)


_KEYS = (
    *(
        "n_step",
        "double",
        "dueling",
        "loss",
        "network",
        "hidden_sizes",
        "layer_norm",
        "normalize_observations",
    ),
    *(
        "learning_rate",
        "batch_size",
        "samples_per_step",
        "warmup_steps",
        "replay",
        "target_network",
        "exploration",
    ),
    *(
        f"optimizer.{key}"
        for key in ("kind", "schedule", "epsilon", "final_rate_share", "decay_steps", "max_gradient_norm")
    ),
    "behaviour",
)
_LAYERS = (_by_observation, _by_means, _by_preset, _without_replay, _by_budget, _fit_warmup)
ALGORITHMS = {"dqn": Algorithm(_LAYERS, lambda job: _KEYS, check, _method, _q_function)}
