"""Runs an actor for a learner and a replay service, over gRPC. It outlasts both, and any break in between."""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from functools import cache
from typing import Any, NamedTuple

import grpc
from gymnasium.envs.registration import EnvSpec

from qflock import __version__, handover
from qflock.actor.actor import Actor
from qflock.actor.stay import JobOver, Stay
from qflock.actor.watchdog import watchdog
from qflock.envs.describing import matching_spec
from qflock.errors import BadInput, EnvironmentFailed, explain
from qflock.job import Job
from qflock.rpc.client import CALL_SECONDS, RETRY_SECONDS, Line, Outage, Peer, is_serving
from qflock.v1 import learner_pb2 as pb
from qflock.v1.learner_pb2_grpc import LearnerServiceStub
from qflock.v1.replay_pb2_grpc import ReplayServiceStub

_CAUSE_CHARACTERS = 100_000
_IDLE_SECONDS = 1.0
_IMPORT_SECONDS = 60
_LONGEST_PAUSE_SECONDS = 2.0
_LONGEST_PAUSE_AFTER_ERROR_SECONDS = 30.0  # A simulator that is down for a while should not use up all the restarts.
logger = logging.getLogger(__name__)


class Brought(NamedTuple):
    """What a launcher can give its own actors, and gRPC cannot."""

    spec: EnvSpec
    live: Mapping[str, Any]


class Client:
    def __init__(self, learner: Peer, replay: Peer, brought: Brought | None = None) -> None:
        self._to_learner, self._to_replay, self._brought = Line(learner), Line(replay), brought
        self._replay_outage = Outage(replay)

    @property
    def _learner(self) -> LearnerServiceStub:
        return LearnerServiceStub(self._to_learner.channel)

    def serve(self) -> None:
        """Work on one job after another."""
        while True:
            self.work()
            time.sleep(_IDLE_SECONDS)

    def work(self) -> None:
        """Wait for a job, and collect until it is over. What is wrong with this actor alone is raised here."""
        with suppress(JobOver):
            offer = self._insist(self._get_job)
            job = handover.unpack(offer, self._brought.live if self._brought else {})
            logger.info("Joining run %s.", offer.run)
            with ExitStack() as stack:
                stack.callback(logger.info, "Leaving run %s.", offer.run)
                self._collect(offer, job, cache(lambda: stack.enter_context(closing(self._make_actor(job)))))

    def _get_job(self) -> pb.GetJobResponse:
        offer: pb.GetJobResponse = self._learner.GetJob(pb.GetJobRequest(qflock_version=__version__), CALL_SECONDS)
        return offer

    def _collect(self, offer: pb.GetJobResponse, job: Job, the_actor: Callable[[], Actor]) -> None:
        """One stay after another. Those that deliver nothing are followed by ever longer pauses."""
        if not self._brought:  # The learner has made this environment, so if that fails here the fault is this host's.
            the_actor()
        pause = RETRY_SECONDS
        while True:
            stay, longest = None, _LONGEST_PAUSE_SECONDS
            try:
                actor = the_actor()
                stay = self._subscribe(offer)
                with watchdog(job.settings.silence_seconds) as feed:
                    stay.collect(actor, feed)
            except (BadInput, JobOver):
                raise
            except Exception as error:
                self._report(offer, error)  # Before its credit returns, so that the run cannot end without hearing.
                longest = _LONGEST_PAUSE_AFTER_ERROR_SECONDS
            finally:
                if stay:
                    stay.close()
            pause = RETRY_SECONDS if stay and stay.has_delivered else min(2 * pause, longest)
            time.sleep(pause)

    def _make_actor(self, job: Job) -> Actor:
        with watchdog(job.settings.silence_seconds + _IMPORT_SECONDS):
            return Actor(self._brought.spec if self._brought else matching_spec(job), job, 0)

    def _subscribe(self, offer: pb.GetJobResponse) -> Stay:
        def subscribe() -> Stay | None:
            if not self._replay_is_ready():  # Credit that cannot be spent would hold the other actors up.
                self._get_job()  # It may be over.
                return None
            stream = self._learner.Subscribe(pb.SubscribeRequest(digest=offer.digest))
            return Stay(stream, offer.run, ReplayServiceStub(self._to_replay.channel), self._to_replay.peer)

        return self._insist(subscribe)

    def _replay_is_ready(self) -> bool:
        try:
            if is_serving(self._to_replay.channel, ready=True):
                self._replay_outage.end()
                return True
            self._replay_outage.note("it cannot use Redis")
        except grpc.RpcError as error:
            if refusal := self._to_replay.peer.refusal(error):
                raise refusal from None
            self._replay_outage.note(error.details())
            self._to_replay.redial()
        return False

    def _report(self, offer: pb.GetJobResponse, error: Exception) -> None:
        """It is tried only once, lest it end the next start of the learner. An error that lasts will come again."""
        logger.info("Telling the learner: %s", cause := explain(error))
        environment = isinstance(error, EnvironmentFailed)
        text = cause[-_CAUSE_CHARACTERS:].encode(errors="replace").decode()
        with suppress(grpc.RpcError):
            self._learner.Fail(pb.FailRequest(digest=offer.digest, cause=text, environment=environment), CALL_SECONDS)
            if not environment:
                raise JobOver

    def _insist[T](self, call: Callable[[], T | None]) -> T:
        """Put a call to the learner until it has an answer."""
        outage = Outage(self._to_learner.peer)
        while True:
            try:
                if (answer := call()) is not None:
                    outage.end()
                    return answer
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.NOT_FOUND:
                    raise JobOver from None
                if refusal := self._to_learner.peer.refusal(error):
                    raise BadInput(str(refusal)) from None
                outage.note(error.details())
                self._to_learner.redial()
            time.sleep(RETRY_SECONDS)

    def close(self) -> None:
        self._to_learner.close()
        self._to_replay.close()
