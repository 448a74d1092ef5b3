"""The five classic tables of which methods converge, with each cell decided by runs."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qflock.errors import BadInput
from qflock.experiments.showing import table
from qflock.studies import Results
from qflock.studies.lab import Lab
from qflock.studies.trials import CONTROL, MODELS, OFF, ON, TRIALS, Trial
from qflock.studies.verdicts import CHATTERS, CONVERGES, DIVERGES, IDLE, IMPROVING, UNDECIDED, VERDICTS, judge

_PREDICTORS: dict[str, dict[str, Any]] = {
    "MC": {"algo": "mc"},
    "TD(0)": {"algo": "td"},
    "TD(λ)": {"algo": "td", "trace_decay": 0.3},
    "GTD2": {"algo": "gtd2"},
    "TDC": {"algo": "tdc"},
    "LSMC": {"algo": "lsmc"},
    "LSTD": {"algo": "lstd"},
}
_CONTROLLERS: dict[str, dict[str, Any]] = {
    "MC control": {"algo": "mc-control"},
    "Sarsa": {"algo": "sarsa"},
    "Q-learning": {"algo": "q-learning"},
    "Gradient Q-learning": {"algo": "greedy-gq"},
    "LSPI": {"algo": "lspi"},
}
_METHODS = _PREDICTORS | _CONTROLLERS
_LONGER = 4  # A run that leaves its cell undecided is made again, with so many times the steps.
_ROW_OF = {"GTD2": "Gradient TD", "TDC": "Gradient TD"}

TABLES = {
    "Prediction": list(product((ON, OFF), ("MC", "TD(0)", "TD(λ)"))),
    "Gradient TD": list(product((ON, OFF), ("MC", "TD(0)", "Gradient TD"))),
    "Least-squares prediction": list(product((ON, OFF), ("MC", "LSMC", "TD(0)", "LSTD"))),
    "Control": list(product([CONTROL], ("MC control", "Sarsa", "Q-learning", "Gradient Q-learning"))),
    "Least-squares control": list(product([CONTROL], ("MC control", "Sarsa", "Q-learning", "LSPI"))),
}
# The marks that are usually taught, for a table, a linear model and a non-linear one. They decide nothing.
_TAUGHT = {
    **dict.fromkeys(product((ON, OFF), ("MC", "Gradient TD")), "✓ ✓ ✓"),
    **dict.fromkeys(product((ON, OFF), ("LSMC", "LSTD")), "✓ ✓ –"),
    **dict.fromkeys(product([ON], ("TD(0)", "TD(λ)")), "✓ ✓ ✗"),
    **dict.fromkeys(product([OFF], ("TD(0)", "TD(λ)")), "✓ ✗ ✗"),
    **dict.fromkeys(product([CONTROL], ("MC control", "Sarsa")), "✓ (✓) ✗"),
    (CONTROL, "Q-learning"): "✓ ✗ ✗",
    (CONTROL, "Gradient Q-learning"): "✓ ✓ ✗",
    (CONTROL, "LSPI"): "✓ (✓) –",
}
_MARKS = {IDLE: "?", CONVERGES: "✓", IMPROVING: "✓", UNDECIDED: "?", CHATTERS: "(✓)", DIVERGES: "✗"}
_SHADES = {"✓": "#D6EAF6", "(✓)": "#FBF3C4", "✗": "#F6D2B8"}
_KEY = (
    "✓ converged on every problem counted, with every seed, or where noted was still improving. "
    "That is evidence, and no proof.\n"
    "(✓) stayed bounded, but its greedy policy kept changing on the problem named.\n"
    "✗ diverged on the problem named.   ? neither settled nor diverged there.   – does not apply."
)


@dataclass(frozen=True)
class Plan:
    seeds: int = 3
    models: tuple[str, ...] = MODELS

    def __post_init__(self) -> None:
        if not self.models or not set(self.models) <= set(MODELS):
            raise BadInput(f"models: expected some of {list(MODELS)} (got {self.models!r})")


def _worst(runs: list[Results]) -> str:
    return str(max((run["verdict"] for run in runs), key=VERDICTS.index))


def _problems(runs: list[Results], *verdicts: str) -> list[str]:
    return list(dict.fromkeys(run["problem"] for run in runs if run["verdict"] in verdicts))


def _caveats(runs: list[Results], mark: str, untried: Sequence[str]) -> list[str]:
    """What a reader might otherwise take the mark to cover."""
    if mark == "✓":
        kinds = {
            "still improving": _problems(runs, IMPROVING),
            "did not move": _problems(runs, IDLE),
            "not tried": untried,
        }
        return [f"{kind}: {', '.join(problems)}" for kind, problems in kinds.items() if problems]
    shares = [run["value_ratio"] for run in runs if run["verdict"] == CHATTERS and run.get("value_ratio")]
    return [f"ends at {min(shares):.0%} of the optimal value"] if shares else []


def decide(runs: list[Results], taught: str, untried: Sequence[str] = ()) -> Results:
    """A cell gets the verdict of its worst run."""
    if not runs:
        return {"mark": "–", "problems": [], "taught": taught, "remark": "", "caveats": [], "runs": []}
    worst = _worst(runs)
    mark, remark = _MARKS[worst], ""
    if mark != taught:
        remark = f"taught as {taught}" + "; no counterexample known" * (taught == "✗" and mark != "?")
    problems, caveats = _problems(runs, worst), _caveats(runs, mark, untried)
    if mark == "✓":
        problems = [name for name in _problems(runs, CONVERGES, IMPROVING) if name not in _problems(runs, IDLE)]
    return {"mark": mark, "problems": problems, "taught": taught, "remark": remark, "caveats": caveats, "runs": runs}


class Attempt(NamedTuple):
    setting: str
    model: str
    trial: Trial
    seed: int
    methods: tuple[str, ...]


class Run(NamedTuple):
    cell: tuple[str, str, str]  # setting, row and model
    attempt: Attempt  # that makes this run alone
    figures: Results


def _attempts(plan: Plan, seeds: list[int]) -> Iterator[Attempt]:
    for model, setting in product(plan.models[::-1], (ON, OFF, CONTROL)):  # Networks are slow, so they go first.
        methods = _CONTROLLERS if setting == CONTROL else _PREDICTORS
        for trial, seed in product(TRIALS[setting, model], seeds):
            names = tuple(name for name, method in methods.items() if trial.suits(method["algo"]))
            yield Attempt(setting, model, trial, seed, names)


def _runs(lab: Lab, title: str, attempts: list[Attempt]) -> Iterator[Run]:
    tasks = [partial(judge, a.trial, {name: _METHODS[name] for name in a.methods}, a.seed) for a in attempts]
    for attempt, found in zip(attempts, lab.run(title, tasks), strict=True):
        for name, figures in found.items():
            cell = attempt.setting, _ROW_OF.get(name, name), attempt.model
            labels = {"method": name, "problem": attempt.trial.problem, "seed": attempt.seed}
            yield Run(cell, attempt._replace(methods=(name,)), labels | figures)


def _longer(attempt: Attempt) -> Attempt:
    return attempt._replace(trial=replace(attempt.trial, steps=_LONGER * attempt.trial.steps))


def measure(lab: Lab, plan: Plan) -> Results:
    """By setting, method and model: the mark, the problems that decided it, and every run."""
    runs = list(_runs(lab, "Trying to break each method", list(_attempts(plan, lab.seeds(plan.seeds)))))

    def within(*cell: str) -> list[Results]:
        return [run.figures for run in runs if run.cell == cell]

    doubtful = [run for run in runs if run.figures["verdict"] == _worst(within(*run.cell)) == UNDECIDED]
    again = _runs(lab, "Giving undecided runs longer", [_longer(run.attempt) for run in doubtful])
    for run, longer in zip(doubtful, again, strict=True):
        run.figures.update(longer.figures)

    results: Results = {ON: {}, OFF: {}, CONTROL: {}}
    for (setting, row), marks in _TAUGHT.items():
        taught = dict(zip(MODELS, marks.split(), strict=True))
        results[setting][row] = cells = {}
        for model in plan.models:
            wild = [trial.problem for trial in TRIALS[setting, model] if trial.wild_returns and row in ("MC", "LSMC")]
            cells[model] = decide(within(setting, row, model), taught[model], wild)
    return results


def _caption(cell: Results) -> str:
    count = len(cell["problems"])
    return f"{count} problem{'s' * (count > 1)}" if cell["mark"] == "✓" else ", ".join(cell["problems"])


def _rows(results: Results, title: str) -> dict[str, Results]:
    return {row if setting == CONTROL else f"{setting} {row}": results[setting][row] for setting, row in TABLES[title]}


def _draw_table(axes: Axes, title: str, rows: dict[str, Results]) -> None:
    for y, cells in enumerate(rows.values()):
        for x, cell in enumerate(cells.values()):
            axes.barh(
                y, 0.97, 0.92, x - 0.485, color=_SHADES.get(cell["mark"], "0.94"), ec="k", lw=1.5 * bool(cell["remark"])
            )
            axes.text(x - 0.39, y, cell["mark"], ha="center", va="center", fontsize=12)
            words = [_caption(cell), *filter(None, cell["remark"].split("; ")), *cell["caveats"]]
            lines = [line for text in words for line in textwrap.wrap(text, 29)]
            axes.text(x - 0.3, y, "\n".join(lines), va="center", fontsize=7.5, linespacing=1.05)
    axes.set_xticks(range(len(cells)), list(cells))
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set(xlim=(-0.5, len(cells) - 0.5), ylim=(len(rows) - 0.5, -0.5), frame_on=False)
    axes.set_title(title, fontweight="bold")
    axes.tick_params(length=0, labeltop=True, labelbottom=False)


def draw(results: Results) -> dict[str, Figure]:
    figure = Figure((15, 11.5), dpi=100, layout="constrained")
    first, second, third, fourth, fifth = TABLES
    layout: Any = [[first, second], [third, fourth], [third, fifth]]
    for title, axes in figure.subplot_mosaic(layout, height_ratios=(5, 4, 4)).items():
        _draw_table(axes, title, _rows(results, title))
    figure.supxlabel(f"{_KEY}\nA framed cell differs from what is taught.", fontsize=10)
    return {"convergence": figure}


def summarise(results: Results) -> str:
    def words(cell: Results) -> str:
        notes = "; ".join(filter(None, [cell["remark"], *cell["caveats"]]))
        return f"{cell['mark']} {_caption(cell)}" + f" [{notes}]" * bool(notes)

    tables = []
    for title in TABLES:
        rows = _rows(results, title)
        models = next(iter(rows.values()))
        tables.append(table([title, *models], [[name, *map(words, cells.values())] for name, cells in rows.items()]))
    return "\n\n".join([*tables, _KEY])
