"""A report's figures in rows: by run, by group and across Atari games. As text, and as CSV."""

import csv
import io
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import Any

from qflock.envs.atari_scores import human_normalised
from qflock.experiments.estimates import estimate
from qflock.experiments.grouping import Group, Grouping
from qflock.experiments.showing import table
from qflock.experiments.stored import identity

type Row = dict[str, Any]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def by_run(grouping: Grouping, metric: str) -> list[Row]:
    return [
        {
            "run": run.name,
            "group": group.label,
            "seed": run.settings["seed"],
            "status": run.status,
            "score": run.score,
            "human_normalised": _normalised(run.score, run.published),
            f"last_{metric}": float(run.curve[-1, 2]) if len(run.curve) else None,
            "steps_done": run.steps,
            "wall_seconds": run.seconds,
            **_settings(group, grouping),
        }
        for group in grouping.groups
        for run in group.runs
    ]


def by_group(grouping: Grouping, metric: str) -> list[Row]:
    """Only finished runs count towards the figures."""
    return [
        {
            "group": group.label,
            "runs": len(group.runs),
            "finished": len(group.finished),
            "reached": sum(run.status == "reached" for run in group.runs),
            "mean": _mean(group.scores),
            "std": stdev(group.scores) if len(group.scores) > 1 else None,
            **_estimated([group.scores] if group.scores else []),
            f"last_{metric}": _mean(run.curve[-1, 2] for run in group.finished if len(run.curve)),
            "steps_done": _mean(run.steps for run in group.finished),
            "wall_seconds": _mean(run.seconds for run in group.finished),
            **_settings(group, grouping),
        }
        for group in grouping.groups
    ]


def across_games(grouping: Grouping) -> list[Row]:
    """For each set of groups that differ only in their game."""
    agents = defaultdict(list)
    for group in grouping.groups:
        if published := group.runs[0].published:
            scores = [human_normalised(score, *published) for score in group.scores]
            agents[identity(group.settings, "seed", "env"), group.agent].append((group.settings["env"], scores))
    rows = []
    for (_, agent), found in agents.items():
        if games := {env: scores for env, scores in found if scores}:
            counts = {"games": len(games), "least_seeds": min(map(len, games.values()))}
            rows.append({"agent": agent, **counts, **_estimated(list(games.values())), "envs": " ".join(sorted(games))})
    return rows


def _settings(group: Group, grouping: Grouping) -> Row:
    return {key: group.settings.get(key) for key in ("env", "algo", *grouping.differing)}


def _normalised(score: float | None, published: tuple[float, float] | None) -> float | None:
    return human_normalised(score, *published) if published and score is not None else None


def _mean(values: Iterable[float]) -> float | None:
    return fmean(listed) if (listed := list(values)) else None


def _estimated(tasks: list[list[float]]) -> Row:
    return dict(zip(("iqm", "iqm_low", "iqm_high"), estimate(tasks) if tasks else [None] * 3, strict=True))


def as_text(groups: Sequence[Row], atari: Sequence[Row], metric: str) -> str:
    head = ["Group", "Finished", "Mean score", "IQM (95% interval)", f"Last {metric}", "Steps", "Seconds"]
    lines = [
        [
            row["group"],
            f"{row['finished']} of {row['runs']}" + f", {row['reached']} on target" * bool(row["reached"]),
            _number(row["mean"]),
            _interval(row),
            *(_number(row[key]) for key in (f"last_{metric}", "steps_done", "wall_seconds")),
        ]
        for row in groups
    ]
    if not atari:
        return table(head, lines)
    agents = [[row["agent"], row["games"], row["least_seeds"], _interval(row)] for row in atari]
    across = table(["Atari", "Games", "Least seeds", "Human-normalised IQM, % (95% interval)"], agents)
    return f"{table(head, lines)}\n\n{across}"


def _number(value: float | None) -> str:
    return "-" if value is None else format(value, ",.0f" if abs(value) >= 1000 else "z.4g")


def _interval(row: Row) -> str:
    bounds = f" ({_number(row['iqm_low'])} to {_number(row['iqm_high'])})"
    return _number(row["iqm"]) + bounds * (row["iqm_low"] is not None)


def as_csv(rows: Sequence[Row]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, line) for line in (rows[0], *(row.values() for row in rows)))
    return text.getvalue().encode(errors="backslashreplace")


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless an apostrophe comes first."""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
    return json.dumps(value) if isinstance(value, list | dict | bool) else value
