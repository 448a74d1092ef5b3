"""A trained run that is given as `policy` or `behaviour`. Its policy is copied, since that run may change or go."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qflock.arrays import Weights
from qflock.errors import BadInput
from qflock.job import Job
from qflock.policy import Policy
from qflock.settings.live import PLACEHOLDER, SAVED_POLICY, is_saved_policy
from qflock.store import files

KEYS = ("policy", "behaviour")


def copy_path(folder: Path, key: str) -> Path:
    return folder / f"given-{key}.safetensors"


def write_policy(path: Path, job: Job, weights: Weights, steps: int | None = None) -> None:
    files.write_arrays(path, weights, {"job": job.to_dict(), "steps": steps})


def keep_copies(folder: Path, job: Job) -> None:
    for key in KEYS:
        if is_saved_policy(policy := job.settings[key]):
            write_policy(copy_path(folder, key), policy.job, policy.arrays)


def loaded(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The values, with each trained run or copy in `folder` that they name as a `Policy`."""
    return {key: _load(key, value, folder) if key in KEYS else value for key, value in values.items()}


def _load(key: str, value: Any, folder: Path) -> Any:
    from qflock.results import load

    if not isinstance(value, str) or value in ("uniform", PLACEHOLDER):
        return value
    if value == SAVED_POLICY:
        weights, stored = files.read_arrays(copy_path(folder, key))
        return Policy(Job.from_dict(stored["job"]), weights)
    try:
        return load(value)
    except BadInput as error:
        raise BadInput(f"{key}: expected `uniform`, probabilities or a trained run, but {error}") from error
