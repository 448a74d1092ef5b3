"""`sweep`: trains a grid of settings and seeds into one folder, and only what that folder lacks."""

import logging
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from qflock.display import showing
from qflock.errors import RunFailed
from qflock.experiments.planning import Request, placed, plan, whole
from qflock.experiments.stored import SWEEP_FILE, is_finished, steps_done, swept_keys
from qflock.experiments.trial import Trial
from qflock.interrupts import Interrupts
from qflock.launch.child import Child
from qflock.launch.local_ray import make_scratch
from qflock.machine import cores
from qflock.store import claiming, files
from qflock.store.directory import RunDirectory

_CLUSTER_WORKERS = 1000  # A cluster queues those that it has no CPU for, and an autoscaler sees the need.
logger = logging.getLogger(__name__)


class Sweep(NamedTuple):
    """It can stand wherever its folder can."""

    folder: Path
    runs: list[Path]
    trained: list[Path]  # those that were not finished before

    def __fspath__(self) -> str:
        return str(self.folder)


def sweep(
    target: Any = None,
    /,
    *,
    out: str | os.PathLike[str],
    grid: Mapping[str, Any] | None = None,
    seeds: int | None = None,
    workers: int | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Sweep:
    """Train every combination of a grid's values, as Ray tasks. If some fail, `RunFailed` names them at the end.

    Args:
        target: As for `train`. A YAML file may also hold `grid` and `seeds`.
        out: A folder that is new, empty, or a sweep's. Its finished runs are kept, and the others resumed.
        grid: The values of each setting that varies, as in `{"gamma": [0.9, 0.99]}`.
        seeds: Runs of each cell, with seeds counted up from `seed`. By default 1.
        workers: Runs side by side; by default one a core.
        quiet: Show no progress.
        settings: For every run. `ray_address` places the tasks on that cluster.
    """
    request, directory = Request.read(target, grid, seeds, settings), RunDirectory(out)
    usual = _CLUSTER_WORKERS if request.ray_address else cores()
    workers, folder = whole("workers", usual if workers is None else workers, 1), directory.path
    if not (folder / SWEEP_FILE).is_file():
        claiming.refuse_if_used(directory, "Choose another")
    planned = plan(request, folder)
    with Interrupts().caught(), claiming.locked(directory):
        trials = placed(planned, folder)
        keys = list(dict.fromkeys([*swept_keys(folder), *request.axes]))
        files.write_json(folder / SWEEP_FILE, {"format_version": files.FORMAT_VERSION, "keys": keys})
        if due := [trial for trial in trials if not is_finished(trial.run)]:
            title = f"Training {len(due)} of {len(trials)} runs, in {folder}"
            with _started(due, folder, request.ray_address, workers) as tasks:
                failures = _follow(tasks, due, title, quiet)
            if failures:
                raise RunFailed(_complaint(failures, len(trials)))
    return Sweep(folder, [trial.run.path for trial in trials], [trial.run.path for trial in due])


@contextmanager
def _started(trials: list[Trial], folder: Path, address: str | None, workers: int) -> Iterator[Child]:
    """The beacon's name is new each time, so a node's own copy of the folder does not pass for the folder."""
    for stale in folder.glob(".beacon-*"):
        stale.unlink()
    parcels = list(map(cloudpickle.dumps, trials))
    (beacon := folder / f".beacon-{uuid.uuid4().hex}").touch()
    try:
        arguments = (scratch := make_scratch(), address, workers, beacon, parcels)
        with closing(Child("Ray", "qflock.experiments.ray_tasks:RayTasks", *arguments, scratch=scratch)) as child:
            yield child
    finally:
        beacon.unlink(missing_ok=True)


def _follow(tasks: Child, trials: list[Trial], title: str, quiet: bool) -> dict[Path, str]:
    """Until all have ended. Gives the errors."""
    failures, left = {}, len(trials)
    steps = [steps_done(trial.run) for trial in trials]
    with showing(title, sum(trial.settings["steps"] for trial in trials), sum(steps), quiet) as show:
        while left:
            ended, running = tasks.call("advance").result()
            for number in () if ended or quiet else running:
                steps[number] = max(steps[number], steps_done(trials[number].run))
            for number, error in ended.items():
                steps[number], left = trials[number].settings["steps"], left - 1
                if error is not None:
                    failures[trials[number].run.path] = error
                    logger.warning("%s failed: %s", trials[number].run.path, error)
            show({"steps": sum(steps)})
    return failures


def _complaint(failures: dict[Path, str], count: int) -> str:
    lines = [f"  {path}: {error.strip().rpartition(chr(10))[2]}" for path, error in sorted(failures.items())]
    return "\n".join([f"{len(failures)} of {count} runs failed; the same command tries them again:", *lines])
