"""Settings as users write them: YAML files, KEY=VALUE texts and keyword arguments."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qflock.errors import BadInput
from qflock.settings.parsing import NotYaml, parse

MAX_FILE_BYTES = 1 << 20
_SHORT = {"features": "kind", "prioritised": "enabled", "munchausen": "enabled"}  # what a group's bare name sets


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Nested values from layers with dotted or nested keys. A later layer wins, key by key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            short = key in _SHORT and not isinstance(value, dict)
            name, *inner = (key, _SHORT[key]) if short else str(key).split(".")
            for part in reversed(inner):
                value = {part: value}
            _overlay(merged, name, value)
    return merged


def flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """Nested values, with the members of each group under their dotted keys too."""
    groups = {key: group for key, group in values.items() if isinstance(group, dict)}
    return {**values, **{f"{key}.{name}": value for key, group in groups.items() for name, value in group.items()}}


def _overlay(base: dict[str, Any], key: str, value: Any) -> None:
    if type(value) is dict and type(base.get(key)) is dict:
        base[key] = dict(base[key])
        for inner, item in value.items():
            _overlay(base[key], inner, item)
    else:
        base[key] = value


def from_target(target: Any) -> dict[str, Any]:
    """The settings that a command's target stands for: those of a YAML file, or just the environment."""
    if isinstance(target, Path) or (isinstance(target, str) and target.lower().endswith((".yaml", ".yml"))):
        return from_file(Path(target))
    return {"env": target}


def from_file(path: Path, most_bytes: int = MAX_FILE_BYTES) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
        if len(data) > most_bytes:
            raise BadInput(f"{path}: a settings file may have at most {most_bytes:,} bytes")
        values = parse(data)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
    except NotYaml as error:
        raise BadInput(f"{path}: {error}") from None
    if not isinstance(values, dict):
        raise BadInput(f"{path}: expected lines of the form `key: value`")
    return merge(values)


def from_assignment(text: str) -> dict[str, Any]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip() and value.strip()):
        raise BadInput(f"expected KEY=VALUE, not {text.partition(':')[0]!r}; for no value, write null")
    try:
        return {key.strip(): parse(value)}
    except NotYaml as error:
        raise BadInput(f"{key}: the value is not valid YAML: {error}") from None
