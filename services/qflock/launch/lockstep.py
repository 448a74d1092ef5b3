"""One process, in which the actor and the learner take turns. A seed decides every bit of the result."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing

import numpy as np
from gymnasium.envs.registration import EnvSpec

from qflock.actor.actor import Actor
from qflock.arrays import Weights
from qflock.errors import EnvironmentFailed
from qflock.evaluation import Evaluator
from qflock.experience import codec
from qflock.experience.chunk import Chunk, Position, subscription_id
from qflock.job import Job
from qflock.learner.credit import Credit
from qflock.learner.feed import Delivery, Feed, LocalFeed
from qflock.learner.judge import Play
from qflock.offline.feed import LogFeed
from qflock.rpc.address import LOOPBACK
from qflock.store.checkpoint import Ledger


class LockStepFeed(LocalFeed):
    def __init__(self, spec: EnvSpec, job: Job, ledger: Ledger) -> None:
        self._settings, self._ledger = job.settings, ledger
        ledger.epoch += 1
        self._subscription = subscription_id(ledger.epoch, 0)
        self._actor = Actor(spec, job, self._subscription)
        self._entries = 0
        self._departed: list[int] = []
        self._join()
        self.close = self._actor.close

    def _join(self) -> None:
        self._credit = Credit(self._settings, self._ledger.steps, self._ledger.episodes)
        self._credit.join(self._subscription)
        self._collecting: Iterator[Chunk] = iter(())

    def publish(self, version: int, weights: Weights) -> None:
        self._actor.load(version, weights)

    def take(self, limit: int) -> Delivery:
        try:
            chunk = self._collect(limit)
        except EnvironmentFailed:
            self._departed.append(self._subscription)
            self._subscription += 1
            self._actor.rejoin(self._subscription)
            self._join()
            raise
        self._entries += 1
        departed, self._departed = self._departed, []
        return Delivery(Position(self._ledger.epoch, self._entries), codec.encode(chunk), chunk, departed)

    def _collect(self, limit: int) -> Chunk:
        self._credit.limit = limit
        if not (chunk := next(self._collecting, None)):
            grant = self._credit.grant()
            assert grant, "a method's horizon must lie ahead"
            self._collecting = self._actor.collect(grant.position, grant.steps, grant.episodes)
            chunk = next(self._collecting)
        self._credit.consume(chunk.subscription, chunk.steps, chunk.episodes)
        return chunk


class LockStep:
    metrics_host = LOOPBACK

    def __init__(self, spec: EnvSpec, job: Job) -> None:
        self._spec, self._job = spec, job
        self._stack = ExitStack()
        self.close = self._stack.close
        self.play: Play | None = self._play if job.settings.eval.episodes else None

    def ready(self) -> None:
        if episodes := self._job.settings.eval.episodes:
            self._evaluator = self._stack.enter_context(closing(Evaluator(self._spec, self._job, episodes)))

    def connect(self, run: str, ledger: Ledger) -> Feed:
        if self._job.task.log:
            return LogFeed(self._job, ledger)
        return self._stack.enter_context(closing(LockStepFeed(self._spec, self._job, ledger)))

    def finish(self) -> None:
        """They close in this process, which waits for them anyway."""

    def _play(
        self, weights: Weights, rng: np.random.Generator, epsilon: float, goal: float | None
    ) -> Future[list[float]]:
        done: Future[list[float]] = Future()
        try:
            done.set_result(self._evaluator.returns(weights, rng, epsilon, goal))
        except EnvironmentFailed as error:
            done.set_exception(error)
        return done
