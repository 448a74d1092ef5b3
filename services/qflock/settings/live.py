"""Keeps live Python objects out of whatever is stored or sent over gRPC."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import qflock
from qflock.errors import BadInput
from qflock.experience.log import Log
from qflock.settings.reading import merge
from qflock.settings.schema import FIELDS, Settings, validate

PLACEHOLDER = "<live object>"
COPIED = "<copied into this run>"
POLICY_KEYS = ("policy", "behaviour")
_TUPLE = "<tuple>"
_ARGUMENTS = ("env_kwargs", "network_kwargs", "loss_kwargs")


def storable(settings: Settings) -> dict[str, Any]:
    """The settings as plain data, with a placeholder for each one that holds a live object."""
    values = {key: settings[key] for key, field in FIELDS.items() if not field.exclude}
    values |= {key: COPIED if key in copied(settings) else PLACEHOLDER for key in live_objects(settings)}
    for key in _ARGUMENTS:
        values[key] = {name: v if _is_plain(v) else PLACEHOLDER for name, v in _packed(settings[key]).items()}
    return merge(values)


def live_objects(settings: Settings) -> dict[str, Any]:
    return {key: settings[key] for key in FIELDS if not _is_plain(settings[key])}


def copied(settings: Settings) -> dict[str, Any]:
    """The live objects of which a run directory keeps a copy."""
    policies = {key: settings[key] for key in POLICY_KEYS if is_saved_policy(settings[key])}
    return policies | ({"data": settings.data} if isinstance(settings.data, Log) else {})


def is_saved_policy(value: Any) -> bool:
    """Whether it is a trained policy that can be stored whole."""
    needed = ("features.kind", "network", "network_kwargs", "loss", "loss_kwargs")
    return isinstance(value, qflock.Policy) and all(_is_plain(_packed(value.job.settings[key])) for key in needed)


def restore(stored: Mapping[str, Any], given: Mapping[str, Any]) -> Settings:
    return validate(merge(plainest(stored), plainest(given)))


def require_objects(settings: Settings, *keys: str) -> None:
    """Ask, by name, for those of these live objects that stored settings lack."""
    missing = [key for key in keys if isinstance(settings[key], str) and settings[key] == PLACEHOLDER]
    for key in set(_ARGUMENTS) & set(keys):
        missing += [f"{key}.{name}" for name, v in settings[key].items() if isinstance(v, str) and v == PLACEHOLDER]
    if names := sorted({key.partition(".")[0] for key in missing}):
        raise BadInput(
            f"{', '.join(missing)}: this run was given a live Python object, which is not stored; "
            f"pass it again from Python, as {', '.join(f'{name}=...' for name in names)}"
        )


def plainest(given: Mapping[str, Any]) -> dict[str, Any]:
    """The values with all that can be stored made plain: importable classes, arrays, paths and runs."""
    values = merge(given)
    if isinstance(values.get("wrappers"), list | tuple):
        values["wrappers"] = [
            {_named(name): arguments for name, arguments in entry.items()} if isinstance(entry, dict) else _named(entry)
            for entry in values["wrappers"]
        ]
    values |= {key: _unpacked(values[key]) for key in _ARGUMENTS if key in values}
    for key in ("data", "start_from"):
        if isinstance(values.get(key), str | os.PathLike) and values[key] not in (PLACEHOLDER, COPIED):
            values[key] = str(Path(values[key]).expanduser().absolute())
    if isinstance(values.get("env"), type) and hasattr(values["env"], "unwrapped"):  # a Gymnasium class
        values["env"] = _named(values["env"])
    if isinstance(values.get("features"), dict):
        values["features"] = {key: _plain(value) for key, value in values["features"].items()}
    return values | {
        key: _plain(values[key])
        for key in ("network", "loss", "policy", "behaviour", "initial_weights")
        if key in values
    }


def _packed(value: Any) -> Any:
    """JSON and YAML have no tuples, and an environment may mind."""
    if type(value) is dict:
        return {key: _packed(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        items = [_packed(item) for item in value]
        return items if type(value) is list else {_TUPLE: items}
    return value.item() if isinstance(value, np.generic) else value


def _unpacked(value: Any) -> Any:
    if type(value) is dict:
        items = {key: _unpacked(item) for key, item in value.items()}
        return tuple(items[_TUPLE]) if list(items) == [_TUPLE] else items
    return [_unpacked(item) for item in value] if type(value) is list else value


def _plain(value: Any) -> Any:
    if isinstance(value, qflock.Run):
        return value.policy
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.path.abspath(value) if isinstance(value, os.PathLike) else _named(value)  # noqa: PTH100


def _named(value: Any) -> Any:
    """A class that another process can import, as `module:Class`."""
    if isinstance(value, type) and value.__module__ != "__main__":
        importable = getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value
        if importable:
            return f"{value.__module__}:{value.__qualname__}"
    return value


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    if type(value) is list:
        return all(_is_plain(item) for item in value)
    return value is None or type(value) in (str, int, float, bool)
