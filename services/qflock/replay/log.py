"""What the replay service asks of a log, and the embedded one that it uses without Redis."""

import asyncio
import bisect
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from qflock.experience.chunk import Position, epoch_of

READ_ENTRIES = 32
READ_SECONDS = 1.0
KEEP_CLOSED_SECONDS = 600


class Superseded(Exception):
    def __init__(self, epoch: int) -> None:
        super().__init__(f"epoch {epoch} is over: another learner has taken this run, or its log was wiped")


class Unavailable(Exception):
    """The log's store cannot do its work."""


class Log(Protocol):
    """See protos/qflock/v1/replay.proto. A call in any epoch but the current one raises `Superseded`."""

    async def check(self) -> None: ...

    async def open(self, run: str, after_epoch: int) -> tuple[int, Position]:
        """The new epoch, and the position of the newest entry."""

    async def append(self, run: str, subscription: int, sequence: int, chunk: bytes) -> bool:
        """Whether the chunk was new."""

    async def read(self, run: str, after: Position) -> list[tuple[Position, bytes]]:
        """The next few entries; none, if a short wait brings none."""

    async def trim(self, run: str, epoch: int, through: Position) -> None: ...

    async def close(self, run: str, epoch: int) -> None: ...


@dataclass
class _Run:
    epoch: int = 0
    number: int = 0
    entries: list[tuple[Position, bytes]] = field(default_factory=list)
    next_sequences: dict[int, int] = field(default_factory=dict)
    grown: asyncio.Event = field(default_factory=asyncio.Event)
    expiry: asyncio.TimerHandle | None = None

    def index_after(self, position: Position) -> int:
        return bisect.bisect(self.entries, position, key=lambda entry: entry[0])


class MemoryLog:
    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    async def check(self) -> None:
        """Memory is always there."""

    async def open(self, run: str, after_epoch: int) -> tuple[int, Position]:
        log = self._runs.setdefault(run, _Run())
        if log.expiry:
            log.expiry.cancel()
            log.expiry = None
        log.epoch, log.number, log.next_sequences = max(log.epoch, after_epoch) + 1, 0, {}
        return log.epoch, log.entries[-1][0] if log.entries else Position()

    async def append(self, run: str, subscription: int, sequence: int, chunk: bytes) -> bool:
        log = self._current(run, epoch_of(subscription))
        if sequence < log.next_sequences.get(subscription, 0):
            return False
        log.number += 1
        log.entries.append((Position(log.epoch, log.number), chunk))
        log.next_sequences[subscription] = sequence + 1
        log.grown.set()
        return True

    async def read(self, run: str, after: Position) -> list[tuple[Position, bytes]]:
        log = self._runs.get(run) or _Run()
        if log.index_after(after) == len(log.entries):
            log.grown.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(log.grown.wait(), READ_SECONDS)
        start = log.index_after(after)
        return log.entries[start : start + READ_ENTRIES]

    async def trim(self, run: str, epoch: int, through: Position) -> None:
        log = self._current(run, epoch)
        del log.entries[: log.index_after(through)]

    async def close(self, run: str, epoch: int) -> None:
        log = self._current(run, epoch)
        log.expiry = log.expiry or asyncio.get_running_loop().call_later(KEEP_CLOSED_SECONDS, self._runs.pop, run)

    def _current(self, run: str, epoch: int) -> _Run:
        if run not in self._runs or self._runs[run].epoch != epoch:
            raise Superseded(epoch)
        return self._runs[run]
