"""Checks a dashboard against the types that Grafana Labs generates from Grafana's schema.

Their library reads any JSON without complaint, so this walks the types itself.
"""

import warnings
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # It recommends a newer format.
    from grafana_foundation_sdk.models import dashboard, prometheus, stat, timeseries

PLUGINS = {"stat": stat, "timeseries": timeseries}
SCALARS = {str: (str,), bool: (bool,), int: (int,), float: (int, float), NoneType: (NoneType,)}


def faults(board):
    """Every unknown key, missing key and value of the wrong type, with its path."""
    found = _faults(board, dashboard.Dashboard, "dashboard")
    for panel in board["panels"]:
        if panel["type"] == "row":
            continue
        # The schema leaves these parts of a panel to its plugins.
        plugin, path = PLUGINS[panel["type"]], panel["title"]
        found += _faults(panel["targets"], list[prometheus.Dataquery], f"{path}.targets")
        found += _faults(panel.get("options"), plugin.Options | None, f"{path}.options")
        if custom := panel.get("fieldConfig", {}).get("defaults", {}).get("custom"):
            found += _faults(custom, plugin.FieldConfig, f"{path}.custom")
    return found


def _faults(value, kind, path):
    origin, parts, wrong = get_origin(kind), get_args(kind), [f"{path}: {value!r} is not {kind}"]
    if kind in (object, Any, dashboard.cogvariants.Dataquery):
        return []
    if origin in (Union, UnionType):
        tried = [part for part in parts if part is not NoneType or value is None]
        return min((_faults(value, part, path) for part in tried), key=len)
    if origin is Literal:
        return [] if value in parts else wrong
    if kind in SCALARS:
        return [] if type(value) in SCALARS[kind] else wrong
    if origin is list:
        if not isinstance(value, list):
            return wrong
        return [fault for at, item in enumerate(value) for fault in _faults(item, parts[0], f"{path}[{at}]")]
    if not origin and issubclass(kind, Enum):
        return [] if value in [member.value for member in kind] else wrong
    if not isinstance(value, dict):
        return wrong
    return [] if origin is dict else _field_faults(value, kind, path)


def _field_faults(value, kind, path):
    fields = {_json_name(name): hint for name, hint in get_type_hints(kind).items()}
    found = [f"{path}.{key} is unknown" for key in value if key not in fields]
    return found + [fault for key, hint in fields.items() for fault in _faults(value.get(key), hint, f"{path}.{key}")]


def _json_name(attribute):
    first, *rest = attribute.removesuffix("_val").split("_")
    return first + "".join(map(str.title, rest))
