"""What the launcher asks of a placement."""

from typing import Protocol

from qflock.learner.feed import Feed
from qflock.learner.judge import Play
from qflock.store.checkpoint import Ledger


class Placement(Protocol):
    """Making one starts whatever is slow to start, without waiting for it."""

    play: Play | None
    metrics_host: str

    def ready(self) -> None:
        """Raise now, before anything is written, if a service cannot start."""

    def connect(self, run: str, ledger: Ledger) -> Feed:
        """The actors set to work once the feed is open."""

    def finish(self) -> None:
        """After a run that ended well, give the environments time to close."""

    def close(self) -> None: ...
