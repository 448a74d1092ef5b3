"""Finds run directories, and reads what sweeps and reports need of them, fast enough for thousands."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from qflock.arrays import Weights
from qflock.errors import BadInput
from qflock.job import LogSize
from qflock.settings.live import COPIED, POLICY_KEYS
from qflock.settings.parsing import parse
from qflock.settings.reading import merge
from qflock.settings.schema import FIELDS, validate
from qflock.store import files, given
from qflock.store.directory import RunDirectory

type Flat = dict[str, Any]  # settings by their dotted keys
SWEEP_FILE = "sweep.json"
FINISHED = ("finished", "reached")


def runs_under(folder: Path) -> Iterator[RunDirectory]:
    """The folder itself if it is a run, or else the runs below it. Those without a first checkpoint hold nothing."""
    seen = set()
    for parent, children, _ in os.walk(folder, followlinks=True):
        run, real = RunDirectory(Path(parent).absolute()), os.path.realpath(parent)
        is_run = run.identity_file.is_file()
        if is_run and real not in seen and not run.is_unborn():
            yield run
        children[:] = [] if is_run or real in seen else sorted(children)
        seen.add(real)


def is_finished(run: RunDirectory) -> bool:
    return (run.summary() or {}).get("status") in FINISHED


def steps_done(run: RunDirectory) -> int:
    try:
        return int(run.metrics()[-1]["steps"])
    except (OSError, IndexError, ValueError):
        return 0


def swept_keys(folder: Path) -> list[str]:
    """The settings that the sweeps into this folder have varied."""
    if not (marker := folder / SWEEP_FILE).is_file():
        return []
    values = files.read_json(marker)
    files.check_version(marker, values.get("format_version"))
    return list(values["keys"])


def settings_of(run: RunDirectory) -> Flat:
    config = _config(run)
    copied = [key for key in POLICY_KEYS if config.get(key) == COPIED]
    try:
        policies = {key: files.read_arrays(given.copy_path(run.path, key))[0] for key in copied}
        return flat(config, policies, run.identity()[1].log if config.get("data") else None)
    except BadInput as error:
        raise files.Damaged(run.config_file, error) from None


def flat(config: Mapping[str, Any], policies: Mapping[str, Weights], log: LogSize | None) -> Flat:
    """A stored config in the form in which two are compared. A trained policy or a log is known by its contents."""
    settings = validate(config)
    values = {key: settings[key] for key, field in FIELDS.items() if not field.exclude and key != "env_kwargs"}
    values |= {f"env_kwargs.{name}": value for name, value in settings.env_kwargs.items()}
    for key, weights in policies.items():
        values[key] = f"trained-{digest(b''.join(weights[name].tobytes() for name in sorted(weights)))}"
    values["env"] = settings.env or "logged data"
    return values | ({"data": f"log-{log.digest}"} if log else {})


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]


def identity(settings: Flat, *ignored: str) -> str:
    """The same for settings that differ only in the ignored keys."""
    return json.dumps({key: value for key, value in settings.items() if key not in ignored}, sort_keys=True)


def differs(key: str, first: Flat, *others: Flat) -> bool:
    """By their text, since `true` and 1 are equal in Python."""
    return any(repr(first.get(key, ...)) != repr(other.get(key, ...)) for other in others)


def _config(run: RunDirectory) -> dict[str, Any]:
    """The YAML parser is slow, but runs have most of their entries in common, so each entry is parsed once."""
    with suppress(OSError, ValueError, AttributeError):  # A file that someone has edited may need to be read whole.
        return merge(*map(_entry, re.split(r"\n(?=\w)", run.config_file.read_text("utf-8"))))
    return run.written_config()


_entry = lru_cache(4096)(parse)
