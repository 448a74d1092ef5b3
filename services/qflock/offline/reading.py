"""From the setting `data` to a log, and what it says of the task."""

import copy
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from qflock.errors import BadInput
from qflock.experience import codec
from qflock.experience.chunk import Chunk
from qflock.experience.episodes import Episode, to_episode, whole_episodes
from qflock.experience.log import Log, renumbered
from qflock.experience.spaces import MOST_BOUNDS, Actions, Layout
from qflock.job import LogSize, Task
from qflock.offline.episodes import checked, to_chunks
from qflock.offline.inferring import infer_task
from qflock.settings.live import require_objects
from qflock.settings.schema import Settings
from qflock.store.directory import RunDirectory


def read_log(settings: Settings, known: Task | None) -> tuple[Log, Task]:
    """`known` is the task, if an environment or an earlier run has told it."""
    require_objects(settings, "data")
    data = settings.data
    if isinstance(data, Log | str):
        task, chunks = _of_run(data if isinstance(data, str) else str(data.home), known)
    elif isinstance(data, Iterable) and not isinstance(data, Mapping | bytes):
        task, chunks = _of_episodes(checked(data), known, settings.frame_stack)
    else:
        raise BadInput(
            f"data: expected a run directory, or episodes in a list or an iterator (got {type(data).__name__})"
        )
    survey = _Survey(task)
    encoded = [codec.encode(survey.add(chunk)) for chunk in renumbered(chunks)]
    return Log(partial(map, codec.decode, encoded)), survey.task()


def _of_run(path: str, known: Task | None) -> tuple[Task, Iterator[Chunk]]:
    if Path(path).is_file():
        raise BadInput(f"data: {path} is a file, not a run directory. Read it into episodes; docs/offline.md shows how")
    try:
        run = RunDirectory(path)
        task, chunks = run.identity()[1], run.retained(run.latest_checkpoint())
    except BadInput as error:
        raise BadInput(f"data: {error}") from error
    if not known or known.fits(task):
        return known or task.model_copy(update={"solvable": False}), chunks
    if not (known.inferred or task.inferred):
        raise BadInput(f"data: {path} has another observation or action space than this run")
    layout, actions = Layout(task.observation), Actions(task.action)  # A guess at the spaces may be a little off.
    return _of_episodes((to_episode(rows, layout, actions, 1) for rows in whole_episodes(chunks)), known, 1)


def _of_episodes(episodes: Iterator[Episode], task: Task | None, frame_stack: int) -> tuple[Task, Iterator[Chunk]]:
    if not task:
        if not (every := list(map(copy.deepcopy, episodes))):  # A generator may overwrite what it gave.
            raise BadInput("data: it holds no steps")
        task, episodes = infer_task(every), iter(every)
    return task, to_chunks(episodes, Layout(task.observation), Actions(task.action), task.atari or frame_stack > 1)


class _Survey:
    """Counts a log, and finds bounds for the numbers that have none."""

    def __init__(self, task: Task) -> None:
        self._task, self._layout = task, Layout(task.observation)
        self._steps = self._rows = self._lanes = 0
        self._has_probabilities = True
        self._small = self._layout.count <= MOST_BOUNDS
        self._low, self._high = np.array(np.inf), np.array(-np.inf)
        self._example, self._hash = task.example, hashlib.sha256()

    def add(self, chunk: Chunk) -> Chunk:
        observations, events, _ = chunk.rows
        self._steps, self._rows = self._steps + chunk.steps, self._rows + len(events)
        self._hash.update(events.tobytes() + observations[0].tobytes())
        self._lanes = max(self._lanes, len(chunk.lane_rows))
        self._has_probabilities &= bool(((events["probability"] > 0) | events["first"]).all())
        if self._small:
            numbers = self._layout.numbers(observations)
            self._low, self._high = np.minimum(self._low, numbers.min(0)), np.maximum(self._high, numbers.max(0))
            self._example = self._example or tuple(numbers[0].tolist())
        return chunk

    def task(self) -> Task:
        if not self._steps:
            raise BadInput("data: it holds no steps")
        size = LogSize(
            steps=self._steps,
            rows=self._rows,
            lanes=self._lanes,
            has_probabilities=self._has_probabilities,
            digest=self._hash.hexdigest()[:12],
        )
        seen = zip(self._low.tolist(), self._high.tolist(), strict=True) if self._small else ()
        pairs = itertools.zip_longest(self._task.bounds, seen, fillvalue=(None, None))
        bounds = tuple(found if None in stated else stated for stated, found in pairs)
        return self._task.model_copy(update={"log": size, "bounds": bounds, "example": self._example})
