"""Presents each classical method as an `Algorithm`."""

from functools import partial
from typing import Any

from qflock.job import Job
from qflock.methods import Algorithm
from qflock.methods.classic import catalogue, defaults, limits
from qflock.methods.classic.catalogue import Entry

_ACTING_KEYS = {"policy": ("policy", "behaviour"), "own": ("exploration",), "greedy": ("exploration", "behaviour")}


def _uses(entry: Entry, job: Job) -> set[str]:
    network = ("network", "hidden_sizes") if job.settings.model == "neural" else ()
    return {"model", "head", "features", *entry.keys, *network, *_ACTING_KEYS[entry.aim]}


def _algorithm(entry: Entry) -> Algorithm:
    fixed: dict[str, Any] = {"warmup_steps": 0}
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
