"""Choosing a run directory, laying it out, and holding it against other processes."""

import fcntl
import itertools
import logging
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from qflock.errors import BadInput, RunFailed
from qflock.job import Job
from qflock.store import files, given
from qflock.store.directory import RunDirectory

_LOCK = ".lock"
_GLANCE_SECONDS = 0.1  # `is_held` takes the lock for an instant.
logger = logging.getLogger(__name__)


class Held(BadInput):
    pass


def refuse_if_used(directory: RunDirectory, advice: str = "Choose another, or resume it") -> None:
    """A run that was killed before its first checkpoint has nothing to lose, and a new volume has a lost+found."""
    path = directory.path
    if not path.exists() or directory.is_unborn():
        return
    if not path.is_dir() or {item.name for item in path.iterdir()} - {_LOCK, "lost+found"}:
        raise BadInput(f"out: {path} is in use, and is never overwritten. {advice}")


def new_folder(job: Job) -> Path:
    """Make a folder under runs/ that is named after the job."""
    env = "data" if job.settings.env is None else job.settings.env
    name = re.sub(r"[^\w.-]+", "-", env if isinstance(env, str) else getattr(env, "__name__", "env"))
    stem = f"{name[:80].strip('-.')}-{job.settings.algo}-{time.strftime('%Y%m%d-%H%M%S')}"
    Path("runs").mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        with suppress(FileExistsError):
            (path := Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")).mkdir()
            break
    return path


@contextmanager
def locked(directory: RunDirectory, evict: Callable[[], None] | None = None, seconds: float = 0) -> Iterator[None]:
    """If another process holds it, `evict` may make that one let go within so many seconds."""
    lock = filelock.FileLock(directory.path / _LOCK)
    try:
        with suppress(filelock.Timeout):
            lock.acquire(_GLANCE_SECONDS)
        if evict and not lock.is_locked:
            logger.warning("Taking %s over from the learner that holds it.", directory.path)
            evict()
            lock.acquire(seconds)
    except filelock.Timeout:
        raise RunFailed(f"{directory.path} is still held after {seconds:g} s. End the process that holds it") from None
    except OSError as error:
        raise BadInput(f"cannot write to {directory.path}: {error.strerror}") from error
    if not lock.is_locked:
        raise Held(f"{directory.path} is being trained by another process")
    try:
        yield
    finally:
        lock.release()


def is_held(directory: RunDirectory) -> bool:
    """It writes nothing, so a reader may ask."""
    try:
        with suppress(FileNotFoundError), (directory.path / _LOCK).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    return False


@contextmanager
def initialised(directory: RunDirectory, job: Job) -> Iterator[None]:
    """Lay out an empty folder as a run. If it never gets a checkpoint, empty it again for the next try."""
    refuse_if_used(directory)
    _clear(directory)
    try:
        with files.writing(directory.path):
            directory.unborn_mark.touch()
            directory.checkpoint_folder.mkdir()
            directory.experience_folder.mkdir()
            given.keep_copies(directory.path, job)
            identity = {"format_version": files.FORMAT_VERSION, "id": uuid.uuid4().hex, "task": job.to_dict()["task"]}
            files.write_json(directory.identity_file, identity)
        yield
    finally:
        if directory.is_unborn():
            _clear(directory)


def _clear(directory: RunDirectory) -> None:
    files.remove_drafts(directory.path)
    for path in sorted(directory.parts(), key=lambda path: path == directory.unborn_mark):  # The mark goes last.
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
