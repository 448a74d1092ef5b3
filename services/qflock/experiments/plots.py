"""A report's pictures."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from qflock.arrays import Array
from qflock.experiments.grouping import Group
from qflock.experiments.showing import COLOURS, band, explain_bands, panels
from qflock.experiments.tables import Row

MOST_CURVES = 12  # in a panel
_LONGEST_LABEL = 70


def by_env(groups: Sequence[Group]) -> dict[str, list[Group]]:
    """Those that have a curve."""
    found = defaultdict(list)
    for group in groups:
        if _curves(group):
            found[group.settings["env"]].append(group)
    return found


def learning_curves(groups: Sequence[Group], metric: str, by_time: bool) -> Figure:
    """A panel for each environment. An agent looks the same in all."""
    envs = {env: _best(found, metric) for env, found in by_env(groups).items()}
    agents = list(dict.fromkeys(group.agent for found in envs.values() for group in found))
    columns = math.ceil(math.sqrt(len(envs)))
    rows, height = math.ceil(len(envs) / columns), 3.6 + 0.17 * max(map(len, envs.values()))
    figure, grid = panels(
        f"Learning curves by {'time' if by_time else 'steps'}", rows, columns, (7 * columns, height * rows + 0.6)
    )
    for axes, (env, found) in zip(grid.flat, envs.items(), strict=False):
        for group in found:
            _draw(axes, group, agents.index(group.agent), int(by_time))
        axes.set(title=env, xlabel="Seconds" if by_time else "Steps", ylabel=metric)
        axes.legend(fontsize=8, loc="upper left", bbox_to_anchor=(0, -0.16), frameon=False)
    for axes in grid.flat[len(envs) :]:
        axes.remove()
    explain_bands(figure, "n")
    return _literal(figure)


def _curves(group: Group) -> list[Array]:
    """Runs that were cut off are drawn only for want of others."""
    return [run.curve for run in group.finished or group.runs if len(run.curve)]


def _best(groups: list[Group], metric: str) -> list[Group]:
    sign = 1 if metric.endswith(("error", "loss")) else -1
    best = sorted(groups, key=lambda group: sign * fmean(curve[-1, 2] for curve in _curves(group)))[:MOST_CURVES]
    return [group for group in groups if any(group is other for other in best)]


def _draw(axes: Axes, group: Group, number: int, column: int) -> None:
    """It starts once every run has a value. A run that ends before the others keeps its last."""
    curves = _curves(group)
    start, end = (max(curve[row, column] for curve in curves) for row in (0, -1))
    x = np.linspace(start, end, 200)
    label = f"{_short(group.agent)} (n={len(curves)}{'' if group.finished else ', unfinished'})"
    runs = [np.interp(x, curve[:, column], curve[:, 2]) for curve in curves]
    band(axes, x, runs, number, label, marker="o" if start == end else None)


def intervals(agents: Sequence[Row]) -> Figure:
    figure, grid = panels("Interquartile mean across Atari games", 1, 1, (10, 1.6 + 0.35 * len(agents)))
    axes = grid[0, 0]
    for place, row in enumerate(agents):
        if row["iqm_low"] is not None:
            axes.hlines(place, row["iqm_low"], row["iqm_high"], COLOURS[0], linewidth=8, alpha=0.4)
        axes.plot(row["iqm"], place, "o", color=COLOURS[0])
    axes.set_yticks(range(len(agents)), [f"{_short(row['agent'])} (n≥{row['least_seeds']})" for row in agents])
    axes.set(xlabel="Human-normalised score, %, with 95% bootstrap intervals", ylim=(len(agents) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.25)
    return _literal(figure)


def _short(label: str) -> str:
    half = _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[:half]}…{label[-half:]}"


def _literal(figure: Figure) -> Figure:
    """Matplotlib would take whatever stands between two `$` for a formula."""
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    return figure
