"""Placements whose actors are in other processes: the command's own Ray actors, or whichever come."""

import math
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import cloudpickle
from gymnasium.envs.registration import EnvSpec

from qflock.access import Access
from qflock.actor.client import Brought
from qflock.errors import BadInput
from qflock.job import Job
from qflock.launch.child import Child
from qflock.launch.deaths import QUICK_DEATHS
from qflock.launch.flock import start_flock
from qflock.launch.keeper import Keeper
from qflock.learner.feed import Feed
from qflock.learner.judge import Play
from qflock.learner.remote import RemoteFeed, Wiring
from qflock.rpc.address import LOOPBACK, Address
from qflock.rpc.client import LEARNER, REPLAY, Peer
from qflock.settings.live import live_objects
from qflock.store.checkpoint import Ledger

_CLOSING_SECONDS = 60


class _Remote:
    """What the two have alike: a feed over gRPC, and an evaluator in a child process."""

    metrics_host = LOOPBACK
    _wiring: Wiring

    def __init__(self, job: Job) -> None:
        self._job, self._stack = job, ExitStack()
        self._keepers: list[Keeper] = []
        self._evaluator: Keeper | None = None
        self.play: Play | None = None
        self.close = self._stack.close

    def _keep(self, start: Callable[[], Child], spare_lives: int = 0) -> Keeper:
        self._keepers.append(self._stack.enter_context(closing(Keeper(start, spare_lives))))
        return self._keepers[-1]

    def _start_evaluator(self, spec: EnvSpec) -> None:
        settings = self._job.settings
        if episodes := settings.eval.episodes:
            nice = 0 if settings.eval.trial_episodes else 10  # Trials cost little, and what follows may end the run.
            start = partial(Child, "the evaluator", "qflock.evaluation:Evaluator", spec, self._job, episodes, nice=nice)
            self._evaluator = self._keep(start, settings.env_restarts)
            self.play = partial(self._evaluator.call, "returns")

    def ready(self) -> None:
        """The feed waits for the replay service by itself."""

    def connect(self, run: str, ledger: Ledger) -> Feed:
        for keeper in self._keepers:
            self._stack.callback(keeper.dismiss)  # So that they end side by side, once the feed has closed.
        self._feed = self._stack.enter_context(closing(RemoteFeed(self._job, run, ledger, self._wiring)))
        for keeper in self._keepers:
            keeper.started.add_done_callback(self._watch)
        return self._feed

    def _watch(self, future: Future[Any]) -> None:
        if not future.cancelled() and (error := future.exception()):
            self._feed.fail(error)

    def finish(self) -> None:
        self._feed.expire = True
        self._feed.dismiss()
        if self._evaluator:
            wait([self._evaluator.call("close")], _CLOSING_SECONDS)


class Served(_Remote):
    """`serve learner`: the other roles are started, and restarted, by someone else."""

    def __init__(self, listen: Address, replay: Peer, spec: EnvSpec, job: Job) -> None:
        super().__init__(job)
        self.metrics_host, self._wiring = listen.host, Wiring(listen, replay, 1, math.inf, lasting=True)
        self._start_evaluator(spec)


class Distributed(_Remote):
    """`train` and `resume`: Ray actors and a replay service of the command's own."""

    def __init__(self, spec: EnvSpec, job: Job) -> None:
        super().__init__(job)
        settings = job.settings
        try:
            self._parcel = cloudpickle.dumps(Brought(spec, live_objects(settings)))
        except Exception as error:
            raise BadInput(
                f"env: it cannot be sent to actors ({error}). Define it in a module, or use actors=0"
            ) from error
        self._access = (Access.from_environment() if settings.ray_address else Access()).privately()
        self._listen = Address()
        self._flock = self._keep(partial(start_flock, settings.actors, settings.ray_address))
        self._replay = None if settings.ray_address else self._keep(self._start_replay)
        self._start_evaluator(spec)

    def _start_replay(self) -> Child:
        """After the first time it takes the same port, and waits for Redis."""
        settings, listen = self._job.settings, self._listen
        port = settings.metrics_port and settings.metrics_port + 1
        arguments = (listen, self._access, settings.redis, Address(LOOPBACK, port or 0), bool(listen.port))
        return Child(REPLAY, "qflock.replay.server:ReplayServer", *arguments)

    def ready(self) -> None:
        settings = self._job.settings
        if not self._replay:
            self._listen = Address(self._flock.call("host").result())
            self._replay = self._keep(self._start_replay)
        self._listen = self._replay.call("address").result()
        self._wiring = Wiring(
            Address(self._listen.host),
            Peer(REPLAY, self._listen, self._access),
            1 if settings.ray_address else settings.actors,
            settings.outage_seconds,
            lasting=bool(settings.redis),
        )

    def connect(self, run: str, ledger: Ledger) -> Feed:
        feed = super().connect(run, ledger)
        assert self._replay
        self._feed.expire = True
        self._replay.keep_alive().add_done_callback(self._watch)
        access = replace(self._access, key=None)  # Actors serve nothing, and Ray's own channel may be plain.
        peers = Peer(LEARNER, self._feed.address, access), Peer(REPLAY, self._listen, access)
        self._work = self._flock.call("work", *peers, self._parcel, QUICK_DEATHS + self._job.settings.env_restarts)
        self._work.add_done_callback(self._watch)
        return feed

    def finish(self) -> None:
        joined = self._feed.actor_count()
        super().finish()
        if joined:
            wait([self._work], _CLOSING_SECONDS)
