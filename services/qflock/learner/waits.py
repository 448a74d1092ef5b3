"""Where the learner's and the actors' time goes, in all and of late."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from qflock.experience.chunk import Counters

_RECENT_SECONDS = 20


class _Mark(NamedTuple):
    at: float
    steps: int
    learner_waiting: float
    actors_waiting: float
    actors_acting: float
    actors_stepping: float


class Waits:
    def __init__(self) -> None:
        self.seconds = {
            "learner": dict.fromkeys(("waiting", "training", "storing"), 0.0),
            "actor": dict.fromkeys(("waiting", "acting", "stepping"), 0.0),
        }
        self._steps = 0
        self._marks: deque[_Mark] = deque()  # one a second, from the first chunk on

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.seconds["learner"][stage] += time.perf_counter() - started

    def count(self, steps: int, counters: Counters) -> None:
        self._steps += steps
        for stage in self.seconds["actor"]:
            self.seconds["actor"][stage] += getattr(counters, f"{stage}_seconds")
        now = time.perf_counter()
        if not self._marks or now > self._marks[-1].at + 1:
            self._marks.append(self._mark())
            while len(self._marks) > 2 and self._marks[1].at < now - _RECENT_SECONDS:
                self._marks.popleft()

    def _mark(self) -> _Mark:
        waited = self.seconds["learner"]["waiting"]
        return _Mark(time.perf_counter(), self._steps, waited, *self.seconds["actor"].values())

    def recent(self) -> dict[str, float]:
        """Shares of the time over the last 20 seconds or so. Any thread may call it."""
        if not self._marks:
            return {}
        span, steps, waited, idle, acting, stepping = (a - b for a, b in zip(self._mark(), self._marks[0], strict=True))
        if not (busy := acting + stepping):
            return {}
        shares = {
            "learner_waiting": min(1, waited / span),
            "actors_waiting": idle / (idle + busy),
            "actors_stepping": stepping / (idle + busy),
            "busy_actors": busy / span,
            "recent_steps_per_second": steps / span,
        }
        return {name: round(share, 4) for name, share in shares.items()}
