"""The embedded log, for a replay service without Redis. It ends with its process."""

import asyncio
import bisect
import time
from contextlib import suppress
from dataclasses import dataclass, field

from qflock.experience.chunk import Position, epoch_of
from qflock.replay.log import (
    KEEP_CLOSED_SECONDS,
    KEEP_IDLE_SECONDS,
    READ_ENTRIES,
    READ_SECONDS,
    Claim,
    Entry,
    Opened,
    Superseded,
)

_SEALED = -1


@dataclass
class _Run:
    epoch: int = 0
    number: int = 0
    closed: bool = False
    learner: str = ""
    first_epoch: int = 0
    entries: list[Entry] = field(default_factory=list)
    next_sequences: dict[int, int] = field(default_factory=dict)
    grown: asyncio.Event = field(default_factory=asyncio.Event)
    used_at: float = 0.0

    def index_after(self, position: Position) -> int:
        return bisect.bisect(self.entries, position, key=lambda entry: entry.position)

    def add(self, content: bytes | int) -> None:
        self.number, self.used_at = self.number + 1, time.monotonic()
        self.entries.append(Entry(Position(self.epoch, self.number), content))
        self.grown.set()

    def has_expired(self) -> bool:
        return time.monotonic() > self.used_at + (KEEP_CLOSED_SECONDS if self.closed else KEEP_IDLE_SECONDS)


class MemoryLog:
    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    async def check(self) -> dict[str, int]:
        self._runs = {name: log for name, log in self._runs.items() if not log.has_expired()}
        return {}

    async def open(self, run: str, claim: Claim) -> Opened:
        log = self._runs.setdefault(run, _Run())
        reached, epoch = Position(log.epoch, log.number), max(log.epoch, claim.after_epoch) + 1
        if log.learner != claim.learner:
            if 0 < claim.first_epoch <= log.first_epoch:
                raise Superseded
            log.learner, log.first_epoch = claim.learner, claim.first_epoch or epoch
        log.epoch, log.number, log.closed, log.next_sequences, log.used_at = epoch, 0, False, {}, time.monotonic()
        return Opened(epoch, log.entries[-1].position if log.entries else Position(), reached)

    async def append(self, run: str, subscription: int, sequence: int, chunk: bytes) -> bool:
        log = self._current(run, epoch_of(subscription))
        if sequence > (expected := log.next_sequences.get(subscription, 0)):
            raise Superseded
        if sequence < expected:
            return False
        log.add(chunk)
        log.next_sequences[subscription] = sequence + 1
        return True

    async def seal(self, run: str, subscription: int) -> None:
        log = self._current(run, epoch_of(subscription))
        if log.next_sequences.get(subscription) != _SEALED:
            log.add(subscription)
            log.next_sequences[subscription] = _SEALED

    async def read(self, run: str, after: Position) -> list[Entry]:
        log = self._runs.get(run) or _Run()
        if log.index_after(after) == len(log.entries):
            log.grown.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(log.grown.wait(), READ_SECONDS)
        start = log.index_after(after)
        return log.entries[start : start + READ_ENTRIES]

    async def confirm(self, run: str, epoch: int) -> None:
        self._current(run, epoch)

    async def trim(self, run: str, epoch: int, through: Position) -> None:
        log = self._current(run, epoch)
        del log.entries[: log.index_after(through)]

    async def close(self, run: str, epoch: int) -> None:
        log = self._current(run, epoch)
        log.closed, log.used_at = True, time.monotonic()

    def _current(self, run: str, epoch: int) -> _Run:
        log = self._runs.get(run)
        if not log or log.epoch != epoch or log.closed:
            raise Superseded
        return log
