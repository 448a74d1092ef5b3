"""Baird's counterexample: off-policy TD and Q-learning diverge, beside their gradient and emphatic kin."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from qflock.arrays import Array
from qflock.errors import RunFailed
from qflock.experiments.showing import band, explain_bands, panels, spread, style, table
from qflock.methods.classic.incremental import Incremental
from qflock.problems import features
from qflock.studies import Results
from qflock.studies.exact import every_step
from qflock.studies.lab import Lab
from qflock.studies.rig import rigged, rms

GAMMA = 0.99
_BAIRD = {"env": "qflock/Baird-v0", "gamma": GAMMA, "behaviour": [6 / 7, 1 / 7]}
_FIRST_WEIGHTS = [1, 1, 1, 1, 1, 1, 10, 1]
PREDICTION = _BAIRD | {"policy": [0, 1], "features": features.Baird, "initial_weights": _FIRST_WEIGHTS}
CONTROL = _BAIRD | {"features": features.BairdControl, "initial_weights": _FIRST_WEIGHTS + [1] * 7}

_TWO_RATES = {"learning_rate": 0.005, "correction_rate": 0.05}
_PREDICTORS = {
    "TD(0)": {"algo": "td", "learning_rate": 0.01},
    "GTD2": {"algo": "gtd2", **_TWO_RATES},
    "TDC": {"algo": "tdc", **_TWO_RATES},
    "Emphatic TD": {"algo": "etd", "learning_rate": 0.03},
}
_CONTROLLERS = {
    "Q-learning": {"algo": "q-learning", "learning_rate": 0.01},
    "Greedy-GQ": {"algo": "greedy-gq", **_TWO_RATES},
}
_SWEEPS, _PREDICTION_STEPS, _CONTROL_STEPS, _LOOKS = 1000, 5000, 20_000, 100


@dataclass(frozen=True)
class Plan:
    seeds: int = 10


def _errors(weights: Array) -> Results:
    """The true values are 0. The features span every function of the state, so projecting changes nothing."""
    values = weights @ np.transpose([features.Baird()(state) for state in range(1, 8)])
    return {"value_error": rms(values), "projected_error": rms(GAMMA * values[..., 6:] - values)}


def _expected(name: str) -> Results:
    """A sweep makes every possible step at once, each weighted by its chance."""
    with rigged(PREDICTION, _PREDICTORS[name], {"offline": True, "envs_per_actor": 7}) as rig:
        method = rig.method
        assert isinstance(method, Incremental)
        batch = every_step(rig)
        batch = batch._replace(steps=batch.steps._replace(carry=np.ones(7)))
        weights = [method.weights()["w"]]
        for _ in range(_SWEEPS):
            # For emphatic TD, the expected ρF on arrival. The target policy arrives only in state 7.
            method.traces_for(0, method.q.size).memos[:] = [0] * 6 + [7 / (1 - GAMMA)]
            method.absorb(batch, 0)
            weights.append(method.weights()["w"])
    return {"weights": weights, **_errors(np.array(weights))}


def _sampled(settings: dict[str, Any], steps: int, seeds: list[int]) -> Array:
    """[seeds, looks, weights], and NaN once a run has been stopped for diverging."""
    weights = np.full((len(seeds), _LOOKS + 1, len(settings["initial_weights"])), np.nan)
    weights[:, 0] = settings["initial_weights"]
    pace = {"steps": steps, "envs_per_actor": 1, "chunk_length": steps // _LOOKS}
    for run, seed in zip(weights, seeds, strict=True):
        with rigged(settings, pace, {"seed": seed}) as rig, suppress(RunFailed):
            for look, _ in enumerate(rig.learning(), 1):
                run[look] = rig.method.weights()["w"]
    return weights


def _predict(name: str, seeds: list[int]) -> Results:
    weights = _sampled(PREDICTION | _PREDICTORS[name], _PREDICTION_STEPS, seeds)
    return {"expected": _expected(name), "sampled": _errors(weights)}


def _control(name: str, seeds: list[int]) -> Results:
    return {"largest_weight": abs(_sampled(CONTROL | _CONTROLLERS[name], _CONTROL_STEPS, seeds)).max(2)}


def measure(lab: Lab, plan: Plan) -> Results:
    seeds = lab.seeds(plan.seeds)
    tasks = {name: partial(_control, name, seeds) for name in _CONTROLLERS}
    tasks |= {name: partial(_predict, name, seeds) for name in _PREDICTORS}
    return {
        "prediction_steps": np.linspace(0, _PREDICTION_STEPS, _LOOKS + 1),
        "control_steps": np.linspace(0, _CONTROL_STEPS, _LOOKS + 1),
        **dict(zip(tasks, lab.run("Learning off-policy", tasks.values()), strict=True)),
    }


def _held(runs: Any) -> Array:
    """A run that was stopped stays at its highest."""
    runs = np.array(runs, float)
    return np.asarray(np.where(np.isnan(runs), np.nanmax(runs, 1, keepdims=True), runs))


def draw(results: Results) -> dict[str, Figure]:
    expected, (row,) = panels("Baird's counterexample: expected updates", 1, 4, (13, 3.8))
    for axes, name in zip(row, _PREDICTORS, strict=True):
        found = results[name]["expected"]
        for number, (label, index) in enumerate({"w₁ … w₆": 0, "w₇": 6, "w₈": 7}.items()):
            axes.plot(np.array(found["weights"])[:, index], label=label, **style(number))
        axes.plot(found["value_error"], label="RMS value error", **style(6))
        axes.set(title=name, xlabel="Sweep", ylabel="Weight, or error")
    row[0].legend()

    sampled, (row,) = panels("Baird's counterexample: sampled updates", 1, 3, (13, 4.2))
    labels = {"value_error": "RMS value error", "projected_error": "RMS projected Bellman error"}
    for axes, (key, label) in zip(row, labels.items(), strict=False):
        for number, name in enumerate(_PREDICTORS):
            band(axes, results["prediction_steps"], _held(results[name]["sampled"][key]), number, name, median=True)
        axes.set(title="Prediction", ylabel=label)
    for number, name in enumerate(_CONTROLLERS):
        band(row[2], results["control_steps"], _held(results[name]["largest_weight"]), number, name, median=True)
    row[2].set(title="Control", ylabel="Largest |weight|")
    for axes in row:
        axes.set(xlabel="Step", yscale="log")
        axes.legend()
    explain_bands(sampled, len(results[name]["largest_weight"]), median=True)
    return {"baird-expected": expected, "baird-sampled": sampled}


def summarise(results: Results) -> str:
    def last(name: str, *keys: str) -> list[str]:
        found = results[name].get("sampled", results[name])
        return [spread(_held(found[key])[:, -1]) for key in keys]

    def swept(name: str) -> list[str]:
        found = results[name]["expected"]
        weights, errors = found["weights"][-1], (found["value_error"][-1], found["projected_error"][-1])
        return [f"{number:.5f}" for number in (weights[0], *weights[6:], *errors)]

    errors = ["Value error", "Projected error"]
    return "\n\n".join(
        [
            table([f"{_SWEEPS:,} sweeps", "w1-w6", "w7", "w8", *errors], [[n, *swept(n)] for n in _PREDICTORS]),
            table(
                [f"{_PREDICTION_STEPS:,} steps", *errors],
                [[name, *last(name, "value_error", "projected_error")] for name in _PREDICTORS],
            ),
            table(
                [f"{_CONTROL_STEPS:,} steps", "Largest weight"], [[n, *last(n, "largest_weight")] for n in _CONTROLLERS]
            ),
        ]
    )
