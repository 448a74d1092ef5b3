"""The look that the figures and tables of studies and reports share."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from qflock.arrays import Array
from qflock.store import files

# Okabe and Ito's colours, which stay apart in the common kinds of colour blindness. Dashes repeat the difference.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)), (0, (2, 1)))


def panels(title: str, rows: int, columns: int, size: tuple[float, float], **options: Any) -> tuple[Figure, Array]:
    """A figure and its axes, [rows, columns]. `size` is in inches."""
    figure = Figure(size, dpi=100, layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(rows, columns, squeeze=False, **options)


def style(number: int) -> dict[str, Any]:
    """Once the colours run out, they come again with other dashes."""
    lap, place = divmod(number, len(COLOURS))
    return {"color": COLOURS[place], "linestyle": _DASHES[(place + lap) % len(_DASHES)]}


def band(axes: Axes, x: Any, runs: Any, number: int, label: str, median: bool = False, **options: Any) -> None:
    """The mean or median of runs [seeds, points], within the band that holds the middle 80% of them."""
    runs = np.array(runs, float)
    axes.plot(x, np.median(runs, 0) if median else runs.mean(0), label=label, **style(number), **options)
    axes.fill_between(x, *np.percentile(runs, (10, 90), axis=0), color=style(number)["color"], alpha=0.18, linewidth=0)
    axes.grid(visible=True, alpha=0.25)


def explain_bands(figure: Figure, runs: object, median: bool = False) -> None:
    note = f"Lines: {'median' if median else 'mean'} of {runs} seeds. Bands: 10th to 90th percentile."
    figure.supxlabel(note, fontsize=9, color="0.3")


def save(figure: Figure, path: Path) -> Path:
    figure.savefig(picture := io.BytesIO(), format="png")
    files.write_atomically(path, picture.getvalue())
    return path


def table(head: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Aligned, and valid Markdown."""
    lines = [list(map(str, row)) for row in (head, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def spread(runs: Any, form: str = ".3g") -> str:
    """The mean, and the range over the runs."""
    runs = np.array(runs, float)
    return f"{runs.mean():{form}} ({runs.min():{form}} to {runs.max():{form}})"
