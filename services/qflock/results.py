"""What can be done with a run directory once it exists."""

import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from qflock.arrays import Weights
from qflock.errors import BadInput
from qflock.experience.chunk import Rows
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

    `live` gives back the features, network, loss or policy, if the run was given one as a live object.
    """
    return Policy(*_changed(directory, live, ()))


def _changed(directory: str | os.PathLike[str], given: dict[str, Any], free: Collection[str]) -> tuple[Job, Weights]:
    job, weights = RunDirectory(directory).policy()
    changed = Job.from_dict(stored := job.to_dict(), merge(live_objects(job.settings), given))
    refuse_changes(stored["settings"], changed.settings, free)
    return changed, weights


def episodes(directory: str | os.PathLike[str]) -> Iterator[Episode]:
    """The whole episodes in a run's retained experience, up to its last checkpoint."""
    job, retained = experience(directory)
    return (to_episode(rows, job.layout, job.actions, job.settings.frame_stack) for rows in retained)


def experience(directory: str | os.PathLike[str]) -> tuple[Job, Iterator[Rows]]:
    """The run's job, and the rows of each whole episode."""
    stored = RunDirectory(directory)
    _, task = stored.identity()
    checkpoint = stored.latest_checkpoint()
    job = Job.from_dict({"settings": checkpoint.settings, "task": task})
    return job, whole_episodes(stored.retained(checkpoint))


def evaluate(
    directory: str | os.PathLike[str],
    episodes: int | None = None,
    *,
    video: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> list[float]:
    """The raw returns of a run's saved policy, on seeds that the run has not used.

    `settings` may change `seed`, `eval.*` and the environment, as long as its spaces stay the same.
    `video` is a file for a film of the first episode.
    """
    from qflock.envs.describing import matching_spec
    from qflock.envs.lanes import SimulatorMaker, simulate_apart
    from qflock.evaluation import Evaluator

    job, weights = _changed(
        directory, settings | ({} if episodes is None else {"eval.episodes": episodes}), EVALUATION_KEYS
    )
    plan = job.settings.eval
    if episodes is not None and not plan.episodes:
        raise BadInput("episodes: should be at least 1")
    with ExitStack() as stack:
        maker: SimulatorMaker = simulate_apart
        if video is not None:
            from qflock.exporting.video import filming

            maker = stack.enter_context(filming(stack.enter_context(drafted("video", video))))
        evaluator = stack.enter_context(closing(Evaluator(matching_spec(job), job, plan.episodes or 20, maker)))
        return evaluator.returns(weights, stream(job.settings.seed, Use.LATER_SCORE), plan.epsilon)


@contextmanager
def drafted(key: str, place: str | os.PathLike[str], folder: bool = False) -> Iterator[Path]:
    """A path at which to write a file, or an empty folder to fill. It moves to `place` only if all goes well.

    It replaces a file, but never a folder that has anything in it.
    """
    path = Path(os.path.realpath(Path(place).expanduser()))
    with ExitStack() as stack:
        with _placing(key, path):
            if folder and path.exists() and (not path.is_dir() or any(path.iterdir())):
                raise BadInput(f"{key}: {path} is in use, and is never overwritten")
            if not folder and path.exists() and not path.is_file():
                raise BadInput(f"{key}: {path} is not a file")
            draft = Path(stack.enter_context(tempfile.TemporaryDirectory(".draft", ".", path.parent)), path.name)
            draft.mkdir() if folder else draft.touch()
        yield draft
        with _placing(key, path):
            draft.replace(path)


@contextmanager
def _placing(key: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"{key}: cannot write {path}: {error.strerror}") from error
