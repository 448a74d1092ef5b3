"""Keeps live Python objects out of whatever is stored or sent over gRPC."""

import sys
from collections.abc import Mapping
from typing import Any

from qflock.errors import BadInput
from qflock.settings.reading import merge
from qflock.settings.schema import Settings, validate

PLACEHOLDER = "<live object>"
_OPEN_KEYS = ("env", "env_kwargs", "wrappers")  # The settings that can hold any object.


def storable(settings: Settings) -> dict[str, Any]:
    """The settings as plain data, with a placeholder for each one that holds a live object."""
    values = settings.model_dump(mode="json", exclude=set(_OPEN_KEYS))
    live = live_objects(settings)
    return {key: PLACEHOLDER if key in live else getattr(settings, key) for key in _OPEN_KEYS} | values


def live_objects(settings: Settings) -> dict[str, Any]:
    return {key: getattr(settings, key) for key in _OPEN_KEYS if not _is_plain(getattr(settings, key))}


def restore(stored: Mapping[str, Any], given: Mapping[str, Any]) -> Settings:
    return validate(merge(stored, with_class_names(given)))


def require_objects(settings: Settings) -> None:
    """Ask, by name, for the live objects that stored settings lack."""
    if missing := [key for key in _OPEN_KEYS if getattr(settings, key) == PLACEHOLDER]:
        arguments = ", ".join(f"{key}=..." for key in missing)
        raise BadInput(
            f"{', '.join(missing)}: this run was given a live Python object, which is not stored; "
            f"pass it again from Python, as in qflock.resume(directory, {arguments})"
        )


def with_class_names(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values with each importable wrapper class as `module:Class`, so that it can be stored."""
    if not isinstance(values.get("wrappers"), list | tuple):
        return dict(values)
    return {**values, "wrappers": [_named(wrapper) for wrapper in values["wrappers"]]}


def _named(wrapper: Any) -> Any:
    if isinstance(wrapper, dict):
        return {_named(name): arguments for name, arguments in wrapper.items()}
    if isinstance(wrapper, type) and wrapper.__module__ != "__main__":
        importable = getattr(sys.modules.get(wrapper.__module__), wrapper.__qualname__, None) is wrapper
        if importable:
            return f"{wrapper.__module__}:{wrapper.__qualname__}"
    return wrapper


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(type(key) is str and _is_plain(item) for key, item in value.items())
    if type(value) is list:
        return all(_is_plain(item) for item in value)
    return value is None or type(value) in (str, int, float, bool)
