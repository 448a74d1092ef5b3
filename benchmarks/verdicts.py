"""Holds the figures against the targets."""

from collections.abc import Iterable, Sequence
from statistics import median
from typing import NamedTuple

from figures import Figures, Row, Run, Target, values


class Verdict(NamedTuple):
    target: Target
    unit: str
    ours: Sequence[Run]
    against: str
    theirs: Sequence[Run]
    ratio: float  # of the medians; above 1, qflock is the faster
    spread: tuple[float, float]  # The ratios of qflock's worst run and its best.

    @property
    def is_lower_bound(self) -> bool:
        return gave_up(self.theirs)

    @property
    def word(self) -> str:
        target = self.target
        if target.least is None:
            return ""
        if target.every_seed and not all(run["reached"] for run in self.ours):
            return "Missed: a seed failed"
        if self.ratio < target.least:
            return "Not shown: the peer gave up too soon" if self.is_lower_bound and self.ratio else "Missed"
        return "Met, but not the aim" if target.aim and self.ratio < target.aim else "Met"

    @property
    def falls_short(self) -> bool:
        return self.target.least is not None and not self.word.startswith("Met")


def gave_up(runs: Sequence[Run]) -> bool:
    """Whether the median could be higher, had the seeds that gave up gone on."""
    return median(values(runs)) < median(values(runs, unreached_as_never=True))


def judge(rows: Iterable[Row], figures: Figures) -> list[Verdict]:
    """For the targets that have all their figures."""
    return [verdict for row in rows for target in row.targets if (verdict := _judge(row, target, figures))]


def _judge(row: Row, target: Target, figures: Figures) -> Verdict | None:
    """A seed that gave up counts as never arriving if it is qflock's, and as arriving just then if it is a peer's."""
    runs = figures.get(row.name, {}).get("runs", {})
    if not {target.ours, *target.peers} <= runs.keys():
        return None
    if target.peers:
        against = (min if row.timed else max)(target.peers, key=lambda peer: median(values(runs[peer])))
        theirs = runs[against]
    elif figure := target.figure(figures):
        against, theirs = target.against, [{"value": figure}]
    else:
        return None
    ours, bar = values(runs[target.ours], unreached_as_never=True), median(values(theirs))
    ratio, *ends = (bar / each if row.timed else each / bar for each in (median(ours), min(ours), max(ours)))
    return Verdict(target, row.unit, runs[target.ours], against, theirs, ratio, (min(ends), max(ends)))
