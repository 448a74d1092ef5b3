"""DQN's defaults, and the settings that it reads. Torch is imported late, so that Ray can start meanwhile."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qflock.errors import BadInput
from qflock.job import Job
from qflock.machine import memory_bytes
from qflock.methods import Algorithm, Method, QFunction
from qflock.methods.deep import limits
from qflock.methods.deep.presets import by_paper, by_preset, follows_paper
from qflock.settings.live import PLACEHOLDER
from qflock.settings.schema import Settings

_HOME = "qflock.methods.deep"
BUILT_IN = {
    "network": {name: f"{_HOME}.bodies:{name.title()}" for name in ("mlp", "compact", "pooled", "nature", "impala")},
    "loss": {name: f"{_HOME}.losses:{name.title()}" for name in ("huber", "squared")}
    | {name: f"{_HOME}.distributional:{name.title()}" for name in ("c51", "quantile")},
}

_IMAGE_LAG = 320  # updates by which the target network trails
_IMAGES: dict[str, Any] = {
    "steps": 500_000,
    "network": "pooled",
    "hidden_sizes": [256],
    "batch_size": 64,
    "samples_per_step": 8,
    "learning_rate": 1e-3,
    "loss": "huber",
    "optimizer": {"final_rate_share": 0.2, "max_gradient_norm": None},
    "warmup_steps": 5000,
    "replay.capacity": 300_000,
    "exploration.end": 0.01,
    "chunk_length": 8,
    "broadcast_period_updates": 16,
}

_AMPLE = {
    "network": "nature",
    "hidden_sizes": [512],
    "n_step": 5,
    "learning_rate": 5e-4,
    "broadcast_period_updates": 32,
}


_QUICK = {
    "network": "compact",
    "gamma": 0.99,
    "n_step": 5,
    "replay.capacity": 100_000,
    "target_network.period_updates": 250,
}


def has_images(job: Job) -> bool:
    return any(leaf.axes for leaf in job.layout.leaves)


def is_built_in(settings: Settings) -> bool:
    """Whether the network and the loss both are."""
    return all(settings[key] in tuple(names) for key, names in BUILT_IN.items())


def _by_observation(job: Job) -> dict[str, Any]:
    return _IMAGES if has_images(job) else {}


def _is_ample(job: Job) -> bool:
    """A GPU or a long run can afford a network that keeps a map of the screen, and the steps that it needs."""
    from qflock.methods.deep.hardware import choose_device

    return job.settings.steps >= 2_000_000 or choose_device(job).type == "cuda"


def _by_means(job: Job) -> dict[str, Any]:
    if not has_images(job) or follows_paper(job):
        return {}
    return _QUICK if job.settings.preset == "quick" else _AMPLE if _is_ample(job) else {}


def _by_options(job: Job) -> dict[str, Any]:
    settings, values = job.settings, dict[str, Any]()
    if not settings.replay.enabled:
        values |= {"samples_per_step": 1, "warmup_steps": 1000}
    if settings.start_from is not None:
        values |= {"exploration.start": settings.exploration.end}
    if settings.noisy:
        values |= {"exploration.start": 0.0, "exploration.end": 0.0}
    return values


def _target(job: Job) -> dict[str, Any]:
    """A value travels n steps back each time that the target catches up, so even a short run needs many of those."""
    settings, chosen = job.settings, job.settings.target_network
    if "tau" in chosen.model_fields_set and chosen.tau < 1:
        return {"target_network.period_updates": 1}
    if follows_paper(job):
        return {}
    updates = int(settings.steps * settings.samples_per_step / settings.batch_size)
    is_plain = not has_images(job) or "period_updates" in chosen.model_fields_set
    lag = max(1, min(chosen.period_updates if is_plain else _IMAGE_LAG, updates // 100))
    if is_plain or chosen.model_fields_set & {"enabled", "tau"}:
        return {"target_network.period_updates": lag}
    period = min(lag, _IMAGES["broadcast_period_updates"])
    return {"target_network": {"period_updates": period, "tau": period / lag, "acts": True}}


def _by_log(job: Job) -> dict[str, Any]:
    """Replay takes in the whole log. Then training lasts as long as a usual run, or as the log if that is longer."""
    settings, log = job.settings, job.task.log
    if not (log and settings.replay.enabled):
        return {}
    least = 2 * max(log.lanes, settings.envs_per_actor) * (settings.frame_stack + 1)
    steps = log.steps + max(settings.steps, log.steps)
    return {"replay.capacity": max(log.rows, least), "warmup_steps": log.steps, "steps": steps}


def _by_budget(job: Job) -> dict[str, Any]:
    settings = job.settings
    values: dict[str, Any] = {"prioritised.correction_steps": settings.steps}
    if follows_paper(job):
        return values
    if not job.task.log:
        capacity = max(settings.replay.capacity, min(settings.steps // 5, 1_000_000))
        values["replay.capacity"] = min(capacity, memory_bytes() // (2 * job.layout.width))
    if has_images(job) and not _is_ample(job) and "gamma" not in settings.model_fields_set:
        values["early_gamma.steps"] = settings.steps // 2
    exploring = settings.steps * (6 if has_images(job) else 10) // 100
    settling = settings.steps * 3 // 5 if has_images(job) and settings.preset == "quick" else settings.steps
    return values | {"exploration.decay_steps": exploring, "optimizer.decay_steps": settling}


def _fit_warmup(job: Job) -> dict[str, Any]:
    settings = job.settings
    if follows_paper(job):
        return {}
    most = settings.steps // (2 if job.task.log else 10)
    return {"warmup_steps": min(settings.warmup_steps, most, settings.replay.capacity)}


def _uses(job: Job) -> set[str]:
    settings = job.settings
    keys = {"n_step", "double", "dueling", "noisy", "loss", "loss_kwargs", "network", "network_kwargs"}
    keys |= {"normalize_observations", "learning_rate", "batch_size", "samples_per_step", "warmup_steps"}
    keys |= {"replay", "target_network", "exploration", "behaviour", "start_from", "early_gamma"}
    keys |= {f"optimizer.{key}" for key in _OPTIMIZER_KEYS}
    keys |= {group if settings[group].enabled else f"{group}.enabled" for group in ("prioritised", "munchausen")}
    if settings.network in tuple(BUILT_IN["network"]):
        keys |= {"hidden_sizes", "layer_norm"}
    if settings.dueling:
        keys.add("stream_size")
    return keys


def _check(job: Job) -> None:
    for key, names in BUILT_IN.items():
        value = job.settings[key]
        named = isinstance(value, str) and (value in names or ":" in value or value == PLACEHOLDER)
        if not (named or callable(value)):
            raise BadInput(f"{key}: dqn takes {', '.join(names)} or module:Class (got {value!r})")
    limits.check_replay(job)
    limits.check_model(job)


@contextmanager
def _method(job: Job) -> Iterator[Method]:
    from qflock.methods.deep import dqn, hardware

    device = hardware.choose_device(job)
    hardware.keep_freed_pages()
    with hardware.threads(job, device) as helper:
        yield dqn.DQN(job, device, helper)


def _q_function(job: Job) -> QFunction:
    from qflock.methods.deep.network import FrozenQ

    return FrozenQ(job)


_OPTIMIZER_KEYS = ("kind", "schedule", "epsilon", "final_rate_share", "decay_steps", "max_gradient_norm")
_LAYERS = (_by_observation, _by_means, by_preset, by_paper, _by_options, _by_log, _by_budget, _target, _fit_warmup)
ALGORITHMS = {"dqn": Algorithm(_LAYERS, _uses, _check, _method, _q_function)}
