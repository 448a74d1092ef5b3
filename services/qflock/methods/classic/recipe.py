"""Presents each classical method as an `Algorithm`."""

from functools import partial
from typing import Any

from qflock.job import Job
from qflock.methods import Algorithm
from qflock.methods.classic import catalogue, defaults, limits
from qflock.methods.classic.catalogue import Entry
from qflock.methods.features.kinds import OPTIONS


def _uses(entry: Entry, job: Job) -> set[str]:
    settings = job.settings
    kind = settings.features.kind
    options = OPTIONS.get(kind, ("joint",)) if isinstance(kind, str) else ("joint",)
    keys = {"model", "head", "schedules_count", *entry.keys}
    keys |= {f"features.{name}" for name in ("kind", "constant", *options)}
    if settings.model == "neural":
        keys |= {"network", "hidden_sizes"} | ({"network_kwargs"} if settings.network != "mlp" else set())
    if entry.aim == "policy":
        keys |= {"policy", "behaviour"}
    elif entry.aim == "greedy":
        keys.add("behaviour")
    if entry.aim != "policy" and settings.behaviour is None:
        keys.add("exploration")
    if settings.solver.kind in ("least-squares", "plain"):
        keys.discard("solver.ridge")
    if settings.algo == "batch-ls" and settings.solver.rule == "average":
        keys -= {"learning_rate", "optimizer", "initial_weights"}
    if "initial_weights" in keys:
        keys.add("start_from")
    if settings.targets == "oracle":
        keys -= {"trace_decay", "trace", "view"}
    return keys


def _algorithm(entry: Entry) -> Algorithm:
    fixed: dict[str, Any] = {"warmup_steps": 0, "n_step": 1}
    if entry.monte_carlo:
        fixed |= {"trace_decay": 1.0, "view": "forward" if entry.rule else "backward"}
    return Algorithm(
        [partial(layer, entry) for layer in defaults.LAYERS],
        partial(_uses, entry),
        partial(limits.check, entry),
        catalogue.method,
        catalogue.q_function,
        fixed,
        predicts=entry.aim == "policy",
        on_policy=entry.aim == "own",
    )


ALGORITHMS = {name: _algorithm(entry) for name, entry in catalogue.ENTRIES.items()}
