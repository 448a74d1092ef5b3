"""How many errors of its environment a run puts up with."""

import logging

from qflock.errors import EnvironmentFailed

logger = logging.getLogger(__name__)


class Allowance:
    def __init__(self, restarts: int) -> None:
        self._restarts = restarts
        self.used = 0

    def spend(self, error: EnvironmentFailed) -> None:
        """Raises once there is none left."""
        if self.used == self._restarts:
            raise EnvironmentFailed(f"all {self.used} env_restarts are used, and {error}") if self.used else error
        self.used += 1
        logger.warning("Restart %d of %d (env_restarts), since %s", self.used, self._restarts, error)
