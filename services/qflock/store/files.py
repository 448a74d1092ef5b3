"""Files that are either whole or absent, and that say which format they have."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from qflock.arrays import Weights
from qflock.errors import BadInput, RunFailed

FORMAT_VERSION = 1


class Damaged(BadInput):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"{path} is damaged: {cause}")


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunFailed(f"cannot write to {folder}: {error.strerror}. The last checkpoint is unharmed") from error


def write_atomically(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.draft")
    try:
        with writing(path.parent), draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_directory(path.parent)


def remove_drafts(folder: Path) -> None:
    """A killed process leaves one behind."""
    for draft in folder.glob(".*.draft"):
        draft.unlink()


def sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def check_version(path: Path, version: object) -> None:
    if str(version) != str(FORMAT_VERSION):
        raise BadInput(f"{path} has format {version}, and this qflock reads {FORMAT_VERSION}; upgrade qflock")


def write_json(path: Path, values: dict[str, Any]) -> None:
    write_atomically(path, (json.dumps(values, indent=2) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        values: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise Damaged(path, error) from error
    return values


def write_arrays(path: Path, arrays: Weights, values: dict[str, Any]) -> None:
    """A safetensors file, with JSON values and a checksum in its header."""
    text = json.dumps(values)
    header = {"format_version": str(FORMAT_VERSION), "values": text, "crc32": _checksum(arrays, text)}
    write_atomically(path, safetensors.numpy.save(arrays, header))


def read_arrays(path: Path) -> tuple[Weights, dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        check_version(path, header["format_version"])
        if header["crc32"] != _checksum(arrays, header["values"]):
            raise Damaged(path, "its checksum does not match")
    except (safetensors.SafetensorError, KeyError, OSError, TypeError) as error:
        raise Damaged(path, error) from error
    return arrays, json.loads(header["values"])


def _checksum(arrays: Weights, text: str) -> str:
    total = zlib.crc32(text.encode())
    for name in sorted(arrays):
        total = zlib.crc32(arrays[name].tobytes(), zlib.crc32(name.encode(), total))
    return f"{total:08x}"
