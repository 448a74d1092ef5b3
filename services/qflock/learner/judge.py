"""Decides when snapshots are evaluated, and whether one has reached the target."""

from collections.abc import Callable
from concurrent.futures import Future
from statistics import fmean
from typing import NamedTuple

import numpy as np

from qflock.arrays import Weights
from qflock.errors import EnvironmentFailed
from qflock.learner.allowance import Allowance
from qflock.seeds import Use, stream
from qflock.settings.schema import Settings
from qflock.store.checkpoint import Ledger

# Starts `Evaluator.returns`, here or in another process.
type Play = Callable[[Weights, np.random.Generator, float, float | None], Future[list[float]]]


class Snapshot(NamedTuple):
    steps: int
    weights: Weights


class Verdict(NamedTuple):
    snapshot: Snapshot
    mean_return: float


class Judge:
    def __init__(
        self, settings: Settings, ledger: Ledger, play: Play | None, winner: Snapshot | None, allowance: Allowance
    ) -> None:
        self._settings, self._ledger, self._play, self._allowance = settings, ledger, play, allowance
        self._pending: tuple[Snapshot, Future[list[float]]] | None = None
        self.winner = winner

    def wants_snapshot(self) -> bool:
        """One evaluation runs at a time, so a slow one delays the next and never the training."""
        steps, settings = self._ledger.steps, self._settings
        if not self._play or self._pending or self.winner or steps == self._ledger.checked_at:
            return False
        if self._ledger.has_spent(settings):
            return settings.until_return is not None
        period = settings.eval.every_steps
        return period is not None and steps > settings.warmup_steps and steps >= self._ledger.checked_at + period

    def submit(self, snapshot: Snapshot) -> None:
        self._ledger.checked_at = snapshot.steps
        is_last = self._ledger.has_spent(self._settings)  # A trial could turn away a snapshot that deserves to win.
        goal = None if is_last else self._settings.until_return
        self._pending = (snapshot, self._start(snapshot, Use.CHECK, 0.0, goal))

    def _start(self, snapshot: Snapshot, use: Use, epsilon: float, goal: float | None = None) -> Future[list[float]]:
        """After an error of the environment the seeds differ, since the same ones might bring it back."""
        assert self._play
        rng = stream(self._settings.seed, use, snapshot.steps + (self._allowance.used << 48))
        return self._play(snapshot.weights, rng, epsilon, goal)

    def _mean(self, returns: Future[list[float]]) -> float | None:
        try:
            return fmean(returns.result())
        except EnvironmentFailed as error:
            self._allowance.spend(error)
            return None

    def verdict(self, wait: bool = False) -> Verdict | None:
        while self._pending and (wait or self._pending[1].done()):
            (snapshot, returns), self._pending = self._pending, None
            if (mean := self._mean(returns)) is None:
                self.submit(snapshot)
                continue
            if (target := self._settings.until_return) is not None and mean >= target:
                self.winner, self._ledger.winner_steps = snapshot, snapshot.steps
            return Verdict(snapshot, mean)
        return None

    def final_score(self, snapshot: Snapshot) -> float | None:
        """The saved policy's mean return, on seeds that played no part in choosing it."""
        mean = None
        while self._play and mean is None:
            mean = self._mean(self._start(snapshot, Use.FINAL_SCORE, self._settings.eval.epsilon))
        return mean
