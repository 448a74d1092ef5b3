"""Makes Ctrl-C, SIGTERM and a closed terminal land where the learner's state is whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__(f"stopped by {signal.Signals(number).name}")
        self.number = number


class Interrupts:
    def __init__(self) -> None:
        self._holding = False
        self._held: int | None = None

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Within the block these signals raise `Interrupted`. Only the main thread can catch signals."""
        numbers = [
            signal.SIGINT,
            signal.SIGTERM,
            *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN),
        ]
        if threading.current_thread() is not threading.main_thread():
            numbers = []
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler or signal.SIG_DFL)

    @contextmanager
    def held(self) -> Iterator[None]:
        """A first signal waits for the end of the block. A second does not."""
        self._holding = True
        try:
            yield
        finally:
            self._holding = False
            number, self._held = self._held, None
        if number:
            raise Interrupted(number)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if not self._holding or self._held:
            raise Interrupted(number)
        self._held = number
