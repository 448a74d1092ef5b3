"""`qflock sweep` and `qflock report`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import qflock
from qflock.cli.common import Algo, Assignments, Preset, Quiet, Steps, Until, gathered, number, reporting


def sweep(
    out: Annotated[Path, Option(metavar="DIR", help="The sweep's folder. A rerun trains only what it lacks.")],
    target: Annotated[
        str | None,
        Argument(metavar="TARGET", help="As for train. A YAML file may also hold grid and seeds."),
    ] = None,
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=[A,B]", help="A setting and its values; repeat it for more settings.")
    ] = None,
    seeds: Annotated[str | None, Option(metavar="N", help="Runs of each cell; by default 1.")] = None,
    seed: Annotated[str | None, Option(metavar="S", help="The first seed; by default 0.")] = None,
    workers: Annotated[str | None, Option(metavar="K", help="Runs side by side; by default one a core.")] = None,
    algo: Algo = None,
    preset: Preset = None,
    steps: Steps = None,
    until_return: Until = None,
    ray_address: Annotated[
        str | None, Option(metavar="ADDRESS", help="Train on this Ray cluster: HOST:PORT, or auto.")
    ] = None,
    assignments: Assignments = None,
    quiet: Quiet = False,
) -> None:
    """Train a grid of settings and seeds."""
    with reporting(out, "the same command carries the sweep on"):
        numbers = {"steps": steps, "seed": seed, "until_return": until_return}
        settings = gathered(assignments, numbers, algo=algo, preset=preset, ray_address=ray_address)
        sizes = {"seeds": number("seeds", seeds), "workers": number("workers", workers)}
        done = qflock.sweep(target, out=out, grid=_grid(grid or []), quiet=quiet, **sizes, **settings)
    trained, count = len(done.trained), len(done.runs)
    print(f"Trained {trained} of {count} runs; {count - trained} were finished before.")
    print(f"Saved in {done.folder}")


def _grid(assignments: list[str]) -> dict[str, Any]:
    from qflock.settings.reading import from_assignment

    grid: dict[str, Any] = {}
    for axis in map(from_assignment, assignments):
        for key in axis.keys() & grid.keys():
            raise qflock.BadInput(f"grid: {key} is given twice; put all its values in one list")
        grid |= axis
    return grid


def report(
    directories: Annotated[list[Path], Argument(metavar="DIR...", help="Runs, or folders of runs.")],
    out: Annotated[Path, Option(metavar="DIR", help="For the pictures and CSV files.")] = Path("report"),
    metric: Annotated[str, Option(metavar="NAME", help="What the curves show.")] = "episode_return",
) -> None:
    """Compare runs, with tables and learning curves."""
    with reporting(out, "no run was changed"):
        made = qflock.report(*directories, out=out, metric=metric)
    print(f"{made.text}\n\nSaved in {made.folder}")
