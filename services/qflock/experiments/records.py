"""What a report knows of each run."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from qflock.arrays import Array
from qflock.errors import BadInput
from qflock.experiments import stored
from qflock.store.directory import RunDirectory


@dataclass(frozen=True)
class Record:
    name: str
    settings: stored.Flat
    status: str  # as in the summary, or `unfinished` without one
    score: float | None  # only once it has finished
    steps: int
    seconds: float
    curve: Array  # [rows, (steps, seconds, the metric)]
    published: tuple[float, float] | None  # the scores of random and human play, on an Atari game

    @property
    def finished(self) -> bool:
        return self.status in stored.FINISHED


def read_all(folders: Sequence[Path], metric: str) -> tuple[list[Record], list[str]]:
    """Each run once, and a note for each that cannot be read."""
    runs: dict[Path, tuple[str, RunDirectory]] = {}
    for folder in folders:
        if not (found := list(stored.runs_under(folder))):
            raise BadInput(f"{folder} {'holds no run' if folder.is_dir() else 'is not a folder'}")
        for run in found:
            inner = run.path.relative_to(folder.absolute())
            shown = inner if inner.parts and len(folders) == 1 else folder / inner
            runs.setdefault(run.path.resolve(), (str(shown), run))
    records, notes = [], []
    for name, run in runs.values():
        try:
            records.append(_read(name, run, metric))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            notes.append(f"Left out {name}, which cannot be read: {error}")
    if not records:
        raise BadInput("\n".join(notes))
    return records, notes


def _read(name: str, run: RunDirectory, metric: str) -> Record:
    (_, task), settings, rows, summary = run.identity(), stored.settings_of(run), run.metrics(), run.summary() or {}
    status, score = summary.get("status", "unfinished"), summary.get("eval_return")
    totals = summary or (rows[-1] if rows else {})
    when = "eval_steps" if metric == "eval_return" else "steps"
    curve = [(row[when], row["wall_seconds"], row[metric]) for row in rows if _is_number(row.get(metric))]
    return Record(
        name,
        settings,
        status,
        score if status in stored.FINISHED and _is_number(score) else None,
        totals.get("steps", 0),
        totals.get("wall_seconds", 0.0),
        np.array(curve, float).reshape(-1, 3),
        _published(settings["env"]) if task.atari or not settings["atari.native"] else None,
    )


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _published(env: str) -> tuple[float, float] | None:
    """Without the id's module, so that a report imports nothing that a run names."""
    from qflock.envs.atari_scores import published_scores
    from qflock.envs.making import find_spec
    from qflock.settings.schema import validate

    with suppress(BadInput):
        return published_scores(find_spec(validate({"env": env.rpartition(":")[2]})))
    return None
