"""DQN with and without replay, and with and without a target network.

Each run is an ordinary run directory. A rerun keeps those that are finished and resumes those that are not.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qflock.envs.atari_scores import human_normalised, published_scores
from qflock.envs.making import find_spec
from qflock.errors import BadInput
from qflock.experiments.showing import COLOURS, band, explain_bands, panels, spread, table
from qflock.experiments.stored import is_finished, steps_done
from qflock.experiments.trial import ONE_CORE, Trial, job_for
from qflock.settings.reading import merge
from qflock.settings.schema import validate
from qflock.store.directory import RunDirectory
from qflock.studies import Results
from qflock.studies.lab import Lab

CELLS = {
    "both": {"replay.enabled": True, "target_network.enabled": True},
    "replay only": {"replay.enabled": True, "target_network.enabled": False},
    "target network only": {"replay.enabled": False, "target_network.enabled": True},
    "neither": {"replay.enabled": False, "target_network.enabled": False},
}
# The score is taken as the published ones were, with ε = 0.05.
_USUAL = ONE_CORE | {"eval": {"every_steps": None, "epsilon": 0.05}}
_DECIDED = ("algo", "env", "seed", "steps", *CELLS["both"])


@dataclass(frozen=True)
class Plan:
    seeds: int = 3
    steps: int = 300_000
    envs: tuple[str, ...] = ("PongNoFrameskip-v4",)
    settings: dict[str, Any] = field(default_factory=dict)  # for every run

    def __post_init__(self) -> None:
        named = not isinstance(self.envs, str) and all(isinstance(env, str) for env in self.envs)
        if not (named and 0 < len(self.envs) == len(set(map(_plain_name, self.envs)))):
            raise BadInput(f"envs: expected a list of different environment ids (got {self.envs!r})")
        for key in _DECIDED:
            if merge({key: ...}, self.settings) == merge(self.settings):
                raise BadInput(f"{key}: the study sets this itself")
        for env in self.envs:  # So that the last run is not refused after hours of the others.
            for cell in CELLS:
                if not job_for(self.run_settings(env, cell, 0))[1].settings.eval.episodes:
                    raise BadInput("eval.episodes: the study needs at least one, for its scores")

    def run_settings(self, env: str, cell: str, seed: int) -> dict[str, Any]:
        given = merge(self.settings)
        if not CELLS[cell]["replay.enabled"]:  # Then each step is trained on once.
            given["samples_per_step"] = 1
        return merge(_USUAL, given, CELLS[cell], {"env": env, "steps": self.steps, "seed": seed})


def _plain_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "-", text)


def _read(runs: list[RunDirectory], published: tuple[float, float] | None) -> Results:
    scores = [(run.summary() or {})["eval_return"] for run in runs]
    curves = [{row["steps"]: row["episode_return"] for row in run.metrics() if "episode_return" in row} for run in runs]
    return {
        "scores": scores,
        "human_normalised": [human_normalised(score, *published) for score in scores] if published else None,
        "curves": [{"steps": list(curve), "returns": list(curve.values())} for curve in curves],
    }


def measure(lab: Lab, plan: Plan) -> Results:
    """By environment: the published scores of random and human play, and each cell's scores and training curves."""
    seeds = lab.seeds(plan.seeds)
    runs = {
        (env, cell, seed): RunDirectory(lab.folder / "runs" / _plain_name(env) / f"{_plain_name(cell)}-{number}")
        for number, seed in enumerate(seeds, 1)
        for env in plan.envs
        for cell in CELLS
    }
    tasks = [Trial(run, plan.run_settings(*key)) for key, run in runs.items() if not is_finished(run)]
    title = f"Training {len(tasks)} of {len(runs)} runs, in {lab.folder / 'runs'}"
    lab.run(title, tasks, lambda: sum(map(steps_done, runs.values())) / (len(runs) * plan.steps))

    results = {}
    for env in plan.envs:
        published = published_scores(find_spec(validate({"env": env})))
        cells = {cell: _read([runs[env, cell, seed] for seed in seeds], published) for cell in CELLS}
        results[env] = {"random_and_human": published, "cells": cells}
    return results


def _draw_curves(axes: Axes, cells: Results) -> None:
    for number, (cell, found) in enumerate(cells.items()):
        curves = found["curves"]
        if all(curve["steps"] for curve in curves):  # Each run has ended an episode.
            steps = np.linspace(max(c["steps"][0] for c in curves), max(c["steps"][-1] for c in curves), 100)
            band(axes, steps, [np.interp(steps, c["steps"], c["returns"]) for c in curves], number, cell.capitalize())
    axes.set(xlabel="Steps", ylabel="Return of the last 20 training episodes")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    if axes.lines:
        axes.legend()


def _draw_scores(axes: Axes, found: Results) -> None:
    for number, cell in enumerate(found["cells"].values()):
        scores = cell["scores"]
        axes.plot(number + np.linspace(-0.15, 0.15, len(scores) + 2)[1:-1], scores, "o", color=COLOURS[number])
        axes.hlines(np.mean(scores), number - 0.3, number + 0.3, COLOURS[number])
    axes.set_xticks(range(len(CELLS)), [cell.capitalize().replace(" ", "\n", 1) for cell in CELLS])
    axes.set(xlabel="Each seed, and their mean", ylabel="Score of the last policy")
    if published := found["random_and_human"]:
        random, human = published
        for level in published:
            axes.axhline(level, color="0.6", linewidth=0.8, zorder=0)
        scales = (
            lambda score: human_normalised(score, random, human),
            lambda share: random + share * (human - random) / 100,
        )
        axes.secondary_yaxis("right", scales).set_ylabel("Human-normalised, % (random 0, human 100)")


def draw(results: Results) -> dict[str, Figure]:
    title = "DQN with replay and a target network, with either, and with neither"
    figure, grid = panels(title, len(results), 2, (12, 0.8 + 3.9 * len(results)), width_ratios=(3, 2))
    for (curves, scores), (env, found) in zip(grid, results.items(), strict=True):
        curves.set_title(env)
        _draw_curves(curves, found["cells"])
        _draw_scores(scores, found)
    explain_bands(figure, len(found["cells"]["both"]["scores"]))
    return {"dqn-ablation": figure}


def summarise(results: Results) -> str:
    rows = []
    for env, found in results.items():
        rows.append([env, *(spread(cell["scores"], ".1f") for cell in found["cells"].values())])
        if found["random_and_human"]:
            rows.append(
                ["human-normalised, %", *(spread(c["human_normalised"], "z.0f") for c in found["cells"].values())]
            )
    return table(["Mean score (range of seeds)", *map(str.capitalize, CELLS)], rows)
