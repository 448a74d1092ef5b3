"""A child process that is started again if it dies."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from qflock.errors import EnvironmentFailed
from qflock.launch.child import Child, Died
from qflock.launch.deaths import QUICK_DEATHS, Deaths


class Keeper:
    def __init__(self, start: Callable[[], Child], spare_lives: int = 0) -> None:
        self._start, self._child = start, start()
        self._deaths = Deaths(QUICK_DEATHS + spare_lives)
        self._dismissed = False
        self._lock = threading.Lock()
        self._line = ThreadPoolExecutor(1)
        self.started = self._persist(lambda: self._child.started.result())

    def call(self, method: str, *arguments: Any) -> Future[Any]:
        """If the child dies, the call is put to the next."""
        return self._persist(lambda: self._child.call(method, *arguments).result())

    def keep_alive(self) -> Future[None]:
        """For a child that takes no more calls. The future ends only in an error."""
        return self._persist(lambda: self._child.outlive())

    def _persist[T](self, attempt: Callable[[], T]) -> Future[T]:
        def persist() -> T:
            while True:
                try:
                    return attempt()
                except Died as death:
                    if self._dismissed:
                        raise
                    self._deaths.note(str(death))
                    self._replace()
                except EnvironmentFailed:
                    if self._child.started.exception():  # It would answer every call with that error.
                        self._replace()
                    raise

        return self._line.submit(persist)

    def _replace(self) -> None:
        with self._lock:
            if not self._dismissed:
                self._child.close()
                self._child = self._start()

    def dismiss(self) -> None:
        """Ask the child to end, without waiting."""
        with self._lock:
            self._dismissed = True
        self._child.dismiss()

    def close(self) -> None:
        self.dismiss()
        self._child.close()
        self._line.shutdown(cancel_futures=True)
