"""A checkpoint: one cut through the method, the counters, the replay log and the run's files."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from qflock.experience.chunk import Position
from qflock.methods import State
from qflock.settings.schema import Settings
from qflock.store.files import read_arrays, write_arrays
from qflock.store.segments import Segment


@dataclass
class Ledger:
    """The learner's own counters."""

    steps: int = 0
    episodes: int = 0
    recent_returns: list[float] = field(default_factory=list)
    recent_infos: dict[str, list[float]] = field(default_factory=dict)
    weights_version: int = 0
    checked_at: int = 0  # the steps of the last snapshot sent for evaluation
    wall_seconds: float = 0.0
    winner_steps: int | None = None  # the steps of the snapshot that met the target; it is the saved policy
    epoch: int = 0
    logged_epochs: list[int] = field(default_factory=list)  # those of its own that Redis may still hold
    cursor: Position = field(default_factory=Position)  # the last entry consumed
    sequences: dict[int, int] = field(default_factory=dict)  # the next chunk of each subscription that may send one
    furthest_steps: int = 0  # of an earlier start, until the log has given back all that it can
    lost_steps: int = 0  # that had to be collected again, since the log did not have them

    def has_spent(self, settings: Settings) -> bool:
        return self.steps >= settings.steps or self.episodes >= (settings.episodes or math.inf)


@dataclass(frozen=True)
class Checkpoint:
    settings: dict[str, Any]
    ledger: Ledger
    method: State
    segments: list[Segment]
    metrics_bytes: int

    def write(self, path: Path) -> None:
        values = {
            "settings": self.settings,
            "ledger": asdict(self.ledger),
            "method": self.method.values,
            "segments": [asdict(segment) for segment in self.segments],
            "metrics_bytes": self.metrics_bytes,
        }
        write_arrays(path, self.method.arrays, values)

    @classmethod
    def read(cls, path: Path) -> Self:
        arrays, values = read_arrays(path)
        ledger = Ledger(**values["ledger"])
        ledger.cursor = Position(*ledger.cursor)
        ledger.sequences = {int(subscription): sequence for subscription, sequence in ledger.sequences.items()}
        return cls(
            values["settings"],
            ledger,
            State(arrays, values["method"]),
            [Segment(**segment) for segment in values["segments"]],
            values["metrics_bytes"],
        )
