"""Consumed chunks on disk, still compressed. Each checkpoint seals one segment file."""

import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from qflock.experience import codec
from qflock.experience.chunk import Chunk
from qflock.store.files import Damaged, sync_directory, writing

_LENGTH = struct.Struct("<I")


@dataclass
class Segment:
    start: int  # the run's steps before it
    steps: int = 0
    rows: int = 0
    size: int = 0

    def path(self, folder: Path) -> Path:
        return folder / f"{self.start:012d}.chunks"


class SegmentWriter:
    def __init__(self, folder: Path, sealed: Sequence[Segment], steps: int) -> None:
        self._folder = folder
        self._sealed = list(sealed)
        self.open = Segment(steps)

    def append(self, data: bytes, chunk: Chunk) -> None:
        with writing(self._folder), self.open.path(self._folder).open("ab" if self.open.size else "wb") as file:
            file.write(_LENGTH.pack(len(data)) + data)
        self.open.steps += chunk.steps
        self.open.rows += len(chunk.rows.events)
        self.open.size += _LENGTH.size + len(data)

    def seal(self, steps: int, rows: int) -> list[Segment]:
        """Make all that was appended durable, and give the segments that cover so many steps and rows."""
        if self.open.size:
            with self.open.path(self._folder).open("ab") as file:
                os.fsync(file.fileno())
            sync_directory(self._folder)
            self._sealed.append(self.open)
            self.open = Segment(self.open.start + self.open.steps)
        self._sealed = newest(self._sealed, steps, rows)
        return list(self._sealed)


def newest(segments: Sequence[Segment], steps: int, rows: int) -> list[Segment]:
    """The fewest of the last segments that hold so many steps and so many rows, or else all."""
    first = len(segments)
    while first and (steps > 0 or rows > 0):
        first -= 1
        steps, rows = steps - segments[first].steps, rows - segments[first].rows
    return list(segments[first:])


def read(folder: Path, segments: Iterable[Segment]) -> Iterator[Chunk]:
    for segment in segments:
        path = segment.path(folder)
        with _reading(path):
            yield from map(codec.decode, _records(path, segment.size))


def read_whole(path: Path) -> Iterator[Chunk]:
    with _reading(path):
        yield from map(codec.decode, _records(path, path.stat().st_size))


def write_whole(path: Path, encoded: Iterable[bytes]) -> None:
    with path.open("wb") as file:
        file.writelines(_LENGTH.pack(len(data)) + data for data in encoded)
        file.flush()
        os.fsync(file.fileno())


def _records(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        while file.tell() < size:
            (length,) = _LENGTH.unpack(file.read(_LENGTH.size))
            yield file.read(min(length, size))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, struct.error, codec.BadChunk) as error:
        raise Damaged(path, error) from error


def furthest(folder: Path, steps: int) -> int:
    """How far a run had come, going by the files that it wrote after its checkpoint at so many steps."""
    last = max(folder.glob(f"{'[0-9]' * 12}.chunks"), default=None)
    if last and int(last.stem) >= steps:
        steps = int(last.stem)
        with suppress(Damaged):  # A killed run's last chunk may be torn.
            for chunk in read(folder, [Segment(steps, size=last.stat().st_size)]):
                steps += chunk.steps
    return steps


def remove_all_but(folder: Path, segments: Iterable[Segment]) -> None:
    for path in set(folder.glob("*.chunks")) - {segment.path(folder) for segment in segments}:
        path.unlink()
