"""Linear Sarsa on Mountain Car, with tiles and with radial basis functions."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from qflock.arrays import Array
from qflock.experiments.showing import band, explain_bands, panels, spread, table
from qflock.policy import Policy
from qflock.studies import Results
from qflock.studies.crowd import Crowd
from qflock.studies.lab import Lab
from qflock.studies.rig import Rig, rigged

_SARSA = {"env": "qflock/MountainCar-v0", "algo": "sarsa", "gamma": 1, "exploration": {"start": 0, "end": 0}}
_TILES = {"features": {"kind": "tiles", "tilings": 8, "bins": [8, 8]}, "learning_rate": 0.5 / 8}
AGENTS = {
    "Tiles, λ = 0": _TILES,
    "Tiles, λ = 0.9": _TILES | {"trace_decay": 0.9, "trace": "replacing"},
    "RBFs, λ = 0.9": {"features": {"kind": "rbf", "bins": [8, 8]}, "learning_rate": 0.02, "trace_decay": 0.9},
}
_WITH_SURFACES = ("Tiles, λ = 0", "RBFs, λ = 0.9")
_EARLY_STEP = 400  # The car is still swinging in the valley.
_POSITIONS, _VELOCITIES = np.linspace(-1.2, 0.5, 41), np.linspace(-0.07, 0.07, 41)


@dataclass(frozen=True)
class Plan:
    seeds: int = 10
    tile_episodes: int = 500
    rbf_episodes: int = 100
    chunk_length: int = 1  # Steps between looks at the weights. 1 is the textbook's loop.


def _cost_to_go(rig: Rig) -> Array:
    """−max Q for the crowd's first run: [velocities, positions]"""
    states = [((position, velocity), 0) for velocity in _VELOCITIES for position in _POSITIONS]
    return -Policy(rig.job, rig.method.weights()).batch_values(states).reshape(len(_VELOCITIES), -1).round(2)


def _learn(agent: str, runs: int, episodes: int, chunk_length: int, seed: int) -> Results:
    crowd = Crowd(runs)
    surfaces: dict[str, Array] = {}
    due = sorted({round(episodes ** (third / 3)) for third in (1, 2, 3)})
    settings = crowd.settings(AGENTS[agent] | {"steps": 10**12})
    with rigged(_SARSA, settings, {"chunk_length": chunk_length, "seed": seed}) as rig:
        for _ in rig.learning():
            if not surfaces and rig.steps >= runs * _EARLY_STEP:
                surfaces[f"step {rig.steps // runs}"] = _cost_to_go(rig)
            if due and len(crowd.returns[0]) >= due[0]:
                surfaces[f"episode {due.pop(0)}"] = _cost_to_go(rig)
            if crowd.episodes >= episodes:
                break
    return {"lengths": [[-round(total) for total in run[:episodes]] for run in crowd.returns], "surfaces": surfaces}


def measure(lab: Lab, plan: Plan) -> Results:
    """By agent: each seed's episode lengths, and the first seed's surfaces."""
    tasks = []
    for agent, settings in AGENTS.items():
        tiled = settings["features"] is _TILES["features"]  # Only sparse features can be shared out in a crowd.
        runs, episodes = (plan.seeds, plan.tile_episodes) if tiled else (1, plan.rbf_episodes)
        seeds = lab.seeds(plan.seeds // runs)
        tasks += [partial(_learn, agent, runs, episodes, plan.chunk_length, seed) for seed in seeds]
    agents: Results = {}
    for task, found in zip(tasks, lab.run("Driving up the mountain", tasks), strict=True):
        agents.setdefault(task.args[0], found | {"lengths": []})["lengths"] += found["lengths"]
    return {"positions": _POSITIONS, "velocities": _VELOCITIES, "agents": agents}


def draw(results: Results) -> dict[str, Figure]:
    title = "Mountain Car: the cost-to-go, −max Q, as one run of Sarsa learns"
    surfaces, grid = panels(title, 2, 4, (13, 6.6), subplot_kw={"projection": "3d"})
    surfaces.set_layout_engine("constrained", rect=(0, 0.02, 0.97, 0.97))  # It cannot see the labels in 3D.
    mesh = np.meshgrid(results["positions"], results["velocities"])
    for row, agent in zip(grid, _WITH_SURFACES, strict=True):
        for axes, (moment, costs) in zip(row, results["agents"][agent]["surfaces"].items(), strict=False):
            axes.plot_surface(*mesh, np.array(costs), cmap="viridis", linewidth=0, antialiased=False)
            axes.set(title=f"{agent}: {moment}", xlabel="Position", ylabel="Velocity", zlabel="Steps to go")
            axes.set(xticks=(-1.2, -0.5, 0.5), yticks=(-0.07, 0, 0.07))
            axes.view_init(42, -62)
            axes.set_box_aspect((1, 1, 0.6), zoom=0.86)

    curves, ((axes,),) = panels("Mountain Car: Sarsa's learning curves", 1, 1, (8, 4.6))
    for number, (agent, found) in enumerate(results["agents"].items()):
        lengths = np.array(found["lengths"])
        starts = np.unique(np.geomspace(1, lengths.shape[1], 40, endpoint=False).astype(int)) - 1
        widths = np.diff(starts, append=lengths.shape[1])
        band(axes, starts + (widths + 1) / 2, np.add.reduceat(lengths, starts, 1) / widths, number, agent)
    axes.set(xlabel="Episode (neighbours are averaged)", ylabel="Steps to the goal", xscale="log", yscale="log")
    axes.set_yticks(ticks := (100, 200, 400, 800, 1600), map(str, ticks))
    axes.set_yticks((), minor=True)
    axes.legend()
    explain_bands(curves, len(lengths))
    return {"mountain-car-surfaces": surfaces, "mountain-car-curves": curves}


def summarise(results: Results) -> str:
    rows = []
    for agent, found in results["agents"].items():
        lengths = np.array(found["lengths"])
        start = (episodes := lengths.shape[1]) * 4 // 5
        rows.append([agent, f"{start + 1} to {episodes}", spread(lengths[:, start:].mean(1), ".0f")])
    return table(["Sarsa", "Episodes", "Mean steps (range of seeds)"], rows)
