"""Where things lie in a run directory, and how to read them."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from qflock.arrays import Weights
from qflock.errors import BadInput
from qflock.experience.chunk import Chunk
from qflock.job import Job, Task
from qflock.settings.reading import MAX_FILE_BYTES, from_file
from qflock.store import files, given, segments
from qflock.store.checkpoint import Checkpoint

logger = logging.getLogger(__name__)


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self.identity_file = self.path / "run.json"
        self.config_file = self.path / "config.yaml"
        self.policy_file = self.path / "policy.safetensors"
        self.metrics_file = self.path / "metrics.jsonl"
        self.summary_file = self.path / "summary.json"
        self.epochs_file = self.path / "epochs.json"
        self.checkpoint_folder = self.path / "checkpoints"
        self.experience_folder = self.path / "experience"
        self.events_folder = self.path / "tensorboard"
        self.unborn_mark = self.path / ".unborn"  # It stands from the start until the first checkpoint.

    def parts(self) -> list[Path]:
        copies = [given.copy_path(self.path, key) for key in given.KEYS]
        return [path for path in (*vars(self).values(), *copies) if path != self.path]

    def is_unborn(self) -> bool:
        return self.unborn_mark.exists()

    def identity(self) -> tuple[str, Task]:
        """The run's name in the replay log, and its environment's spaces."""
        if not self.identity_file.is_file():
            raise BadInput(f"{self.path} is not a run directory: it has no {self.identity_file.name}")
        values = files.read_json(self.identity_file)
        files.check_version(self.identity_file, values.get("format_version"))
        return values["id"], Task.model_validate(values["task"])

    def config(self) -> dict[str, Any]:
        return given.loaded(self.written_config(), self.path)

    def written_config(self) -> dict[str, Any]:
        """Tables given from Python can make it larger than a file that someone types may be."""
        return from_file(self.config_file, 64 * MAX_FILE_BYTES)

    def policy(self) -> tuple[Job, Weights]:
        self.identity()
        weights, values = files.read_arrays(self.policy_file)
        return Job.from_dict(values["job"] | {"settings": given.loaded(values["job"]["settings"], self.path)}), weights

    def metrics(self) -> list[dict[str, Any]]:
        *rows, _unfinished = self.metrics_file.read_bytes().split(b"\n")
        return [json.loads(row) for row in rows]

    def summary(self) -> dict[str, Any] | None:
        return files.read_json(self.summary_file) if self.summary_file.exists() else None

    def checkpoints(self) -> Iterator[tuple[Path, Checkpoint]]:
        """The sound checkpoints, newest first."""
        for path in sorted(self.checkpoint_folder.glob("*.safetensors"), reverse=True):
            try:
                yield path, Checkpoint.read(path)
            except files.Damaged as error:
                logger.warning("%s; passing over it", error)

    def latest_checkpoint(self) -> Checkpoint:
        """It is told of later epochs too, in case it stands in for a damaged one."""
        for _, checkpoint in self.checkpoints():
            with suppress(FileNotFoundError, files.Damaged):
                later, ledger = files.read_json(self.epochs_file), checkpoint.ledger
                ledger.epoch = max(ledger.epoch, later["epoch"])
                ledger.logged_epochs = sorted({*ledger.logged_epochs, *later["logged_epochs"]})
            return checkpoint
        raise BadInput(f"{self.checkpoint_folder} holds no sound checkpoint")

    def furthest_steps(self, checkpointed: int) -> int:
        return segments.furthest(self.experience_folder, checkpointed)

    def retained(self, checkpoint: Checkpoint) -> Iterator[Chunk]:
        """All the experience that it keeps. For a run that learned from a log, that is the log."""
        return iter(given.kept_log(self.path)) if self.identity()[1].log else self.chunks(checkpoint.segments)

    def chunks(self, wanted: Iterable[segments.Segment]) -> Iterator[Chunk]:
        return segments.read(self.experience_folder, wanted)
