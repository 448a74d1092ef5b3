"""All that the learner knows of its actors. Each placement supplies one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from qflock.arrays import Weights
from qflock.experience.chunk import Chunk, Position

type Status = Callable[[], dict[str, Any]]


class Delivery(NamedTuple):
    position: Position
    data: bytes  # the chunk, encoded
    chunk: Chunk
    departed: Sequence[int] = ()  # subscriptions that have ended since the last delivery


class Feed(Protocol):
    """It keeps the ledger's epoch. Once `take` has raised that, it must be checkpointed before the next `take`."""

    def open(self, status: Status) -> None:
        """Begin the first epoch. `status` is for whoever asks, and may be called from any thread."""

    def has_caught_up(self) -> bool:
        """Whether all that earlier epochs left in the log has been taken."""

    def waiting_for(self) -> str | None:
        """The service that is out of use, and why."""

    def actor_count(self) -> int: ...

    def publish(self, version: int, weights: Weights) -> None: ...

    def take(self, limit: int) -> Delivery | None:
        """The next chunk, or None after a short wait. After `EnvironmentFailed` it can be called again.

        Asking marks the chunk before as consumed, and lets actors collect up to step `limit`.
        """

    def trim(self, through: Position) -> None:
        """The log up to here is no longer needed."""


class LocalFeed:
    """What feeds in the learner's own process have alike: no service to wait for, and no replay log."""

    def open(self, status: Status) -> None:
        """Nobody can ask."""

    def has_caught_up(self) -> bool:
        return True

    def waiting_for(self) -> None:
        return None

    def actor_count(self) -> int:
        return 1

    def trim(self, through: Position) -> None:
        """There is nothing to trim."""
