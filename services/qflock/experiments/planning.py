"""From a sweep's request to its runs, each checked and given a directory. It writes nothing."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from qflock.errors import BadInput
from qflock.experiments import stored
from qflock.experiments.grid import Axes, axes_of, cells_of, describe, folder_name
from qflock.experiments.trial import ONE_CORE, Trial, job_for
from qflock.launch.training import gather
from qflock.rpc.address import Address
from qflock.settings.live import PLACEHOLDER, copied, plainest, storable
from qflock.settings.reading import flattened, from_target, merge
from qflock.settings.schema import validate
from qflock.store import claiming, given
from qflock.store.directory import RunDirectory

Plan = list[tuple[Trial, stored.Flat]]  # each run, with the settings that it will have stored


def whole(key: str, value: Any, least: int) -> int:
    numeric = isinstance(value, int | float | np.integer) and not isinstance(value, bool)
    if not (numeric and least <= value < 2**63 and value == int(value)):
        raise BadInput(f"{key}: expected a whole number from {least} up (got {value!r})")
    return int(value)


@dataclass(frozen=True)
class Request:
    settings: dict[str, Any]
    axes: Axes
    seeds: int
    ray_address: str | None

    @classmethod
    def read(cls, target: Any, grid: Any, seeds: Any, settings: Mapping[str, Any]) -> Self:
        """What is given beside a file wins over the file, whether it fixes a setting or varies it."""
        written = {} if target is None else from_target(target)
        axes, fixed = axes_of({} if grid is None else grid), flattened(merge(settings))
        for key in axes.keys() & fixed.keys():
            raise BadInput(f"{key}: it is in the grid, so it cannot also be set")
        axes = {key: values for key, values in axes_of(written.pop("grid", {})).items() if key not in fixed} | axes
        written_seeds = written.pop("seeds", 1)
        seeds = whole("seeds", written_seeds if seeds is None else seeds, 1)
        if "seed" in axes and seeds > 1:
            raise BadInput("seeds: the grid lists the seeds itself")
        for key in axes.keys() & {"ray_address", "redis"}:
            raise BadInput(f"grid: {key} is an address, and is never stored, so it cannot be varied")
        beside = Path(target).parent if isinstance(target, str | Path) else Path()
        common = merge(ONE_CORE, given.loaded(plainest(written), beside), settings)
        address = validate({"ray_address": common.pop("ray_address", None)}).ray_address
        if address and address != "auto":
            Address.parse("ray_address", address)
        return cls(common, axes, seeds, address)


def plan(request: Request, folder: Path) -> Plan:
    planned: Plan = []
    known: dict[str, dict[str, Any]] = {}
    for cell in cells_of(request.axes, request.seeds):
        try:
            runs = _runs_of(request, cell, folder)
        except BadInput as error:
            raise BadInput(f"{error}\nin the cell {describe(cell)}" if cell else error) from error
        if (twin := known.setdefault(stored.identity(runs[0][1]), cell)) is not cell:
            raise BadInput(f"grid: the cells {describe(twin)} and {describe(cell)} have the same settings")
        planned += runs
    return sorted(planned, key=lambda run: run[1]["seed"])  # So that a sweep that is cut off has some of every cell.


def _runs_of(request: Request, cell: dict[str, Any], folder: Path) -> Plan:
    asked = gather(None, merge(request.settings, cell))
    if not isinstance(asked.get("data"), str | None):
        raise BadInput("data: a sweep takes a run directory. Train once on your episodes, and give that run")
    spec, job = job_for(asked)
    settings = job.settings
    if settings.actors:
        raise BadInput("actors: each run of a sweep is one lock-step task, so set actors=0. Use workers for more cores")
    if settings.metrics_port:
        raise BadInput("metrics_port: the runs of a sweep cannot share a port")
    config = storable(settings)  # Resolved here, so that no default depends on the node that a run lands on.
    for key, value in flattened(config).items():
        if value == PLACEHOLDER:
            raise BadInput(
                f"{key}: a live Python object is not stored, so a rerun could not tell whether it has changed. "
                "Put it in a module, and name it as module:Class"
            )
    policies = {key: value for key, value in copied(settings).items() if key != "data"}
    flat = stored.flat(json.loads(json.dumps(config)), {key: p.arrays for key, p in policies.items()}, job.task.log)
    config["data"] = asked.get("data")
    home = folder / folder_name({key: value for key, value in cell.items() if key != "seed"})
    registered = None if settings.env is None or ":" in settings.env else spec
    whole("seed", settings.seed + request.seeds - 1, 0)
    return [
        (
            Trial(RunDirectory(home / f"seed-{seed}"), config | policies | {"seed": seed}, registered),
            flat | {"seed": seed},
        )
        for seed in range(settings.seed, settings.seed + request.seeds)
    ]


def placed(planned: Plan, folder: Path) -> list[Trial]:
    """A run that the folder already has is known by its settings, since a new key in the grid changes the names."""
    found = {run.path: stored.settings_of(run) for run in stored.runs_under(folder)}
    paths = {stored.identity(settings): path for path, settings in found.items()}
    trials = []
    for trial, wanted in planned:
        if path := paths.get(stored.identity(wanted)):
            trial = replace(trial, run=RunDirectory(path))
        elif theirs := found.get(trial.run.path):
            keys = [key for key in wanted | theirs if stored.differs(key, wanted, theirs)][:3]
            before, now = (describe({key: values.get(key) for key in keys}) for values in (theirs, wanted))
            raise BadInput(f"out: {trial.run.path} was trained with {before}, not {now}. Choose another folder")
        else:
            claiming.refuse_if_used(trial.run, "Move it away")
        trials.append(trial)
    return trials
