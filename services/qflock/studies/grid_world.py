"""A random policy's values in an open grid: polynomials and RBFs, online and replayed TD, and three batch rules."""

from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from qflock.arrays import Array
from qflock.experience.chunk import Chunk
from qflock.experiments.showing import COLOURS, band, explain_bands, panels, spread, table
from qflock.studies import Results
from qflock.studies.exact import evenly, solve_exactly
from qflock.studies.lab import Lab, Task
from qflock.studies.rig import recorded, rigged, rms
from qflock.studies.tuning import tuned

_STEPS, _BATCH = 27_617, 100
_GRID = {"env": "qflock/GridWorld-v0", "gamma": 0.99, "steps": _STEPS, "envs_per_actor": 1, "chunk_length": 512}
FEATURES = {
    "Polynomial": {"features": {"kind": "polynomial", "degree": [3, 2]}},
    "RBF": {"features": {"kind": "rbf", "bins": [9, 5]}},
}
_STEP_SCALE = {"Polynomial": 0.1, "RBF": 0.4}
# With a first guess at the best step size, in that scale.
_STEPPED: dict[str, tuple[dict[str, Any], float]] = {
    "Online TD": ({"algo": "td"}, 0.07),
    "Replay TD": ({"algo": "replay-td", "samples_per_step": 16}, 0.5),
}
RULES = {
    "add": ("θ ← θ + αθ*", {"learning_rate": 0.1}),
    "blend": ("θ ← θ + α(θ* − θ)", {"learning_rate": 0.1}),
    "average": ("Averaged A and b", {}),
}
_TOP = 10  # The rewards are ±10, and so is the range that the `add` rule's values are squeezed into.

_SHOWN = 6  # The true values lie within this.


@dataclass(frozen=True)
class Plan:
    seeds: int = 5
    minibatches: int = 10_000


@lru_cache(32)
def _experience(seed: int) -> list[Chunk]:
    return recorded(_GRID, {"algo": "td", "seed": seed})


def _exact() -> Results:
    fits = {}
    for kind, features in FEATURES.items():
        with rigged(_GRID, features, {"algo": "lstd", "targets": "oracle"}) as rig:
            solve_exactly(rig, evenly(rig))
            fits[kind] = rig.values()[:, 0]
    return {"states": rig.truth.model.states, "true_values": rig.truth.values[:, 0], "best_fit": fits}


def _solved(minibatches: int, seed: int) -> Results:
    """The values from LSTD, and from each batch rule as it goes through its minibatches."""
    chunks, found = _experience(seed), {}
    batched: dict[str, Any] = {"algo": "batch-ls", "offline": True, "batch_size": _BATCH, "seed": seed}
    batched["solver"] = {"kind": "ridge", "ridge": 0.1}  # Otherwise a few nearly singular minibatches decide all.
    batched["samples_per_step"] = (minibatches + 0.5) * _BATCH / _STEPS
    for kind, features in FEATURES.items():
        with rigged(_GRID, features, {"algo": "lstd"}) as rig:
            rig.learn(chunks)
            found[kind] = {"LSTD": {"values": rig.values()[:, 0]}}
        for rule in RULES if kind == "Polynomial" else ["average"]:
            with rigged(_GRID, features, batched, {"solver.rule": rule}, RULES[rule][1]) as rig:
                marks = [(rig.method.updates, rig.error()) for iterated in rig.learning(chunks) if iterated]
                updates, errors = np.transpose(marks)
                found[kind][rule] = {"values": rig.values()[:, 0], "minibatches": updates, "errors": errors}
    return found


def _late(curves: Any) -> Array:
    """Each run's mean error over the last third of its steps."""
    return np.asarray(np.array_split(np.array(curves), 3, axis=1)[-1].mean(1))


def _stepped(kind: str, name: str, seeds: list[int]) -> Results:
    """The error as the steps arrive, at the constant step size that makes it least in the end."""
    (settings, guess), curves = _STEPPED[name], defaultdict(list)

    def late_errors(rate: float) -> Array:
        for seed in seeds:
            with rigged(_GRID, FEATURES[kind], settings, {"learning_rate": rate, "seed": seed}) as rig:
                curves[rate].append([rig.error() for _ in rig.learning(_experience(seed))])
        return _late(curves[rate])

    rates, _, best = tuned(late_errors, guess * _STEP_SCALE[kind])
    assert best is not None
    steps = np.cumsum([chunk.steps for chunk in _experience(seeds[0])])
    return {"steps": steps, "learning_rate": rates[best], "errors": curves[rates[best]]}


def measure(lab: Lab, plan: Plan) -> Results:
    seeds = lab.seeds(plan.seeds)
    tasks: list[Task] = [_exact, *(partial(_stepped, kind, name, seeds) for kind in FEATURES for name in _STEPPED)]
    tasks += [partial(_solved, plan.minibatches, seed) for seed in seeds]
    found = iter(lab.run("Fitting the grid's values", tasks))
    exact, stepped = next(found), {kind: {name: next(found) for name in _STEPPED} for kind in FEATURES}
    return exact | {"stepped": stepped, "solved": list(found)}


def _squeezed(values: Any) -> Array:
    return np.asarray(np.interp(values, (min(values), max(values)), (-_TOP, _TOP)))


def _error(results: Results, values: Any) -> Any:
    return rms(np.subtract(values, results["true_values"]))


def _map(axes: Axes, results: Results, title: str, values: Any) -> AxesImage:
    cells = np.full((9, 17), np.nan)
    cells[tuple(np.transpose(results["states"])[::-1])] = values
    for y, sign in ((8, "+"), (0, "−")):  # the two ends
        axes.text(16, y, sign, ha="center", va="center")
    error = _error(results, values)
    axes.set(
        title=title + f"\nRMS error {error:.2f}" * bool(error),
        xlabel="x",
        ylabel="y",
        xticks=range(0, 17, 4),
        yticks=(0, 4, 8),
    )
    axes.title.set_fontsize(10)
    return axes.imshow(cells, "RdBu", origin="lower", vmin=-_SHOWN, vmax=_SHOWN)


def _draw_maps(results: Results) -> Figure:
    figure, grid = panels("The random policy's values in the grid world (the first seed)", 2, 4, (13, 4.8))
    for (true, best, lstd, averaged), kind in zip(grid, FEATURES, strict=True):
        solved = results["solved"][0][kind]
        picture = _map(true, results, "True values", results["true_values"])
        _map(best, results, f"{kind}: best possible fit", results["best_fit"][kind])
        _map(lstd, results, f"{kind}: LSTD", solved["LSTD"]["values"])
        _map(averaged, results, f"{kind}: averaged A and b", solved["average"]["values"])
    figure.colorbar(picture, ax=grid, label="Value", shrink=0.8, extend="both")
    return figure


def _mark_zero(axes: Axes, results: Results) -> None:
    axes.axhline(_error(results, 0), color=COLOURS[-1], linewidth=1, label="Predicting 0")
    axes.legend()


def _draw_stepped(results: Results) -> Figure:
    figure, (row,) = panels("Online and replayed TD(0), each at its best step size", 1, 2, (11, 4.2), sharey=True)
    for axes, (kind, methods) in zip(row, results["stepped"].items(), strict=True):
        for number, (name, found) in enumerate(methods.items()):
            band(axes, found["steps"], found["errors"], number, f"{name}, α = {found['learning_rate']:.2g}")
        axes.set(title=kind, xlabel="Steps of experience", ylabel="RMS error")
        _mark_zero(axes, results)
    row[0].set_ylim(0)
    explain_bands(figure, len(results["solved"]))
    return figure


def _draw_rules(results: Results) -> Figure:
    figure = Figure((13, 4.8), dpi=100, layout="constrained")
    figure.suptitle(f"Three rules for minibatches of {_BATCH} with solution θ*, on the polynomial")
    axes = figure.subplot_mosaic(
        [["errors", "add", "blend"], ["errors", "squeezed", "average"]], width_ratios=(1.3, 1, 1)
    )
    runs = [run["Polynomial"] for run in results["solved"]]
    for number, (rule, (label, _)) in enumerate(RULES.items()):
        errors = [run[rule]["errors"] for run in runs]
        band(axes["errors"], runs[0][rule]["minibatches"], errors, number, label)
        _map(axes[rule], results, label, runs[0][rule]["values"])
    label = f"{RULES['add'][0]}, squeezed into ±{_TOP}"
    picture = _map(axes["squeezed"], results, label, _squeezed(runs[0]["add"]["values"]))
    figure.colorbar(picture, ax=[axes["blend"], axes["average"]], label="Value (first seed)", extend="both")
    axes["errors"].set(xlabel="Minibatches", ylabel="RMS error", yscale="log")
    _mark_zero(axes["errors"], results)
    explain_bands(figure, len(runs))
    return figure


def draw(results: Results) -> dict[str, Figure]:
    drawings = {"maps": _draw_maps, "replay": _draw_stepped, "batch-rules": _draw_rules}
    return {f"grid-world-{name}": drawing(results) for name, drawing in drawings.items()}


def summarise(results: Results) -> str:
    def solved(kind: str, key: str) -> str:
        runs = [run[kind][key]["values"] for run in results["solved"] if key in run[kind]]
        return spread(_error(results, runs)) if runs else ""

    rows = [
        ["Predicting 0", *[f"{_error(results, 0):.3g}"] * len(FEATURES)],
        ["Best possible fit", *(f"{_error(results, results['best_fit'][kind]):.3g}" for kind in FEATURES)],
        ["LSTD", *(solved(kind, "LSTD") for kind in FEATURES)],
        *([label, *(solved(kind, rule) for kind in FEATURES)] for rule, (label, _) in reversed(RULES.items())),
        *(
            [
                f"{name}, last third",
                *(spread(_late(found[name]["errors"])) for found in results["stepped"].values()),
            ]
            for name in _STEPPED
        ),
    ]
    return table(["RMS error", *FEATURES], rows)
