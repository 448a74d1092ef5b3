"""DQN with and without replay, and with and without a target network."""

import re
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import qflock
from qflock.envs.atari_scores import human_normalised, published_scores
from qflock.envs.making import find_spec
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
# One core a run. The score is taken as the published ones were, with ε = 0.05.
_USUAL = {"actors": 0, "learner_threads": 1, "eval": {"every_steps": None, "epsilon": 0.05}}


@dataclass(frozen=True)
class Plan:
    seeds: int = 3
    steps: int = 300_000
    envs: tuple[str, ...] = ("PongNoFrameskip-v4",)
    settings: dict[str, Any] = field(default_factory=dict)


def _train(folder: Path, settings: dict[str, Any]) -> None:
    qflock.train(out=folder, quiet=True, **settings)


def measure(lab: Lab, plan: Plan) -> Results:
    runs = {
        lab.folder / "runs" / env / f"{cell.replace(' ', '-')}-{number}": merge(
            _USUAL, plan.settings, CELLS[cell], {"env": env, "steps": plan.steps, "seed": seed}
        )
        for number, seed in enumerate(lab.seeds(plan.seeds), 1)
        for env in plan.envs
        for cell in CELLS
    }
    lab.run("Training", [partial(_train, *run) for run in runs.items()])
    return {}


def draw(results):
    return {}


def summarise(results):
    return ""
