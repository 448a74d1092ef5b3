"""The metrics again, as TensorBoard events."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from qflock.store import files

PATTERN = "events.out.tfevents.*.qflock"


class Events:
    def __init__(self, folder: Path, earlier: Iterable[Mapping[str, Any]], wall_seconds: float) -> None:
        """The file is written anew from the `earlier` rows, so it holds none that a resume has dropped."""
        self._origin = time.time() - wall_seconds
        self._path = folder / PATTERN.replace("*", str(time.time_ns()))
        with files.writing(folder):
            folder.mkdir(exist_ok=True)
            for stale in folder.glob(PATTERN):
                stale.unlink()
        self._write([Event(wall_time=self._origin, file_version="brain.Event:2")])
        self.add(earlier)

    def add(self, rows: Iterable[Mapping[str, Any]]) -> None:
        self._write(map(self._event, rows))

    def _event(self, row: Mapping[str, Any]) -> Event:
        values = [
            {"tag": key.replace("info.", "info/", 1), "simple_value": value}
            for key, value in row.items()
            if key != "steps" and isinstance(value, int | float)
        ]
        return Event(wall_time=self._origin + row["wall_seconds"], step=row["steps"], summary={"value": values})

    def _write(self, events: Iterable[Event]) -> None:
        with files.writing(self._path.parent), self._path.open("ab") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
