"""The shape of batch control: collect a round of steps with one policy, then iterate on all that is remembered."""

from collections.abc import Iterator

import numpy as np

from qflock.job import Job
from qflock.methods.classic.base import Classic
from qflock.methods.classic.steps import Aim, Batch


class InRounds(Classic):
    def __init__(self, job: Job, aim: Aim) -> None:
        super().__init__(job, aim, "nothing", remembers=True)
        self.values = {"fitted_at": 0}

    def fit(self, data: Batch) -> Iterator[dict[str, float]]:
        """Yields each iteration's figures."""
        raise NotImplementedError

    def horizon(self) -> int:
        end: int = (self.values["fitted_at"] // self.settings.round_steps + 1) * self.settings.round_steps
        return end

    def iterations(self, last: bool) -> Iterator[None]:
        if self.steps == self.values["fitted_at"] or not (last or self.steps >= self.horizon()):
            return
        for number, figures in enumerate(self.fit(self.memory.take(np.arange(len(self.memory)))), 1):
            self.updates, self.samples = self.updates + 1, self.samples + len(self.memory)
            self.figures = {"iteration": number, **figures}
            yield
        self.values["fitted_at"] = self.steps  # A round that is cut short is done again.
