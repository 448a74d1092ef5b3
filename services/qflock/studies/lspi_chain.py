"""Least-squares policy iteration on Lagoudakis and Parr's chain of 50 states."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from qflock.arrays import Array
from qflock.experiments.showing import COLOURS, band, explain_bands, panels, table
from qflock.methods.classic.lspi import LSPI
from qflock.studies import Results
from qflock.studies.exact import evenly, every_step
from qflock.studies.lab import Lab
from qflock.studies.rig import Rig, rigged

_GAUSSIANS = {"kind": "rbf", "bins": 10, "width": 4 / (49 / 9), "constant": True}  # σ is 4 states.
CHAIN = {"env": "qflock/Chain50-v0", "algo": "lspi", "features": _GAUSSIANS, "gamma": 0.9, "steps": 10_000}
_ACTIONS = ("left", "right")
_TIE = 1e-4  # In states 10 and 41 both actions are this close to the best.


@dataclass(frozen=True)
class Plan:
    seeds: int = 20


def on_the_model(rig: Rig) -> Iterator[dict[str, float]]:
    """LSPI's iterations, with every state and action known exactly."""
    assert isinstance(rig.method, LSPI)
    return rig.method.fit(every_step(rig, evenly(rig)))


def on_samples(rig: Rig) -> Iterator[dict[str, float]]:
    return (rig.method.report() for iterated in rig.learning() if iterated)


def value_ratio(rig: Rig, policy: Array) -> float:
    """The policy's values over the optimal ones, each summed over the states."""
    return float(rig.truth.model.state_values(policy, rig.job.settings.gamma).sum() / rig.truth.values.max(1).sum())


def _followed(rig: Rig, iterations: Iterable[dict[str, float]], first_policy: list[float]) -> Results:
    """Each iteration's fit, the true values of the policy that it evaluated, and the policy that it then chose."""
    model, best, gamma = rig.truth.model, rig.truth.values, rig.job.settings.gamma
    policy, history = np.tile(first_policy, (len(best), 1)), []
    for figures in iterations:
        fitted, true = rig.values(), model.action_values(policy, gamma)
        policy = np.eye(2)[actions := fitted.argmax(1)]
        history.append(
            {
                "fitted": fitted.round(4),
                "true": true.round(4),
                "policy": actions,
                "optimal_states": ((best * policy).sum(1) > best.max(1) - _TIE).sum(),
                "value_ratio": value_ratio(rig, policy),
            }
        )
        ending = "cycles" if figures["cycling"] else "unsettled" if figures["policy_changes"] else "converges"
    return {"iterations": history, "ending": ending, "optimal_values": best}


def _sampled(seed: int) -> Results:
    with rigged(CHAIN, {"seed": seed}) as rig:
        return _followed(rig, on_samples(rig), [0.5, 0.5])


def _exact(gamma: float) -> Results:
    with rigged(CHAIN, {"gamma": gamma, "policy": [1, 0]}) as rig:
        return _followed(rig, on_the_model(rig), [1, 0])


def measure(lab: Lab, plan: Plan) -> Results:
    gammas = (0.9, 0.95)
    tasks = [
        *(partial(_exact, gamma) for gamma in gammas),
        *(partial(_sampled, seed) for seed in lab.seeds(plan.seeds)),
    ]
    runs = lab.run("Iterating on the chain", tasks)
    return {"exact": dict(zip(map(str, gammas), runs, strict=False)), "sampled": runs[len(gammas) :]}


def _draw_values(history: list[Results]) -> Figure:
    title = "LSPI on the 50-state chain: the fitted Q, and the true Q of the policy being evaluated"
    rows = math.ceil(len(history) / 3)
    figure, grid = panels(title, rows, 3, (12, 1 + 2.5 * rows))
    for number, (axes, iteration) in enumerate(zip(grid.flat, history, strict=False), 1):
        for key, dashes in (("fitted", "-"), ("true", "--")):
            for values, action, colour in zip(np.transpose(iteration[key]), _ACTIONS, COLOURS, strict=False):
                axes.plot(range(1, 51), values, dashes, color=colour, label=f"{action}, {key}")
        axes.set(title=f"Iteration {number}", xlabel="State", ylabel="Q")
    for axes in grid.flat[len(history) :]:
        axes.remove()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _draw_policies(runs: list[Results]) -> Figure:
    title = "LSPI on the 50-state chain: the greedy policy after each iteration"
    figure, ((strips, curve),) = panels(title, 1, 2, (12, 4.2), width_ratios=(2, 1))
    gaps = np.diff(runs[0]["optimal_values"])[:, 0]
    policies = [*(iteration["policy"] for iteration in runs[0]["iterations"]), np.where(abs(gaps) < _TIE, 2, gaps > 0)]
    colours = (*COLOURS[:2], "0.9")
    names = [*map(str, range(1, len(policies))), "optimal"]
    strips.pcolormesh(range(1, 51), range(len(names)), policies, cmap=ListedColormap(colours), vmin=0, vmax=2, ec="w")
    strips.set(title="The first seed", xlabel="State", ylabel="Iteration", yticks=range(len(names)), yticklabels=names)
    strips.invert_yaxis()
    keys = [Patch(color=colour, label=name) for colour, name in zip(colours, (*_ACTIONS, "either"), strict=True)]
    strips.legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1))

    longest = max(len(run["iterations"]) for run in runs)
    counts = [[iteration["optimal_states"] for iteration in run["iterations"]] for run in runs]
    band(
        curve,
        range(1, longest + 1),
        [np.pad(c, (0, longest - len(c)), "edge") for c in counts],
        0,
        "",
        median=True,
        marker="o",
    )
    curve.set(title="Every seed", xlabel="Iteration", ylabel="States with an optimal action")
    curve.locator_params(integer=True)
    explain_bands(figure, len(runs), median=True)
    return figure


def draw(results: Results) -> dict[str, Figure]:
    runs = results["sampled"]
    return {"lspi-chain-values": _draw_values(runs[0]["iterations"]), "lspi-chain-policy": _draw_policies(runs)}


def summarise(results: Results) -> str:
    groups = {"10,000 samples, γ 0.9": results["sampled"]}
    groups |= {f"The exact model, γ {gamma}": [run] for gamma, run in results["exact"].items()}
    rows = [
        [
            name,
            *(f"{sum(run['ending'] == ending for run in runs)} of {len(runs)}" for ending in ("converges", "cycles")),
            f"{np.median([len(run['iterations']) for run in runs]):g}",
            *(
                f"{np.median([run['iterations'][-1][key] for run in runs]):.4g}"
                for key in ("optimal_states", "value_ratio")
            ),
        ]
        for name, runs in groups.items()
    ]
    return table(["Medians", "Converge", "Cycle", "Iterations", "Optimal states", "Share of the optimal value"], rows)
