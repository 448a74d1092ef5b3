"""Writes the tables and the plot. In a page, it replaces only what stands between its marks."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from figures import Figures, Row, Run, values
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from verdicts import Verdict, gave_up, judge

PLOT = "figures/performance.png"


def marks(name: str) -> tuple[str, str]:
    return f"<!-- generated: {name} -->", f"<!-- end: {name} -->"


def write(page: Path, rows: Sequence[Row], figures: Figures) -> str:
    """A row without figures keeps the text that it has. Gives the table of targets."""
    parts = {row.name: _details(row, figures[row.name]) for row in rows if row.name in figures}
    verdicts = judge(rows, figures)
    summary = _summary(rows, verdicts)
    if verdicts:
        parts["targets"] = f"{summary}\n\n![Each ratio, with its target]({PLOT})"
        _plot(verdicts, page.parent / PLOT)
    replace(page, parts)
    return summary


def replace(page: Path, parts: dict[str, str]) -> None:
    text = page.read_text()
    for name, part in parts.items():
        start, end = marks(name)
        if not (found := re.search(f"{re.escape(start)}.*?{re.escape(end)}", text, re.DOTALL)):
            raise ValueError(f"{page} lacks {start} or {end}")
        text = f"{text[: found.start()]}{start}\n{part}\n{end}{text[found.end() :]}"
    page.write_text(text)


def table(head: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(line)} |" for line in (head, *lines))
    return "\n".join([first, "|---" * len(head) + "|", *rest])


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def _median(runs: Sequence[Run]) -> str:
    return "over " * gave_up(runs) + _number(median(values(runs)))


def _spread(runs: Sequence[Run]) -> str:
    text = f"{_median(runs)} ({_number(min(values(runs)))}–{_number(max(values(runs)))})"
    failed = sum(not run.get("reached", True) for run in runs)
    return (text if len(runs) > 1 else _median(runs)) + f", {failed} of {len(runs)} not reached" * bool(failed)


def _ratio(verdict: Verdict) -> str:
    return "over " * verdict.is_lower_bound + f"{_number(verdict.ratio)}×" if verdict.ratio else "none"


def _summary(rows: Sequence[Row], verdicts: Sequence[Verdict]) -> str:
    found, lines = {verdict.target.title: verdict for verdict in verdicts}, []
    for target in (target for row in rows for target in row.targets):
        goal = (f"{target.least:g}×" if target.least else "") + (f", aiming at {target.aim:g}×" if target.aim else "")
        if verdict := found.get(target.title):
            sides = _spread(verdict.ours), f"{verdict.against}: {_spread(verdict.theirs)}"
            word = f"**{verdict.word}**" if verdict.falls_short else verdict.word
            lines.append((f"{target.title}, {verdict.unit}", *sides, _ratio(verdict), goal, word))
        else:
            lines.append((target.title, "", "", "", goal, "Not measured"))
    return table(("Work", "qflock, median (range)", "Against", "Speed ratio", "Target", "Result"), lines)


def _one_run(run: Run) -> str:
    facts = [] if run.get("reached", True) else ["**not reached**"]
    facts += [form.format(run[key]) for key, form in _FACTS.items() if run.get(key) is not None]
    return _number(run["value"]) + f" ({', '.join(facts)})" * bool(facts)


_FACTS = {"steps": "step {:,}", "score": "score {:.1f}"}


def _details(row: Row, record: dict[str, Any]) -> str:
    lines = [(name, _median(runs), "; ".join(map(_one_run, runs))) for name, runs in record["runs"].items()]
    runs = table(("", f"Median, {row.unit}", "Each run"), lines)
    return f"{record['note']}\n\n{runs}\n\n{record['date']}, on {record['setup']}."


def _plot(verdicts: Sequence[Verdict], file: Path) -> None:
    figure = Figure(figsize=(9, 1.4 + 0.38 * len(verdicts)), layout="constrained")
    axes = figure.subplots()
    left = min([0.5, *(end / 1.5 for verdict in verdicts for end in verdict.spread if end)])
    for place, verdict in enumerate(verdicts):
        colour = "tab:red" if verdict.falls_short else "tab:blue"
        worst, best = (max(left, end) for end in verdict.spread)
        axes.plot([worst, best], [place, place], color=colour, alpha=0.4, linewidth=4)
        axes.plot(max(left, verdict.ratio), place, ">" if verdict.is_lower_bound else "o", color=colour)
        text = _ratio(verdict) + f", {verdict.word.partition(':')[0].lower()}" * verdict.falls_short
        axes.annotate(text, (1.01, place), xycoords=("axes fraction", "data"), va="center", color=colour)
    goals = [(verdict.target.least, place) for place, verdict in enumerate(verdicts) if verdict.target.least]
    axes.plot(*zip(*goals, strict=True), "k|", markersize=16, markeredgewidth=2)
    axes.axvline(1, color="0.8", zorder=0)
    axes.set(xscale="log", ylim=(len(verdicts) - 0.5, -0.5))
    axes.set_xlim(left=left)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.tick_params("x", which="minor", labelbottom=False)
    axes.set_xlabel("qflock's speed ratio: median and range. Black marks the target.")
    axes.set_yticks(range(len(verdicts)), [verdict.target.title for verdict in verdicts])
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=110)
