"""Settings as users write them: YAML files, KEY=VALUE texts and keyword arguments."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError

from qflock.errors import BadInput

MAX_FILE_BYTES = 1 << 20


class _Constructor(SafeConstructor):
    """Leaves a date as text, as YAML 1.2 does."""

    yaml_constructors = SafeConstructor.yaml_constructors | {
        "tag:yaml.org,2002:timestamp": SafeConstructor.construct_yaml_str
    }


def _load(source: Path | str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return yaml.load(source)


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Nested values from layers with dotted or nested keys. A later layer wins, key by key."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            short = key == "features" and not isinstance(value, dict)
            name, *inner = ("features", "kind") if short else str(key).split(".")
            for part in reversed(inner):
                value = {part: value}
            _overlay(merged, name, value)
    return merged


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


def from_file(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise BadInput(f"{path}: a settings file may have at most {MAX_FILE_BYTES:,} bytes")
        values = _load(path)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
    except (YAMLError, ValueError) as error:
        raise BadInput(f"{path}: {_without_advice(error)}") from error
    if not isinstance(values, dict):
        raise BadInput(f"{path}: expected lines of the form `key: value`")
    return merge(values)


def from_assignment(text: str) -> dict[str, Any]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip() and value.strip()):
        raise BadInput(f"expected KEY=VALUE, not {text!r}; for no value, write null")
    try:
        return {key.strip(): _load(value)}
    except (YAMLError, ValueError) as error:
        raise BadInput(f"{key}: the value is not valid YAML: {_without_advice(error)}") from error


def _without_advice(error: Exception) -> str:
    """The parser's message, less its note to programmers on how to turn the check off."""
    return str(error).partition("\n\nTo suppress")[0]
