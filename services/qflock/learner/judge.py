"""Decides when snapshots are evaluated, and whether one has reached the target."""

from collections.abc import Callable
from concurrent.futures import Future
from statistics import fmean
from typing import NamedTuple, TypeAlias

import numpy as np

from qflock.arrays import Weights
from qflock.seeds import Use, stream
from qflock.settings.schema import Settings
from qflock.store.checkpoint import Ledger

# Starts `Evaluator.returns`, here or in another process.
Play: TypeAlias = Callable[[Weights, np.random.Generator, float], Future[list[float]]]


class Snapshot(NamedTuple):
    steps: int
    weights: Weights


class Verdict(NamedTuple):
    snapshot: Snapshot
    mean_return: float


class Judge:
    def __init__(self, settings: Settings, ledger: Ledger, play: Play | None, winner: Snapshot | None) -> None:
        self._settings, self._ledger, self._play = settings, ledger, play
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
        assert self._play
        self._ledger.checked_at = snapshot.steps
        rng = stream(self._settings.seed, Use.CHECK, snapshot.steps)
        self._pending = (snapshot, self._play(snapshot.weights, rng, 0.0))

    def verdict(self, wait: bool = False) -> Verdict | None:
        if not self._pending or not (wait or self._pending[1].done()):
            return None
        (snapshot, returns), self._pending = self._pending, None
        mean, target = fmean(returns.result()), self._settings.until_return
        if target is not None and mean >= target:
            self.winner, self._ledger.winner_steps = snapshot, snapshot.steps
        return Verdict(snapshot, mean)

    def final_score(self, snapshot: Snapshot) -> float | None:
        """The saved policy's mean return, on seeds that played no part in choosing it."""
        if not self._play:
            return None
        rng = stream(self._settings.seed, Use.FINAL_SCORE, snapshot.steps)
        return fmean(self._play(snapshot.weights, rng, self._settings.eval.epsilon).result())
