"""Gives the learner a log in place of actors, from the start again each time that it runs out."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from qflock.arrays import Weights
from qflock.errors import RunFailed
from qflock.experience import codec
from qflock.experience.chunk import Chunk, Position, epoch_of, subscription_id
from qflock.experience.log import Log, part
from qflock.job import Job
from qflock.learner.feed import Delivery, LocalFeed
from qflock.store.checkpoint import Ledger


class LogFeed(LocalFeed):
    """The ledger's steps say where it is, so a resumed run goes on in mid-episode."""

    def __init__(self, job: Job, ledger: Ledger) -> None:
        assert job.task.log
        self._ledger, ledger.epoch = ledger, 1
        passes, self._used = divmod(ledger.steps, job.task.log.steps)  # steps of the chunk at hand, or before it
        self._chunks = _cycle(job.settings.data, job.task.log.steps, passes)
        self._chunk = next(self._chunks)

    def take(self, limit: int) -> Delivery:
        ledger = self._ledger
        while self._used >= self._chunk.steps:
            self._used -= self._chunk.steps
            self._chunk = next(self._chunks)
        chunk = part(self._chunk, self._used, self._used + limit - ledger.steps)
        chunk = replace(
            chunk, sequence=ledger.sequences.get(chunk.subscription, 0), weights_version=ledger.weights_version
        )
        self._used += chunk.steps
        departed = [other for other in ledger.sequences if epoch_of(other) < epoch_of(chunk.subscription)]
        return Delivery(Position(1, ledger.cursor.number + 1), codec.encode(chunk), chunk, departed)

    def publish(self, version: int, weights: Weights) -> None:
        """Nobody acts on them."""


def _cycle(log: Log, steps: int, first_pass: int) -> Iterator[Chunk]:
    """Each pass has subscriptions of its own, as an epoch of actors would."""
    for number in itertools.count(first_pass):
        left = steps
        for chunk in log:
            left -= chunk.steps
            yield replace(chunk, subscription=subscription_id(number, chunk.subscription))
        if left:
            raise RunFailed(f"data: the run's copy of it is damaged: it has {steps - left:,} steps of {steps:,}")
