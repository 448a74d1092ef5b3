"""One subscription: grants and weights come in on one thread, and chunks go out on another."""

import logging
import os
import queue
import threading
import time
from collections.abc import Iterator
from typing import Any

import grpc
import safetensors.numpy

from qflock.actor.actor import Actor
from qflock.experience import codec
from qflock.experience.chunk import Chunk
from qflock.rpc.client import CALL_SECONDS, RETRY_SECONDS, Outage, Peer
from qflock.v1 import learner_pb2, replay_pb2
from qflock.v1.replay_pb2_grpc import ReplayServiceStub

_PATIENCE_SECONDS = 1.0  # A slow environment's steps are sent this often.
_RESEND_SECONDS = 15  # After so long without the replay service, the actor gives its credit back.
_FLUSH_SECONDS = 2
logger = logging.getLogger(__name__)


class JobOver(Exception):
    pass


class Stay:
    def __init__(self, stream: Any, run: str, replay: ReplayServiceStub, replay_peer: Peer) -> None:
        """Waits to be let in."""
        self._stream, self._run, self._replay, self._peer = stream, run, replay, replay_peer
        self._subscription: int = next(stream).assignment.subscription
        self._weights = learner_pb2.Weights()  # only the newest
        self._grants: queue.SimpleQueue[learner_pb2.Grant | None] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Chunk | None] = queue.SimpleQueue()  # Credit bounds it.
        self._over = threading.Event()
        self._fault: Exception | None = None
        self._sender = threading.Thread(target=self._send_all, daemon=True)
        self._sender.start()
        threading.Thread(target=self._read, daemon=True).start()

    def collect(self, actor: Actor) -> None:
        """Until the subscription ends, for whatever reason."""
        actor.rejoin(self._subscription)
        for chunk in self._chunks(actor):
            self._outbox.put(chunk)
        if self._fault:
            raise self._fault

    def _chunks(self, actor: Actor) -> Iterator[Chunk]:
        loaded, idle_since = None, None
        for grant in iter(self._grants.get, None):
            if self._over.is_set():
                return
            actor.counters.waiting_seconds += time.perf_counter() - idle_since if idle_since else 0
            if (weights := self._weights) is not loaded:
                actor.load(weights.version, safetensors.numpy.load(weights.safetensors))
                loaded = weights
            for chunk in actor.collect(grant.position, grant.steps, grant.episodes, _PATIENCE_SECONDS):
                if self._over.is_set():
                    return
                yield chunk
            idle_since = time.perf_counter()

    def _read(self) -> None:
        try:
            for message in self._stream:
                if message.HasField("weights"):
                    self._weights = message.weights
                else:
                    self._grants.put(message.grant)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                logger.error("This actor exits, since %s.", error.details())
                os._exit(1)  # Nothing less ends a call that hangs. Whatever started the actor starts another.
            if error.code() == grpc.StatusCode.NOT_FOUND:
                self._fault = JobOver()
        self._end()

    def _end(self) -> None:
        self._over.set()
        self._grants.put(None)

    def _send_all(self) -> None:
        try:
            for chunk in iter(self._outbox.get, None):
                if not self._send(replay_pb2.AppendRequest(run=self._run, chunk=codec.encode(chunk))):
                    break
        except Exception as error:
            self._fault = error
        self._end()

    def _send(self, request: replay_pb2.AppendRequest) -> bool:
        """Whether it got there. Sending it again is safe, since the log keeps it once."""
        outage = Outage(self._peer)
        while not self._over.is_set():
            try:
                self._replay.Append(request, CALL_SECONDS)
            except grpc.RpcError as error:
                if refusal := self._peer.refusal(error):
                    raise refusal from None
                if error.code() == grpc.StatusCode.ABORTED:
                    logger.info("Subscribing again, since %s refused a chunk: %s.", self._peer, error.details())
                if error.code() == grpc.StatusCode.ABORTED or outage.note(error.details()) > _RESEND_SECONDS:
                    break
                self._over.wait(RETRY_SECONDS)
            else:
                outage.end()
                return True
        return False

    def close(self) -> None:
        """Send what is ready, and give back the rest of the credit."""
        self._outbox.put(None)
        self._sender.join(_FLUSH_SECONDS)
        self._stream.cancel()
