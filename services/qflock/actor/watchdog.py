"""Ends an actor whose environment hangs, so that whatever started it can start another."""

import faulthandler
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

FEED_SECONDS = 0.5
_LONGEST_SECONDS = 1e8


@contextmanager
def watchdog(seconds: float) -> Iterator[Callable[[], None]]:
    """Unless it is fed within so many seconds, the process prints where it is and exits with status 1.

    Its timer runs outside Python, so it works when a simulator hangs with the interpreter's lock in hand.
    """
    fed_at = -FEED_SECONDS

    def feed() -> None:
        nonlocal fed_at
        if (now := time.monotonic()) >= fed_at + FEED_SECONDS:  # Each call starts a thread.
            faulthandler.dump_traceback_later(min(seconds + 2 * FEED_SECONDS, _LONGEST_SECONDS), file=2, exit=True)
            fed_at = now

    feed()
    try:
        yield feed
    finally:
        faulthandler.cancel_dump_traceback_later()
