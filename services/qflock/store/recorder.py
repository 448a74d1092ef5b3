"""Writes a run directory. Only one recorder at a time can hold it."""

import io
import itertools
import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
from ruamel.yaml import YAML

from qflock.arrays import Weights
from qflock.errors import BadInput
from qflock.experience.chunk import Position
from qflock.job import Job
from qflock.methods import Method
from qflock.settings.live import storable
from qflock.store import files, given, segments
from qflock.store.checkpoint import Checkpoint, Ledger
from qflock.store.directory import RunDirectory

KEPT_CHECKPOINTS = 2
_LOCK = ".lock"


def refuse_if_used(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(item.name != _LOCK for item in path.iterdir())):
        raise BadInput(f"out: {path} is in use, and is never overwritten. Choose another, or resume it")


def new_folder(job: Job) -> Path:
    """Make a folder under runs/ that is named after the job."""
    env = job.settings.env
    name = re.sub(r"[^\w.-]+", "-", env if isinstance(env, str) else getattr(env, "__name__", "env"))
    stem = f"{name[:80].strip('-.')}-{job.settings.algo}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        with suppress(FileExistsError):
            (path := Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")).mkdir()
            break
    return path


@contextmanager
def locked(directory: RunDirectory) -> Iterator[None]:
    lock = filelock.FileLock(directory.path / _LOCK, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise BadInput(f"{directory.path} is being trained by another process") from None
    except OSError as error:
        raise BadInput(f"cannot write to {directory.path}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def initialised(directory: RunDirectory, job: Job) -> Iterator[None]:
    """Lay out an empty folder as a run. If it never gets a checkpoint, empty it again for the next try."""
    refuse_if_used(directory.path)
    try:
        directory.checkpoint_folder.mkdir()
        directory.experience_folder.mkdir()
        identity = {"format_version": files.FORMAT_VERSION, "id": uuid.uuid4().hex, "task": job.to_dict()["task"]}
        files.write_json(directory.identity_file, identity)
        given.keep_copies(directory.path, job)
        yield
    finally:
        if not any(directory.checkpoint_folder.glob("*.safetensors")):
            for path in directory.parts():
                shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


class Recorder:
    def __init__(self, directory: RunDirectory, job: Job, start: Checkpoint | None) -> None:
        """Take the directory back to `start`, dropping whatever was written after it."""
        self._directory = directory
        self._job = job
        self._kept = {
            path: (checkpoint.ledger.cursor, checkpoint.segments) for path, checkpoint in directory.checkpoints()
        }
        self.experience = segments.SegmentWriter(
            directory.experience_folder, start.segments if start else [], start.ledger.steps if start else 0
        )
        directory.summary_file.unlink(missing_ok=True)
        with directory.metrics_file.open("ab") as file:
            file.truncate(min(file.tell(), start.metrics_bytes if start else 0))
        yaml, text = YAML(), io.BytesIO()
        yaml.dump(json.loads(json.dumps(storable(job.settings))), text)  # Unshared, so it has no anchors.
        files.write_atomically(directory.config_file, text.getvalue())

    def add_metrics(self, row: dict[str, Any]) -> None:
        with self._directory.metrics_file.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def save_checkpoint(self, ledger: Ledger, method: Method) -> Position:
        """Gives the cursor of the oldest kept checkpoint. The log is needed only after that."""
        directory, settings = self._directory, self._job.settings
        retained = self.experience.seal(settings.checkpoint.retain_steps, method.memory_rows)
        with directory.metrics_file.open("ab") as file:
            os.fsync(file.fileno())
            metrics_bytes = file.tell()
        path = directory.checkpoint_folder / f"{ledger.steps:012d}.safetensors"
        Checkpoint(storable(settings), ledger, method.state(), retained, metrics_bytes).write(path)

        self._kept[path] = (ledger.cursor, retained)
        self._kept = dict(sorted(self._kept.items())[-KEPT_CHECKPOINTS:])
        for stale in set(directory.checkpoint_folder.glob("*.safetensors")) - set(self._kept):
            stale.unlink()
        cursors, needed = zip(*self._kept.values(), strict=True)
        segments.remove_all_but(directory.experience_folder, itertools.chain(*needed))
        oldest: Position = min(cursors)
        return oldest

    def save_policy(self, steps: int, weights: Weights) -> None:
        given.write_policy(self._directory.policy_file, self._job, weights, steps)

    def save_summary(self, summary: dict[str, Any]) -> None:
        files.write_json(self._directory.summary_file, summary)
