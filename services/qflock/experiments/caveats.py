"""What a reader must know before trusting a report's figures."""

from collections.abc import Iterator, Sequence

from qflock.experiments.estimates import ENOUGH_SEEDS
from qflock.experiments.grouping import Grouping
from qflock.experiments.plots import MOST_CURVES, by_env
from qflock.experiments.tables import Row


def caveats(grouping: Grouping, atari: Sequence[Row], metric: str) -> Iterator[str]:
    groups = grouping.groups
    runs = [run for group in groups for run in group.runs]
    if cut := [f"{run.name} ({run.status})" for run in runs if not run.finished]:
        yield f"Not finished, and so not counted: {_some(cut)}."
    if unscored := [run.name for run in runs if run.finished and run.score is None]:
        yield f"Without an evaluation, and so without a score: {_some(unscored)}."
    if repeats := [
        group.label for group in groups if len({run.settings["seed"] for run in group.runs}) < len(group.runs)
    ]:
        yield f"A seed is repeated, so the runs are not independent and the interval is too narrow: {_some(repeats)}."
    if counts := {len(group.scores) for group in groups} - {0}:
        yield from _about_seeds(min(counts), max(counts))
    if len({row["envs"] for row in atari}) > 1:
        yield "The Atari rows cover different games, so they cannot be compared with each other."
    if atari and (others := sorted({run.settings["env"] for run in runs if not run.published})):
        yield f"Without published human scores, and so not in the Atari rows: {_some(others)}."
    if unnamed := [key for key in grouping.differing if key not in grouping.named]:
        yield f"These differ too, in step with the labels; groups.csv has them: {_some(unnamed)}."
    if not (panels := by_env(groups)):
        yield f"No run has recorded {metric}, so there are no curves."
    elif max(map(len, panels.values())) > MOST_CURVES:
        yield f"The curves show only the {MOST_CURVES} groups that end best in each environment."


def _about_seeds(least: int, most: int) -> Iterator[str]:
    if least < most:
        yield f"The groups have unequal numbers of scores, from {least} to {most}."
    if least == 1:
        yield "Too few seeds: one gives no interval, and a difference may be chance."
    if most > 1 and least < ENOUGH_SEEDS:
        yield (
            f"Too few seeds: with under {ENOUGH_SEEDS}, the intervals are too narrow. In a simulation with three, "
            'a "95%" interval held the true value about 80% of the time.'
        )


def _some(names: Sequence[str], most: int = 5) -> str:
    return "; ".join(names[:most]) + f"; and {len(names) - most} more" * (len(names) > most)
