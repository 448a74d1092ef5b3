"""Tells a process that was unlucky from one that cannot live."""

import logging
import time

from qflock.errors import RunFailed

QUICK_DEATHS = 5
_YOUNG_SECONDS = 30
logger = logging.getLogger(__name__)


class Deaths:
    def __init__(self, most: float = QUICK_DEATHS) -> None:
        self._most = most
        self._in_a_row = 0
        self._born_at = time.monotonic()

    def note(self, death: str, advice: str = "") -> None:
        """Raises if it is not worth starting again."""
        young = time.monotonic() < self._born_at + _YOUNG_SECONDS
        self._in_a_row, self._born_at = self._in_a_row + 1 if young else 0, time.monotonic()
        if self._in_a_row >= self._most:
            raise RunFailed(
                f"{death} {self._in_a_row} times in a row, each time within {_YOUNG_SECONDS} s of its start{advice}"
            )
        logger.warning("Starting another, since %s.", death)
