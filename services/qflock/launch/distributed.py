"""Ray actors, the replay service and the evaluator, each in processes of their own."""

from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import cloudpickle
import psutil
from gymnasium.envs.registration import EnvSpec

from qflock.errors import BadInput
from qflock.job import Job
from qflock.launch.child import Child
from qflock.launch.local_ray import make_scratch
from qflock.learner.feed import Feed
from qflock.learner.judge import Play
from qflock.learner.remote import RemoteFeed
from qflock.settings.live import live_objects
from qflock.store.checkpoint import Ledger

_CLOSING_SECONDS = 60
_ACTOR_BYTES = 200e6  # The least that an actor's process takes.


class Distributed:
    def __init__(self, spec: EnvSpec, job: Job) -> None:
        self._job, settings = job, job.settings
        if (needed := settings.actors * _ACTOR_BYTES) > (memory := psutil.virtual_memory().total):
            raise BadInput(
                f"actors: {settings.actors} need at least {needed / 1e9:.0f} GB, "
                f"and this machine has {memory / 1e9:.0f} GB"
            )
        try:
            self._parcel = cloudpickle.dumps((spec, live_objects(settings)))
        except Exception as error:
            raise BadInput(
                f"env: it cannot be sent to actors ({error}). Define it in a module, or use actors=0"
            ) from error

        self._stack, self._feed = ExitStack(), ExitStack()
        self._children: list[Child] = []
        scratch, port = make_scratch(), settings.metrics_port and settings.metrics_port + 1
        self._flock = self._start("Ray", "qflock.launch.flock:Flock", scratch, settings.actors, scratch=scratch)
        self._replay = self._start("the replay service", "qflock.replay.service:ReplayServer", settings.redis, port)
        self.play: Play | None = None
        if episodes := settings.eval.episodes:
            evaluator = self._start("the evaluator", "qflock.evaluation:Evaluator", spec, job, episodes, nice=10)
            self.play = partial(evaluator.call, "returns")

    def _start(self, *arguments: Any, **options: Any) -> Child:
        self._children.append(self._stack.enter_context(closing(Child(*arguments, **options))))
        return self._children[-1]

    def ready(self) -> None:
        self._replay_address: str = self._replay.call("address").result()

    def connect(self, run: str, ledger: Ledger) -> Feed:
        for child in self._children:
            self._stack.callback(child.dismiss)  # So that they end side by side, once the feed has closed.
        feed = self._feed.enter_context(closing(RemoteFeed(self._job, run, ledger, self._replay_address)))
        self._stack.enter_context(self._feed)
        self._actor_count = feed.actor_count

        def watch(future: Future[Any]) -> None:
            if not future.cancelled() and (error := future.exception()):
                feed.fail(error)

        self._work = self._flock.call("work", feed.address, self._replay_address, self._parcel)
        self._work.add_done_callback(watch)
        for child in self._children:
            child.started.add_done_callback(watch)
        return feed

    def finish(self) -> None:
        joined = self._actor_count()
        self._feed.close()
        closings = [self._work] * bool(joined) + ([self._children[-1].call("close")] if self.play else [])
        wait(closings, _CLOSING_SECONDS)

    def close(self) -> None:
        self._stack.close()
