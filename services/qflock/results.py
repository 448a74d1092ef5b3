"""What can be done with a run directory once it exists."""

import os
from collections.abc import Collection, Iterator
from contextlib import closing
from functools import cached_property
from typing import Any

from qflock.arrays import Weights
from qflock.errors import BadInput
from qflock.experience.episodes import Episode, to_episode, whole_episodes
from qflock.job import Job
from qflock.policy import Policy
from qflock.seeds import Use, stream
from qflock.settings.changing import EVALUATION_KEYS, refuse_changes
from qflock.settings.live import live_objects
from qflock.settings.reading import merge
from qflock.store.directory import RunDirectory


class Run:
    """A run that has stopped. It can stand wherever its directory can."""

    def __init__(self, directory: str | os.PathLike[str], job: Job) -> None:
        stored = RunDirectory(directory)
        self.directory = stored.path
        self.summary: dict[str, Any] = stored.summary() or {}
        self.metrics: list[dict[str, Any]] = stored.metrics()
        self._policy = (job, stored.policy()[1])  # This job still has its live objects.

    @cached_property
    def policy(self) -> Policy:
        return Policy(*self._policy)

    def __fspath__(self) -> str:
        return str(self.directory)

    def __repr__(self) -> str:
        figures = ", ".join(f"{key}={self.summary.get(key)}" for key in ("steps", "eval_return"))
        return f"Run({str(self.directory)!r}, {figures})"


def load(directory: str | os.PathLike[str], **live: Any) -> Policy:
    """A run's saved policy. It needs no Ray, Redis, environment or GPU.

    `live` gives back the features, network or policy, if the run was given one as a live object.
    """
    return Policy(*_changed(directory, live, ()))


def _changed(directory: str | os.PathLike[str], given: dict[str, Any], free: Collection[str]) -> tuple[Job, Weights]:
    job, weights = RunDirectory(directory).policy()
    changed = Job.from_dict(stored := job.to_dict(), merge(live_objects(job.settings), given))
    refuse_changes(stored["settings"], changed.settings, free)
    return changed, weights


def episodes(directory: str | os.PathLike[str]) -> Iterator[Episode]:
    """The whole episodes in a run's retained experience, up to its last checkpoint."""
    stored = RunDirectory(directory)
    _, task = stored.identity()
    checkpoint = stored.latest_checkpoint()
    job = Job.from_dict({"settings": checkpoint.settings, "task": task})
    return (
        to_episode(rows, job.layout, job.actions, job.settings.frame_stack)
        for rows in whole_episodes(stored.chunks(checkpoint.segments))
    )


def evaluate(directory: str | os.PathLike[str], episodes: int | None = None, **settings: Any) -> list[float]:
    """The raw returns of a run's saved policy, on seeds that the run has not used.

    `settings` may change `seed`, `eval.*` and the environment, as long as its spaces stay the same.
    """
    from qflock.envs.describing import matching_spec
    from qflock.evaluation import Evaluator

    job, weights = _changed(
        directory, settings | ({} if episodes is None else {"eval.episodes": episodes}), EVALUATION_KEYS
    )
    plan = job.settings.eval
    if episodes is not None and not plan.episodes:
        raise BadInput("episodes: should be at least 1")
    with closing(Evaluator(matching_spec(job), job, plan.episodes or 20)) as evaluator:
        return evaluator.returns(weights, stream(job.settings.seed, Use.LATER_SCORE), plan.epsilon)
