"""Should we bootstrap? Performance against λ, each at its best step size."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from qflock.arrays import Array
from qflock.errors import BadInput
from qflock.experiments.showing import COLOURS, band, explain_bands, panels, style, table
from qflock.methods.classic.incremental import Incremental
from qflock.methods.classic.steps import Batch
from qflock.studies import Results
from qflock.studies.crowd import Crowd
from qflock.studies.lab import Lab
from qflock.studies.rig import rigged, rms
from qflock.studies.tuning import Tuned, tuned

TRACES = {
    "accumulating": {"trace": "accumulating"},
    "replacing": {"trace": "replacing"},
    "true online": {"view": "true-online"},
}
_SARSA = {"algo": "sarsa", "gamma": 1, "exploration": {"start": 0, "end": 0}, "chunk_length": 2}
_WALK = {"env": "qflock/RandomWalk19-v0", "algo": "td", "gamma": 1}
_WALK_EPISODES = 10


@dataclass(frozen=True)
class Problem:
    cost: str
    guess: float  # A good step size at λ = 0, times the number of active features.
    settings: dict[str, Any]  # A run that needs more than its `steps` for its episodes counts as failed.
    episodes: int | None = None  # Without any, the cost is the number of episodes that end.
    decays: tuple[float, ...] = (0, 0.5, 0.8, 0.9, 0.95, 1)
    traces: tuple[str, ...] = ("accumulating", "replacing")


def _tiled(env: str, tilings: int, steps: int) -> dict[str, Any]:
    """Greedy Sarsa(1) can circle for ever, so an episode is cut, and bootstraps, after 2,000 steps."""
    features = {"kind": "tiles", "tilings": tilings, "bins": [tilings, tilings]}
    return {"env": env, "features": features, "steps": steps, "max_episode_steps": 2000}


_BOXES = {"env": "qflock/CartPoleBoxes-v0", "features": {"kind": "table"}, "gamma": 0.95, "steps": 20_000}
PROBLEMS = {
    "Mountain Car": Problem("Steps an episode, first 50", 1.1, _tiled("qflock/MountainCar-v0", 8, 45_000), 50),
    "Random walk": Problem(
        "RMS error, first 10 episodes", 0.8, _WALK, decays=(0, 0.4, 0.8, 0.9, 0.95, 1), traces=tuple(TRACES)
    ),
    "Puddle world": Problem("Cost an episode, first 40", 1.1, _tiled("qflock/PuddleWorld-v0", 5, 80_000), 40),
    "Cart-pole": Problem("Falls in 20,000 steps", 0.4, _BOXES | {"chunk_length": 4}),
}


@dataclass(frozen=True)
class Plan:
    seeds: int = 10  # The random walk is cheap and noisy, and has ten times as many.
    problems: tuple[str, ...] = tuple(PROBLEMS)
    traces: tuple[str, ...] = tuple(TRACES)
    decays: tuple[float, ...] = ()  # By default, each problem's own.

    def __post_init__(self) -> None:
        for key, chosen, known in (("problems", self.problems, PROBLEMS), ("traces", self.traces, TRACES)):
            if not chosen or not set(chosen) <= set(known):
                raise BadInput(f"{key}: expected some of {list(known)} (got {chosen!r})")
        for name in self.problems:
            if not set(self.traces) & set(PROBLEMS[name].traces):
                raise BadInput(f"traces: {name} has only {list(PROBLEMS[name].traces)}")
        listed = isinstance(self.decays, list | tuple) and len(self.decays) <= len(COLOURS)
        if not (listed and all(isinstance(decay, int | float) and 0 <= decay <= 1 for decay in self.decays)):
            raise BadInput(f"decays: expected up to {len(COLOURS)} numbers from 0 to 1 (got {self.decays!r})")


def control_costs(problem: Problem, seeds: int, settings: dict[str, Any], rate: float) -> Array | None:
    """What each seed's run of Sarsa(λ) cost."""
    crowd, episodes = Crowd(seeds), problem.episodes
    step_size = {"learning_rate": rate / problem.settings["features"].get("tilings", 1)}
    with rigged(_SARSA, crowd.settings(problem.settings), settings, step_size) as rig:
        for _ in rig.learning():
            if episodes and crowd.episodes >= episodes:
                return np.array([-np.mean(returns[:episodes]) for returns in crowd.returns])
    return None if episodes else np.array([len(returns) for returns in crowd.returns])


@lru_cache(1)
def _walks(runs: int, seed: int) -> tuple[list[Batch], Array]:
    """Episodes, and the true values. The policy is fixed, so every λ and step size can learn from the same ones."""
    with rigged(_WALK, {"episodes": runs * _WALK_EPISODES, "offline": True, "seed": seed}) as rig:
        assert isinstance(rig.method, Incremental)
        batches = map(rig.method.frame, rig.collect())  # Offline, a batch is a whole episode or nothing.
        return [batch for batch in batches if len(batch.steps.now)], rig.truth.values[:, 0]


def _tune_walk(runs: int, settings: dict[str, Any], guess: float) -> Tuned:
    episodes, truth = _walks(runs, settings["seed"])

    def errors(rate: float) -> Array:
        learned = []
        with rigged(_WALK, settings, {"learning_rate": rate}) as rig:
            assert isinstance(rig.method, Incremental)
            for number, episode in enumerate(episodes):
                if number % _WALK_EPISODES == 0:
                    rig.method.q.initialise()
                rig.method.absorb(episode, 0)
                learned.append(rig.method.weights()["w"])
        return np.asarray(rms(np.array(learned) - truth).reshape(runs, -1).mean(1))

    return tuned(errors, guess)


def _tune(name: str, trace: str, decay: float, seeds: int, seed: int) -> Results:
    problem, settings = PROBLEMS[name], {"trace_decay": decay, "seed": seed, **TRACES[trace]}
    guess = problem.guess * (1 - decay**2 / 2 if trace == "replacing" else max(1 - decay, 0.01) ** 0.6)
    if problem.settings is _WALK:
        return _tune_walk(10 * seeds, settings, guess)._asdict()
    return tuned(partial(control_costs, problem, seeds, settings), guess)._asdict()


def measure(lab: Lab, plan: Plan) -> Results:
    """By problem and trace, a list with an entry for each λ."""
    cells = {
        (name, trace, decay): (name, trace if decay else "accumulating", decay)  # At λ = 0 all traces are alike.
        for name in plan.problems
        for trace in PROBLEMS[name].traces
        for decay in plan.decays or PROBLEMS[name].decays
        if trace in plan.traces
    }
    distinct = list(dict.fromkeys(cells.values()))
    tasks = [partial(_tune, *cell, plan.seeds, *lab.seeds(1)) for cell in distinct]
    found = dict(zip(distinct, lab.run("Finding the best step size for each λ", tasks), strict=True))
    results: Results = {name: {} for name in plan.problems}
    for (name, trace, decay), cell in cells.items():
        entry = found[cell]
        cost = None if entry["best"] is None else np.mean(entry["costs"][entry["best"]])
        results[name].setdefault(trace, []).append({"lambda": decay, "cost": cost, **entry})
    return results


def _draw_best(results: Results) -> Figure:
    figure, grid = panels("Performance against λ, at the best step size (lower is better)", 2, 2, (10, 7))
    counts = set()
    for axes, (name, traces) in zip(grid.flat, results.items(), strict=False):
        for number, (trace, entries) in enumerate(traces.items()):
            if sound := [entry for entry in entries if entry["best"] is not None]:
                failed = ", ".join(f"{entry['lambda']:g}" for entry in entries if entry["best"] is None)
                runs = np.transpose([entry["costs"][entry["best"]] for entry in sound])
                counts.add(len(runs))
                label = trace + f" (fails at λ = {failed})" * bool(failed)
                band(axes, [entry["lambda"] for entry in sound], runs, number, label, marker="os^"[number])
        axes.set(title=name, xlabel="λ", ylabel=f"{PROBLEMS[name].cost} (log scale)", yscale="log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("{x:g}")
        axes.legend()
    explain_bands(figure, " or ".join(map(str, sorted(counts))))
    return figure


def _draw_rates(results: Results) -> Figure:
    title = "The mean cost at each step size whose runs all finished"
    figure, grid = panels(title, 2, len(results), (13, 7.5))
    for column, (name, traces) in zip(grid.T, results.items(), strict=True):
        for axes, (trace, entries) in zip(column, traces.items(), strict=False):
            for number, entry in enumerate(entries):
                means = [np.nan if costs is None else np.mean(costs) for costs in entry["costs"]]
                label = f"λ = {entry['lambda']:g}" + " fails" * (entry["best"] is None)
                axes.plot(entry["rates"], means, marker=".", label=label, **style(number))
            axes.set(title=f"{name}, {trace}", xlabel="α × active features", ylabel=PROBLEMS[name].cost, xscale="log")
            if best := [entry["cost"] for entry in entries if entry["best"] is not None]:
                axes.set_ylim(
                    0.8 * min(best), 1.6 * min(max(best), 4 * min(best))
                )  # A run that nearly diverged would flatten the rest.
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
            axes.legend(fontsize=7, ncols=3, loc="upper center", bbox_to_anchor=(0.5, -0.22), columnspacing=0.8)
    return figure


def draw(results: Results) -> dict[str, Figure]:
    return {"lambda": _draw_best(results), "lambda-step-sizes": _draw_rates(results)}


def summarise(results: Results) -> str:
    tables = []
    for name, traces in results.items():
        rows = [
            [trace, *("fails" if entry["cost"] is None else f"{entry['cost']:.3g}" for entry in entries)]
            for trace, entries in traces.items()
        ]
        decays = [f"{entry['lambda']:g}" for entry in next(iter(traces.values()), [])]
        tables.append(f"{name}: {PROBLEMS[name].cost}\n{table(['λ', *decays], rows)}")
    return "\n\n".join(tables)
