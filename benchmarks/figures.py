"""What a row of the benchmarks is, and how its raw figures are taken and kept."""

import json
import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

# It has a `value`. A race also has `reached`, and if that is false, the value is when it gave up.
type Run = dict[str, Any]
# By row: its `note`, `setup` and `date`, and each contestant's `runs`.
type Figures = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Target:
    """`ours` should be `least` times as fast as the best of the `peers`, or else as a `figure` in the row's unit."""

    title: str
    ours: str
    least: float | None = 1  # None shows the ratio, and asks nothing of it.
    peers: Sequence[str] = ()
    figure: Callable[[Figures], float | None] = lambda _: None
    against: str = "The target"  # What the figure is.
    aim: float | None = None
    every_seed: bool = False


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    note: str
    contestants: Mapping[str, Callable[[int], Run | float]]  # Each is given the number of the repeat, as a seed.
    targets: Sequence[Target]
    repeats: int = 3
    timed: bool = False  # Less is better.
    peers: Sequence[str] = ()  # their environments
    prepare: Callable[[], object] = lambda: None


def load(file: Path) -> Figures:
    return json.loads(file.read_text()) if file.exists() else {}


def save(file: Path, content: Mapping[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    (beside := file.with_suffix(".new")).write_text(json.dumps(content, indent=1, ensure_ascii=False) + "\n")
    beside.replace(file)


def measure(row: Row, setup: str, file: Path) -> None:
    """The contestants take turns, so that a change in the machine's speed reaches them all.

    Each run is saved at once, and the same row on the same setup carries on from there. Its earlier figures stand
    until it is complete.
    """
    figures, draft = load(file), f"{row.name}, unfinished"
    record = figures.get(draft, {})
    if (record.get("note"), record.get("setup")) != (row.note, setup):
        record = figures[draft] = {"note": row.note, "setup": setup, "date": str(date.today()), "runs": {}}
    row.prepare()
    for repeat in range(row.repeats):
        for name, contestant in row.contestants.items():
            if len(runs := record["runs"].setdefault(name, [])) > repeat:
                continue
            began, found = time.monotonic(), contestant(repeat)
            runs.append(_rounded(found if isinstance(found, dict) else {"value": found}))
            save(file, figures)
            print(f"{row.name} {repeat + 1}/{row.repeats}, {name}: {runs[-1]} in {time.monotonic() - began:.0f} s")
    figures[row.name] = figures.pop(draft)
    save(file, figures)


def _rounded(run: Run) -> Run:
    return {key: round(value, 2) if isinstance(value, float) else value for key, value in run.items()}


def values(runs: Sequence[Run], unreached_as_never: bool = False) -> list[float]:
    return [math.inf if unreached_as_never and not run.get("reached", True) else run["value"] for run in runs]
