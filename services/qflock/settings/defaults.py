"""Fills in the settings that the user left out, and refuses those that cannot work together."""

import math
from collections.abc import Collection, Mapping
from typing import Any

from qflock import methods
from qflock.errors import BadInput
from qflock.experience.codec import MAX_CHUNK_BYTES, row_bytes
from qflock.job import Job, LogSize, Task
from qflock.settings.reading import flattened, merge
from qflock.settings.schema import FIELDS, METHOD_KEYS, Settings, validate

_USUAL_CHUNK_BYTES = 1 << 20
_ATARI = {"frame_stack": 4, "clip_rewards": True, "eval.episodes": 10}


def resolve(given: Mapping[str, Any], task: Task, inherited: Mapping[str, Any] = {}) -> Job:
    """The job for these settings. Each layer of defaults is worked out from the ones before it.

    `inherited` values count as given, except where the method has no use for them.
    """
    algorithm = methods.find(validate(given).algo)
    defaults: dict[str, Any] = merge(_ATARI if task.atari else {}, algorithm.fixed)
    if "envs_per_actor" in given:  # The environment may be costly, or allow only so many copies.
        defaults = merge(defaults, {"eval.envs": given["envs_per_actor"]})
    for layer in (*algorithm.defaults, _chunks, _budget, _logged):
        defaults = merge(defaults, layer(Job(validate(merge(defaults, inherited, given)), task)))
    unused = _unused(Job(validate(merge(defaults, inherited, given)), task))
    job = Job(validate(merge(defaults, inherited, unused, given)), task)
    check(job, () if is_stored_config(given) else flattened(given))
    return job


def is_stored_config(given: Mapping[str, Any]) -> bool:
    """It names the settings of all methods at once. Anywhere else, naming one means that it should matter."""
    return flattened(given).keys() >= {"hidden_sizes", "solver.kind", "averager.trees", "target_network.enabled"}


def _unused(job: Job) -> dict[str, Any]:
    """The settings that the job's method does not read, with the one value that each may have."""
    algorithm = methods.find(job.settings.algo)
    used = {*algorithm.uses(job)}
    if job.task.log:  # Nobody acts. A prediction may still be told how the log's actions were chosen.
        used -= {"exploration"} if algorithm.predicts else {"exploration", "behaviour"}
    unused = [key for key in METHOD_KEYS if key not in used and key.partition(".")[0] not in used]
    return {key: algorithm.fixed.get(key, FIELDS[key].default) for key in unused}


def _chunks(job: Job) -> dict[str, Any]:
    step_bytes = job.settings.envs_per_actor * job.layout.width
    return {"chunk_length": max(1, min(job.settings.chunk_length, _USUAL_CHUNK_BYTES // step_bytes))}


def _budget(job: Job) -> dict[str, Any]:
    settings = job.settings
    racing = settings.until_return is not None
    checks = settings.steps // (40 if racing else 5)
    return {
        "window_steps": usual_window(settings),
        "log_every_steps": min(10_000, math.ceil(settings.steps / 100)),
        "eval.trial_episodes": int(racing and job.task.atari),
        "eval.every_steps": None if job.predicts else min(max(checks, 10_000 if job.task.atari else 1000), 250_000),
    }


def _logged(job: Job) -> dict[str, Any]:
    if not job.task.log:
        return {}
    scoring = {"eval.episodes": 0} if job.settings.env is None else {}
    return {"actors": 0, "broadcast_period_updates": None, "checkpoint.retain_steps": 0, **scoring}


def _hint(key: str, settings: Settings) -> str:
    """The other setting that makes this one idle, if there is one."""
    group = key.partition(".")[0]
    if settings.data is not None and group in ("exploration", "behaviour"):
        return " when it learns from data"
    deciders = {
        "features": "features.kind",
        "hidden_sizes": "model",
        "solver.ridge": "solver.kind",
        "exploration": "behaviour" if settings.behaviour is not None else None,
    }
    if settings.algo == "dqn":
        deciders = {"hidden_sizes": "network", "layer_norm": "network", "stream_size": "dueling"}
        deciders |= {name: f"{name}.enabled" for name in ("prioritised", "munchausen")}
    decider = deciders.get(key) or deciders.get(group)
    return f" when {decider} is {settings[decider]!r}" if decider else ""


def usual_window(settings: Settings) -> int:
    """Two chunks an actor: one to collect while the learner trains on the other.

    An on-policy method suffers from stale weights, so its actors share two chunks between them.
    """
    actors = 1 if methods.find(settings.algo).on_policy else max(1, settings.actors)
    return 2 * actors * settings.envs_per_actor * settings.chunk_length


def _check_log(job: Job, log: LogSize) -> None:
    settings = job.settings
    if methods.find(settings.algo).on_policy:
        raise BadInput(
            f"data: {settings.algo} is on-policy, so it must choose its own actions. "
            "From logged data, use dqn, lspi, fitted-q, q-learning or greedy-gq"
        )
    if job.predicts and settings.behaviour is None and not log.has_probabilities:
        raise BadInput(f"data: {settings.algo} must know each action's chance; give `probabilities`, or set behaviour")
    for key in ("actors", "redis", "ray_address", "info_keys"):
        if settings[key]:
            raise BadInput(f"{key}: a run on logged data collects nothing, so it has no use for this")
    if settings.env is None and (settings.eval.episodes or settings.until_return is not None):
        raise BadInput("eval.episodes, until_return: an evaluation needs an environment; set env")


def check(job: Job, chosen: Collection[str] = ()) -> None:
    settings = job.settings
    if job.task.log:
        _check_log(job, job.task.log)
    if settings.info_keys and job.task.atari:
        raise BadInput("info_keys: the batched Atari emulator has no info; set atari.native=false")
    for key, value in _unused(job).items():
        if settings[key] != value or (key in chosen and key not in methods.find(settings.algo).fixed):
            raise BadInput(f"{key}: {settings.algo} does not use this setting{_hint(key, settings)}")
    if settings.preset and settings.algo != "dqn":
        raise BadInput(f"preset: {settings.preset} is an agent of dqn, not of {settings.algo}")
    methods.find(settings.algo).check(job)
    lanes = settings.envs_per_actor
    if settings.window_steps < lanes:
        raise BadInput(
            f"window_steps: {settings.window_steps} would deadlock, since an actor needs credit for "
            f"one step of each of its {lanes} environments (envs_per_actor)"
        )
    most_rows = lanes * (2 * settings.chunk_length + 1)  # Every step may also start an episode.
    if (size := most_rows * row_bytes(job.layout.width, job.actions.count)) > MAX_CHUNK_BYTES:
        raise BadInput(
            f"chunk_length: {settings.chunk_length} steps of {lanes} environments (envs_per_actor) "
            f"can take {size:,} bytes, and a chunk may have {MAX_CHUNK_BYTES:,}"
        )
    if settings.until_return is not None and not settings.eval.episodes:
        raise BadInput("eval.episodes: until_return needs at least one episode")
    if settings.ray_address and not settings.actors:
        raise BadInput("ray_address: a lock-step run (actors=0) does not use Ray; use one or more actors")
    if settings.redis and not settings.actors:
        raise BadInput("redis: a lock-step run (actors=0) has no replay service; use one or more actors")
