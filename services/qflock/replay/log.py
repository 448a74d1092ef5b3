"""What the replay service asks of a log."""

from typing import NamedTuple, Protocol

from qflock.experience.chunk import Position

READ_ENTRIES = 32
READ_SECONDS = 1.0
KEEP_CLOSED_SECONDS = 600
KEEP_IDLE_SECONDS = 7 * 24 * 3600  # for a run whose learner never comes back


class Superseded(Exception):
    """The call belongs to a learner, an epoch or a subscription that is over."""


class Unavailable(Exception):
    """The log's store cannot be reached just now."""


class Unfit(Exception):
    """The log's store cannot do its work until someone changes it."""


class Claim(NamedTuple):
    """As `OpenRequest`."""

    after_epoch: int
    learner: str
    first_epoch: int


class Opened(NamedTuple):
    """As `OpenResponse`."""

    epoch: int
    last: Position
    reached: Position


class Entry(NamedTuple):
    position: Position
    content: bytes | int  # a chunk, or the subscription that is sealed here


class Log(Protocol):
    """See protos/qflock/v1/replay.proto."""

    async def check(self) -> dict[str, int]:
        """Raises if the store is not fit for use. Gives its `used_bytes` and `max_bytes`, if it knows them."""

    async def open(self, run: str, claim: Claim) -> Opened: ...

    async def append(self, run: str, subscription: int, sequence: int, chunk: bytes) -> bool:
        """Whether the chunk was new."""

    async def seal(self, run: str, subscription: int) -> None: ...

    async def read(self, run: str, after: Position) -> list[Entry]:
        """The next few entries; none, if a short wait brings none."""

    async def confirm(self, run: str, epoch: int) -> None:
        """Raises unless the epoch is open."""

    async def trim(self, run: str, epoch: int, through: Position) -> None: ...

    async def close(self, run: str, epoch: int) -> None: ...
