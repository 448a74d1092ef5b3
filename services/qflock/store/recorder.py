"""Writes a run directory, for the one process that holds its lock."""

import io
import itertools
import json
import os
from typing import Any

from ruamel.yaml import YAML

from qflock.arrays import Weights
from qflock.experience.chunk import Position
from qflock.job import Job
from qflock.methods import Method
from qflock.settings.live import storable
from qflock.store import files, given, segments
from qflock.store.checkpoint import Checkpoint, Ledger
from qflock.store.directory import RunDirectory

KEPT_CHECKPOINTS = 2


class Recorder:
    def __init__(self, directory: RunDirectory, job: Job, start: Checkpoint | None) -> None:
        """Take the directory back to `start`, dropping whatever was written after it."""
        self._directory = directory
        self._job = job
        self._epoch = 0
        self._kept = {
            path: (checkpoint.ledger.cursor, checkpoint.segments) for path, checkpoint in directory.checkpoints()
        }
        self.experience = segments.SegmentWriter(
            directory.experience_folder, start.segments if start else [], start.ledger.steps if start else 0
        )
        directory.summary_file.unlink(missing_ok=True)
        for folder in (directory.path, directory.checkpoint_folder):
            files.remove_drafts(folder)
        with files.writing(directory.path), directory.metrics_file.open("ab") as file:
            self._metrics_bytes = file.truncate(min(file.tell(), start.metrics_bytes if start else 0))
        yaml, text = YAML(), io.BytesIO()
        yaml.dump(json.loads(json.dumps(storable(job.settings))), text)  # Unshared, so it has no anchors.
        files.write_atomically(directory.config_file, text.getvalue())
        self._events = None
        if job.settings.tensorboard:
            from qflock.store.events import Events

            self._events = Events(
                directory.events_folder, directory.metrics(), start.ledger.wall_seconds if start else 0
            )

    def add_metrics(self, row: dict[str, Any]) -> None:
        line = json.dumps(row).encode() + b"\n"
        with files.writing(self._directory.path), self._directory.metrics_file.open("ab") as file:
            file.write(line)
        self._metrics_bytes += len(line)  # A full disk may leave part of a row, which no checkpoint must count.
        if self._events:
            self._events.add([row])

    def save_checkpoint(self, ledger: Ledger, method: Method) -> Position:
        """Gives the cursor of the oldest kept checkpoint. The log is needed only after that."""
        directory, settings = self._directory, self._job.settings
        retained = self.experience.seal(settings.checkpoint.retain_steps, method.memory_rows)
        with directory.metrics_file.open("ab") as file:
            os.fsync(file.fileno())
        if ledger.logged_epochs and ledger.epoch > self._epoch:
            epochs = {"epoch": ledger.epoch, "logged_epochs": ledger.logged_epochs}
            files.write_json(directory.epochs_file, {"format_version": files.FORMAT_VERSION} | epochs)
            self._epoch = ledger.epoch
        path = directory.checkpoint_folder / f"{ledger.steps:012d}.safetensors"
        Checkpoint(storable(settings), ledger, method.state(), retained, self._metrics_bytes).write(path)
        directory.unborn_mark.unlink(missing_ok=True)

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
