"""Prediction on the 1000-state random walk, seen in ten groups: what each method reaches, and from how much data."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qflock.errors import BadInput
from qflock.experiments.showing import COLOURS, band, explain_bands, panels, spread, table
from qflock.studies import Results
from qflock.studies.exact import solve_exactly
from qflock.studies.lab import Lab, Task
from qflock.studies.rig import recorded, rigged, rms

_WALK = {"env": "qflock/RandomWalk1000-v0", "gamma": 1, "features": {"kind": "aggregate", "bins": 10}}
# Step sizes are the defaults, which follow each budget.
METHODS: dict[str, dict[str, Any]] = {
    "MC": {"algo": "mc"},
    "TD(0)": {"algo": "td"},
    "TD(0.8)": {"algo": "td", "trace_decay": 0.8},
    "Replay TD(0)": {"algo": "replay-td"},
    "LSMC": {"algo": "lsmc"},
    "LSTD(0)": {"algo": "lstd"},
    "LSTD(0.8)": {"algo": "lstd", "trace_decay": 0.8},
}
_FAMILIES = {
    "Monte Carlo": ("MC", "LSMC"),
    "λ = 0.8": ("TD(0.8)", "LSTD(0.8)"),
    "λ = 0": ("TD(0)", "LSTD(0)", "Replay TD(0)"),
}
_LIMITS = {"Best fit": "oracle", "TD(0) fixed point": "bootstrap"}
# What replay aims at, and the method that solves for the same thing at once.
_REPLAYS = {
    "True values": ("oracle", {"algo": "lsmc", "targets": "oracle"}),
    "Returns": ("return", {"algo": "lsmc"}),
    "TD targets": ("bootstrap", {"algo": "lstd"}),
}
_FEWEST_STEPS, _REPLAYED_STEPS = 1000, 8192


@dataclass(frozen=True)
class Plan:
    seeds: int = 6
    steps: int = 1_000_000  # the largest budget
    passes: int = 100  # of replay over its data

    def __post_init__(self) -> None:
        if self.steps < _FEWEST_STEPS:
            raise BadInput(f"steps: should be at least {_FEWEST_STEPS:,} (got {self.steps})")


def _limits() -> Results:
    limits = {}
    for name, targets in _LIMITS.items():
        with rigged(_WALK, {"algo": "lstd", "targets": targets}) as rig:
            solve_exactly(rig)
            limits[name] = rig.truth.errors(rig.method.weights())["weighted_value_error"]
    return {"true_values": rig.truth.values[:, 0], "limits": limits}


def _by_budget(budgets: list[int], seed: int) -> Results:
    """For each budget, every method learns from the same steps."""
    found: Results = {name: {"errors": []} for name in METHODS}
    with rigged(_WALK, METHODS["MC"]) as rig:
        truth = rig.truth
    for steps in budgets:
        usual = _WALK | {"steps": steps, "seed": seed}
        chunks = recorded(usual, METHODS["MC"])
        for name, settings in METHODS.items():
            with rigged(usual, settings) as rig:
                rig.learn(chunks)
                found[name]["errors"].append(truth.errors(rig.method.weights())["weighted_value_error"])
                found[name]["weights"] = rig.method.weights()["w"]
    return found


def _replayed(passes: int, seed: int) -> Results:
    """How far replay is from the least-squares fit to the same steps, after each pass over them."""
    usual, gaps = _WALK | {"steps": _REPLAYED_STEPS, "seed": seed}, {}
    chunks = recorded(usual, METHODS["MC"])
    for name, (targets, direct) in _REPLAYS.items():
        with rigged(usual, direct) as rig:
            rig.learn(chunks)
            fit = rig.method.weights()["w"]
        with rigged(
            usual, {"algo": "replay-td", "targets": targets, "offline": True, "samples_per_step": passes}
        ) as rig:
            gaps[name] = [rms(rig.method.weights()["w"] - fit) for iterated in rig.learning(chunks) if iterated]
    return gaps


def measure(lab: Lab, plan: Plan) -> Results:
    count = 1 + round(2 * np.log10(plan.steps / _FEWEST_STEPS))
    budgets = np.geomspace(plan.steps, _FEWEST_STEPS, count)[::-1].round().astype(int).tolist()
    seeds = lab.seeds(plan.seeds)
    runs = lab.run("Predicting from more and more steps", [partial(_by_budget, budgets, seed) for seed in seeds])
    tasks: list[Task] = [_limits, *(partial(_replayed, plan.passes, seed) for seed in seeds)]
    exact, *replays = lab.run("Replaying", tasks)
    return exact | {
        "budgets": budgets,
        "methods": {name: {key: [run[name][key] for run in runs] for key in ("errors", "weights")} for name in METHODS},
        "replay_gaps": {name: [run[name] for run in replays] for name in _REPLAYS},
    }


def draw(results: Results) -> dict[str, Figure]:
    title = f"The 1000-state walk in ten groups: values after {results['budgets'][-1]:,} steps, and error against data"
    figure, grid = panels(title, 2, 3, (13, 7.4), sharey="row")
    for (values, errors), (family, names) in zip(grid.T, _FAMILIES.items(), strict=True):
        values.plot(range(1, 1001), results["true_values"], color=COLOURS[-1], linewidth=1, label="True values")
        for number, name in enumerate(names):
            found = results["methods"][name]
            band(values, range(1, 1001), np.repeat(found["weights"], 100, axis=1), number, name)
            band(errors, results["budgets"], found["errors"], number, name, marker="os^"[number])
        for (name, limit), dashes in zip(results["limits"].items(), ("-", ":"), strict=True):
            errors.axhline(limit, color=COLOURS[-1], linestyle=dashes, linewidth=1, label=name)
        values.set(title=family, xlabel="State", ylabel="Value")
        errors.set(xlabel="Steps of experience", ylabel="RMS error, weighted by visits", xscale="log")
        errors.set_ylim(0, auto=None)
        values.legend()
        errors.legend()
    explain_bands(figure, seeds := len(found["errors"]))

    title = f"Replay of {_REPLAYED_STEPS:,} steps nears the least-squares fit to them"
    replay, ((axes,),) = panels(title, 1, 1, (8, 4.6))
    for number, (name, gaps) in enumerate(results["replay_gaps"].items()):
        band(axes, 1 + np.arange(len(gaps[0])), gaps, number, f"{name}, against {_REPLAYS[name][1]['algo'].upper()}")
    axes.set(xlabel="Passes over the steps", ylabel="RMS distance between the weights", xscale="log", yscale="log")
    axes.legend()
    explain_bands(replay, seeds)
    return {"random-walk": figure, "random-walk-replay": replay}


def summarise(results: Results) -> str:
    budgets = results["budgets"]
    shown = sorted({0, len(budgets) // 3, len(budgets) - 1})
    errors = [
        [name, *(spread(np.array(found["errors"])[:, index], ".3f") for index in shown)]
        for name, found in results["methods"].items()
    ]
    gaps = [[name, spread(np.array(gaps)[:, -1], ".4f")] for name, gaps in results["replay_gaps"].items()]
    return "\n\n".join(
        [
            table(["RMS error", *(f"{budgets[index]:,} steps" for index in shown)], errors),
            table(
                ["From the model", "RMS error"], [[name, f"{limit:.5f}"] for name, limit in results["limits"].items()]
            ),
            table(["Replay of", "Last distance from least squares"], gaps),
        ]
    )
