"""From a study's name to a folder with its results and figures."""

import dataclasses
import json
import math
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any, NamedTuple

import numpy as np

from qflock import __version__, studies
from qflock.errors import BadInput
from qflock.experiments.planning import whole
from qflock.experiments.showing import save
from qflock.interrupts import Interrupts
from qflock.machine import cores
from qflock.store import claiming, files
from qflock.store.directory import RunDirectory
from qflock.studies.lab import Lab

FORMAT_VERSION = 1
_LIBRARIES = ("ale-py", "gymnasium", "matplotlib", "numba", "numpy", "scipy", "torch")


class Outcome(NamedTuple):
    folder: Path
    results: studies.Results
    figures: list[Path]
    summary: str


def study(
    name: str,
    /,
    *,
    out: str | os.PathLike[str] | None = None,
    seed: int = 0,
    workers: int | None = None,
    quiet: bool = False,
    **sizes: Any,
) -> Outcome:
    """Run a study, and write its results.json and figures.

    Args:
        name: One of `qflock.studies.STUDIES`.
        out: A folder that is new, empty, or holds this very study. By default, runs/NAME-seed-SEED.
        seed: Decides every random stream.
        workers: Processes that run side by side; by default one a core. With 0, all runs in this one.
        quiet: Show no progress.
        sizes: Changes to the study's `Plan`, such as `seeds=3`.
    """
    module = studies.find(name)
    workers = cores() if workers is None else workers
    plan = _plan(module, name, sizes)
    seed = whole("seed", seed, 0)
    request = _plain({"study": name, "seed": seed, "plan": dataclasses.asdict(plan)})
    folder = Path(f"runs/{name}-seed-{seed}" if out is None else out).expanduser().absolute()
    lab = Lab(folder, seed, whole("workers", workers, 0), quiet)
    with Interrupts().caught(), _claimed(folder, request):
        with closing(lab):
            results = _plain(module.measure(lab, plan))
        versions = {"qflock": __version__, "python": python_version()} | {key: version(key) for key in _LIBRARIES}
        document = {"format_version": FORMAT_VERSION, **request, "versions": versions, "results": results}
        files.write_atomically(folder / "results.json", (json.dumps(document, allow_nan=False) + "\n").encode())
        figures = []
        for stem, figure in module.draw(results).items():
            figures.append(save(figure, folder / f"{stem}.png"))
    return Outcome(folder, results, figures, module.summarise(results))


def _plan(module: studies.Study, name: str, sizes: dict[str, Any]) -> Any:
    usual = {field.name: field.default for field in dataclasses.fields(module.Plan)}
    for key in sizes.keys() - usual.keys():
        raise BadInput(f"{key}: {name} does not take this; it takes {', '.join(usual)}")
    return module.Plan(**{key: whole(key, size, 1) if type(usual[key]) is int else size for key, size in sizes.items()})


@contextmanager
def _claimed(folder: Path, request: dict[str, Any]) -> Iterator[None]:
    """Hold a folder that is new, or that the same request made."""
    marker, directory = folder / "study.json", RunDirectory(folder)
    if not marker.is_file():
        claiming.refuse_if_used(directory, "Choose another")
    with claiming.locked(directory):
        if marker.is_file() and (theirs := files.read_json(marker)) != request:
            raise BadInput(f"out: {folder} holds another study, {json.dumps(theirs)}. Choose another folder")
        files.write_json(marker, request)
        yield


def _plain(value: Any) -> Any:
    """As JSON holds it. A number that is not finite, as after a divergence, becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if not isinstance(value, str | int | float | None):
        raise BadInput(f"a study records its settings, so they must be plain data (got {value!r})")
    return None if isinstance(value, float) and not math.isfinite(value) else value
