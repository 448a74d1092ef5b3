"""One subscription: grants and weights come in on one thread, and chunks go out on another."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import grpc
import safetensors.numpy

from qflock.actor.actor import Actor
from qflock.actor.watchdog import FEED_SECONDS
from qflock.experience import codec
from qflock.experience.chunk import Chunk
from qflock.rpc.client import RETRY_SECONDS, Dialogue, Outage, Peer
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
        self._stream, self._run, self._appending, self._peer = stream, run, Dialogue(replay.Append), replay_peer
        self._subscription: int = next(stream).assignment.subscription
        self._weights = learner_pb2.Weights()  # only the newest
        self._grants: queue.SimpleQueue[learner_pb2.Grant | None] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[Chunk | None] = queue.SimpleQueue()  # Credit bounds it.
        self._over = threading.Event()
        self._fault: Exception | None = None
        self.has_delivered = False
        self._sender = threading.Thread(target=self._send_all, daemon=True)
        self._sender.start()
        threading.Thread(target=self._read, daemon=True).start()

    def collect(self, actor: Actor, feed_watchdog: Callable[[], None]) -> None:
        """Until the subscription ends, for whatever reason."""
        actor.rejoin(self._subscription)
        for chunk in self._chunks(actor, feed_watchdog):
            self._outbox.put(chunk)
            feed_watchdog()
        if self._fault:
            raise self._fault

    def _chunks(self, actor: Actor, feed_watchdog: Callable[[], None]) -> Iterator[Chunk]:
        loaded, idle_since = None, None
        while grant := self._next_grant(feed_watchdog):
            actor.counters.waiting_seconds += time.perf_counter() - idle_since if idle_since else 0
            if (weights := self._weights) is not loaded:
                actor.load(weights.version, safetensors.numpy.load(weights.safetensors))
                loaded = weights
            for chunk in actor.collect(grant.position, grant.steps, grant.episodes, _PATIENCE_SECONDS):
                if self._over.is_set():
                    return
                yield chunk
            idle_since = time.perf_counter()

    def _next_grant(self, feed_watchdog: Callable[[], None]) -> learner_pb2.Grant | None:
        while not self._over.is_set():
            try:
                return self._grants.get(timeout=FEED_SECONDS)
            except queue.Empty:
                feed_watchdog()
        return None

    def _read(self) -> None:
        try:
            for message in self._stream:
                if message.HasField("weights"):
                    self._weights = message.weights
                else:
                    self._grants.put(message.grant)
        except grpc.RpcError as error:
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
                self.has_delivered = True
        except Exception as error:
            self._fault = error
        self._appending.close()
        self._end()

    def _send(self, request: replay_pb2.AppendRequest) -> bool:
        """Whether it got there. Sending it again is safe, since the log keeps it once."""
        outage = Outage(self._peer)
        while not self._over.is_set():
            try:
                self._appending.ask(request)
            except grpc.RpcError as error:
                if refusal := self._peer.refusal(error):
                    raise refusal from None
                if error.code() == grpc.StatusCode.ABORTED:
                    hint = "" if self.has_delivered else " Is it the one that the learner uses?"
                    logger.info("Subscribing again, since %s refused a chunk: %s.%s", self._peer, error.details(), hint)
                    break
                if outage.note(error.details()) > _RESEND_SECONDS:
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
