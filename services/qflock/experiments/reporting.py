"""`report`: from run directories to tables, curves and their caveats."""

import os
from pathlib import Path
from typing import NamedTuple

from qflock.errors import BadInput
from qflock.experiments import plots, tables
from qflock.experiments.caveats import caveats
from qflock.experiments.grouping import grouped
from qflock.experiments.records import read_all
from qflock.experiments.showing import save
from qflock.experiments.stored import SWEEP_FILE, swept_keys
from qflock.store import files

_USUAL_METRIC = "episode_return"
_OPTIONAL_FILES = ("curves-steps.png", "curves-time.png", "atari.csv", "atari.png")


class Report(NamedTuple):
    folder: Path
    files: list[Path]
    runs: list[tables.Row]  # These three are the rows of the CSV files.
    groups: list[tables.Row]
    atari: list[tables.Row]
    notes: list[str]
    text: str


def report(
    *directories: str | os.PathLike[str], out: str | os.PathLike[str] = "report", metric: str = _USUAL_METRIC
) -> Report:
    """Compare runs. Those that differ only in their seed form a group.

    Args:
        directories: Runs, or folders that have runs anywhere below them.
        out: The folder for the pictures and CSV files. Those of an earlier report are replaced.
        metric: The column of metrics.jsonl that the curves show.
    """
    if not directories or not all(isinstance(directory, str | os.PathLike) for directory in directories):
        raise BadInput(f"expected one or more runs or folders of runs, each as an argument (got {directories!r})")
    folders, folder = [Path(directory).expanduser() for directory in directories], Path(out).expanduser().absolute()
    records, notes = read_all(folders, metric)
    if metric != _USUAL_METRIC and not any(len(record.curve) for record in records):
        raise BadInput(f"metric: no run has recorded {metric!r}; docs/runs.md lists the metrics")
    markers = [marker for home in folders for depth in ("", "*/") for marker in sorted(home.glob(depth + SWEEP_FILE))]
    grouping = grouped(records, [key for marker in markers for key in swept_keys(marker.parent)])
    runs, groups, atari = (
        tables.by_run(grouping, metric),
        tables.by_group(grouping, metric),
        tables.across_games(grouping),
    )
    notes += caveats(grouping, atari, metric)

    figures = {"atari.png": plots.intervals(atari)} if atari else {}
    if plots.by_env(grouping.groups):
        for axis in ("steps", "time"):
            figures[f"curves-{axis}.png"] = plots.learning_curves(grouping.groups, metric, by_time=axis == "time")
    sheets = {name: rows for name, rows in (("runs.csv", runs), ("groups.csv", groups), ("atari.csv", atari)) if rows}
    _prepare(folder)
    for name, rows in sheets.items():
        files.write_atomically(folder / name, tables.as_csv(rows))
    written = [folder / name for name in sheets] + [save(figure, folder / name) for name, figure in figures.items()]
    text = "\n\n".join(filter(None, [tables.as_text(groups, atari, metric), "\n".join(notes)]))
    return Report(folder, written, runs, groups, atari, notes, text.encode(errors="backslashreplace").decode())


def _prepare(folder: Path) -> None:
    """An earlier report's picture must not pass for one of this report."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _OPTIONAL_FILES:
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise BadInput(f"out: cannot write to {folder}: {error.strerror}") from error
