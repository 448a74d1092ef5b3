"""A grid of settings: its axes, its cells, and each cell's folder name."""

import itertools
import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from qflock.errors import BadInput
from qflock.experiments.stored import digest

type Axes = dict[str, list[Any]]
MAX_RUNS = 5000
_LONGEST_NAME = 120


def axes_of(grid: Any, prefix: str = "") -> Axes:
    """The values of each dotted key, from a grid whose keys are dotted or nested."""
    if not isinstance(grid, Mapping):
        raise BadInput(f"grid: expected a list of values for each setting, as in {{gamma: [0.9, 0.99]}} (got {grid!r})")
    axes: Axes = {}
    for name, values in grid.items():
        key, values = f"{prefix}{name}", values.tolist() if isinstance(values, np.ndarray) else values
        if isinstance(values, Mapping) and values:
            axes |= axes_of(values, f"{key}.")
        elif isinstance(values, list | tuple | range) and values:
            axes[key] = list(values[: MAX_RUNS + 1])
        else:
            raise BadInput(f"grid: {key} needs a list of one or more values, as in {key}=[a,b] (got {values!r})")
    return axes


def cells_of(axes: Axes, seeds: int) -> list[dict[str, Any]]:
    if math.prod(map(len, axes.values())) * seeds > MAX_RUNS:
        raise BadInput(f"grid: with its seeds it has more than {MAX_RUNS:,} runs, which is the limit. Split it up")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def describe(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={_text(value)}" for key, value in values.items())


def folder_name(cell: Mapping[str, Any]) -> str:
    """Such as `algo=sarsa,gamma=0.9`. Where that cannot hold the values exactly, a digest of them follows a `~`."""
    pairs = [(key, _text(cell[key])) for key in sorted(cell)]
    safe = [tuple(re.sub(r"[^A-Za-z0-9_.+-]+", "_", part) for part in pair) for pair in pairs]
    name = ",".join(map("=".join, safe))
    if safe == pairs and len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:_LONGEST_NAME]}~{digest(json.dumps(pairs).encode())}"


def _text(value: Any) -> str:
    """JSON, but a word needs no quotes unless it would pass for something else."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, type):
        return f"{value.__module__}:{value.__qualname__}"
    if (
        isinstance(value, str)
        and value[:1].isalpha()
        and value.isprintable()
        and value not in ("true", "false", "null")
    ):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)
