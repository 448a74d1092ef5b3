"""All that the learner knows of its actors. Each placement supplies one."""

from typing import NamedTuple, Protocol

from qflock.arrays import Weights
from qflock.experience.chunk import Chunk, Position


class Delivery(NamedTuple):
    position: Position
    data: bytes  # the chunk, encoded
    chunk: Chunk


class Feed(Protocol):
    epoch: int

    def actor_count(self) -> int: ...

    def publish(self, version: int, weights: Weights) -> None: ...

    def take(self, limit: int) -> Delivery | None:
        """The next chunk, or None after a short wait.

        Asking marks the chunk before as consumed, and lets actors collect up to step `limit`.
        """

    def trim(self, through: Position) -> None:
        """The log up to here is no longer needed."""
