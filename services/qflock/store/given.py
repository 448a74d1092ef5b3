"""What a run is given as `policy`, `behaviour` or `data`. It keeps a copy, since the original may change or go."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from qflock.arrays import Weights
from qflock.errors import BadInput
from qflock.experience import codec
from qflock.experience.log import Log
from qflock.job import Job
from qflock.policy import Policy
from qflock.settings.live import COPIED, PLACEHOLDER, POLICY_KEYS, copied
from qflock.store import files, segments

KEYS = (*POLICY_KEYS, "data")


def copy_path(folder: Path, key: str) -> Path:
    return folder / f"given-{key}.{'chunks' if key == 'data' else 'safetensors'}"


def write_policy(path: Path, job: Job, weights: Weights, steps: int | None = None) -> None:
    files.write_arrays(path, weights, {"job": job.to_dict(), "steps": steps})


def keep_copies(folder: Path, job: Job) -> None:
    for key, given in copied(job.settings).items():
        if isinstance(given, Log):
            segments.write_whole(copy_path(folder, key), map(codec.encode, given))
        else:
            write_policy(copy_path(folder, key), given.job, given.arrays)


def kept_log(folder: Path) -> Log:
    return Log(partial(segments.read_whole, copy_path(folder, "data")), folder)


def loaded(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The values, with each trained run or copy in `folder` that they name as a `Policy` or a `Log`."""
    return {key: _load(key, value, folder) if key in KEYS else value for key, value in values.items()}


def _load(key: str, value: Any, folder: Path) -> Any:
    from qflock.results import load

    if key == "data":
        return kept_log(folder) if isinstance(value, str) and value == COPIED else value
    if not isinstance(value, str) or value in ("uniform", PLACEHOLDER):
        return value
    if value == COPIED:
        weights, stored = files.read_arrays(copy_path(folder, key))
        return Policy(Job.from_dict(stored["job"]), weights)
    try:
        return load(value)
    except BadInput as error:
        raise BadInput(f"{key}: expected `uniform`, probabilities or a trained run, but {error}") from error
