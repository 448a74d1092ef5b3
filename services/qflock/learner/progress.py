"""What a callback is given."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from qflock.policy import Policy


class Progress:
    """A run in progress, as of its newest row of metrics."""

    def __init__(self, metrics: dict[str, Any], policy: Callable[[], Policy]) -> None:
        self.metrics = metrics
        self.steps: int = metrics["steps"]
        self.stopping = False
        self._policy = policy

    @cached_property
    def policy(self) -> Policy:
        """A frozen copy of the policy. Read it during the call."""
        return self._policy()

    def stop(self) -> None:
        """End the run here, with its checkpoint and final score."""
        self.stopping = True

    def __repr__(self) -> str:
        return f"Progress({self.metrics})"
