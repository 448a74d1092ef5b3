"""Runs an actor for a learner and a replay service, over gRPC."""

import json
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any

import grpc
import safetensors.numpy
from gymnasium.envs.registration import EnvSpec

from qflock import __version__, rpc
from qflock.actor.actor import Actor
from qflock.errors import RunFailed, explain
from qflock.experience import codec
from qflock.experience.chunk import Chunk
from qflock.job import Job
from qflock.v1 import learner_pb2, learner_pb2_grpc, replay_pb2, replay_pb2_grpc

_PATIENCE_SECONDS = 1.0  # A slow environment's steps are sent this often.


class Inbox:
    """Reads the learner's stream in the background, keeping every grant and only the newest weights."""

    def __init__(self, stream: Iterator[learner_pb2.SubscribeResponse]) -> None:
        self.weights = learner_pb2.Weights()
        self.closed = False
        self._grants: queue.SimpleQueue[learner_pb2.Grant | None] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(stream,), daemon=True).start()

    def _read(self, stream: Iterator[learner_pb2.SubscribeResponse]) -> None:
        with suppress(grpc.RpcError):  # However the stream ends, the stay is over.
            for message in stream:
                if message.HasField("weights"):
                    self.weights = message.weights
                else:
                    self._grants.put(message.grant)
        self.closed = True
        self._grants.put(None)

    def grants(self) -> Iterator[learner_pb2.Grant]:
        return iter(self._grants.get, None)


def work(learner_address: str, replay_address: str, spec: EnvSpec, live: Mapping[str, Any]) -> None:
    """Collect until the learner ends the subscription. Any error goes to the learner, and ends its run."""
    with rpc.channel(learner_address) as to_learner, rpc.channel(replay_address) as to_replay:
        learner = learner_pb2_grpc.LearnerServiceStub(to_learner)
        replay = replay_pb2_grpc.ReplayServiceStub(to_replay)
        stream = learner.Subscribe(learner_pb2.SubscribeRequest(qflock_version=__version__))
        try:
            assignment = next(stream).assignment
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                raise RunFailed(error.details()) from None
            return  # The run was over before this actor was ready.
        inbox = Inbox(stream)

        def report(error: Exception) -> None:
            with suppress(grpc.RpcError):  # The learner may have gone already.
                learner.Fail(learner_pb2.FailRequest(cause=explain(error)))

        def send(chunk: Chunk) -> None:
            try:
                with rpc.calling("the replay service"):
                    replay.Append(replay_pb2.AppendRequest(run=assignment.run, chunk=codec.encode(chunk)))
            except Exception as error:
                report(error)

        try:
            job = Job.from_dict(json.loads(assignment.job), live)
            with closing(Actor(spec, job, assignment.subscription)) as actor, ThreadPoolExecutor(1) as sender:
                for chunk in _chunks(actor, inbox):
                    sender.submit(send, chunk)  # Credit bounds this queue.
        except Exception as error:
            report(error)


def _chunks(actor: Actor, inbox: Inbox) -> Iterator[Chunk]:
    loaded, idle_since = None, time.perf_counter()
    for grant in inbox.grants():
        actor.counters.waiting_seconds += time.perf_counter() - idle_since
        if (weights := inbox.weights) is not loaded:
            actor.load(weights.version, safetensors.numpy.load(weights.safetensors))
            loaded = weights
        for chunk in actor.collect(grant.position, grant.steps, grant.episodes, _PATIENCE_SECONDS):
            if inbox.closed:
                return
            yield chunk
        idle_since = time.perf_counter()
