"""Groups the runs that differ only in their seed, and finds the settings that tell the groups apart."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from qflock.experiments.grid import describe
from qflock.experiments.records import Record
from qflock.experiments.stored import Flat, differs, identity

_CAUSES = ("env", "algo", "preset", "model", "features.kind", "network")  # Other defaults follow from these.
_FEW_KEYS = 3


@dataclass(frozen=True)
class Group:
    runs: list[Record]
    agent: str  # its label without the environment
    label: str

    @property
    def settings(self) -> Flat:
        return self.runs[0].settings

    @property
    def finished(self) -> list[Record]:
        return [run for run in self.runs if run.finished]

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.runs if run.score is not None]


@dataclass(frozen=True)
class Grouping:
    groups: list[Group]
    differing: list[str]  # every setting that differs between groups
    named: list[str]  # those in the labels


def grouped(records: Iterable[Record], swept: Sequence[str]) -> Grouping:
    alike = defaultdict(list)
    for record in records:
        alike[identity(record.settings, "seed")].append(record)
    settings = [runs[0].settings for runs in alike.values()]
    present = dict.fromkeys(key for values in settings for key in values)
    swept = ["features.kind" if key == "features" else key for key in swept]
    keys = dict.fromkeys(["env", *swept, *_CAUSES, *present])
    differing = [key for key in keys if key != "seed" and differs(key, *settings)]
    named = differing if len(differing) <= _FEW_KEYS else _telling(settings, differing, swept)

    def group(runs: list[Record]) -> Group:
        values = {key: runs[0].settings.get(key) for key in named}
        agent = describe({key: value for key, value in values.items() if key != "env"}) or runs[0].settings["algo"]
        return Group(sorted(runs, key=lambda run: run.settings["seed"]), agent, describe(values) or agent)

    def order(found: Group) -> list[tuple[float, str]]:
        values = map(found.settings.get, named)
        return [(value, "") if isinstance(value, int | float) else (0, str(value)) for value in values]

    return Grouping(sorted(map(group, alike.values()), key=order), differing, named)


def _telling(settings: list[Flat], differing: list[str], swept: Sequence[str]) -> list[str]:
    """The swept keys, and each that parts two groups which those before it do not.

    A change of `algo` changes dozens of defaults, and a label with them all could not be read.
    """
    named: list[str] = []
    parts = 1
    for key in differing:
        finer = len({tuple(repr(values.get(name, ...)) for name in (*named, key)) for values in settings})
        if finer > parts or key in swept:
            named, parts = [*named, key], finer
    return named
