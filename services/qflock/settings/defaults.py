"""Fills in the settings that the user left out, and refuses those that cannot work together."""

import math
from collections.abc import Mapping
from typing import Any

from qflock import methods
from qflock.errors import BadInput
from qflock.experience.chunk import EVENT
from qflock.experience.codec import MAX_CHUNK_BYTES
from qflock.job import Job, Task
from qflock.settings.reading import merge
from qflock.settings.schema import Settings, validate

_USUAL_CHUNK_BYTES = 1 << 20
_ATARI = {"frame_stack": 4, "clip_rewards": True, "eval.episodes": 10}


def resolve(given: Mapping[str, Any], task: Task) -> Job:
    """The job for these settings. Each layer of defaults is worked out from the ones before it."""
    algorithm = methods.find(validate(given).algo)
    defaults: dict[str, Any] = _ATARI if task.atari else {}
    for layer in (*algorithm.defaults, _chunks, _budget):
        defaults = merge(defaults, layer(Job(validate(merge(defaults, given)), task)))
    job = Job(validate(merge(defaults, given)), task)
    check(job)
    return job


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
        "eval.every_steps": min(max(checks, 10_000 if job.task.atari else 1000), 250_000),
        "eval.max_episode_steps": job.task.time_limit or settings.eval.max_episode_steps,
    }


def usual_window(settings: Settings) -> int:
    """Two chunks an actor: one to collect while the learner trains on the other."""
    return 2 * max(1, settings.actors) * settings.envs_per_actor * settings.chunk_length


def check(job: Job) -> None:
    settings = job.settings
    lanes = settings.envs_per_actor
    if settings.window_steps < lanes:
        raise BadInput(
            f"window_steps: {settings.window_steps} would deadlock, since an actor needs credit for "
            f"one step of each of its {lanes} environments (envs_per_actor)"
        )
    most_rows = lanes * (2 * settings.chunk_length + 1)  # Every step may also start an episode.
    if (size := most_rows * (job.layout.width + EVENT.itemsize + job.actions.count)) > MAX_CHUNK_BYTES:
        raise BadInput(
            f"chunk_length: {settings.chunk_length} steps of {lanes} environments (envs_per_actor) "
            f"can take {size:,} bytes, and a chunk may have {MAX_CHUNK_BYTES:,}"
        )
    if settings.until_return is not None and not settings.eval.episodes:
        raise BadInput("eval.episodes: until_return needs at least one episode")
    if settings.redis and not settings.actors:
        raise BadInput("redis: a lock-step run (actors=0) has no replay service; use one or more actors")
    methods.find(settings.algo).check(job)
