"""The feed of a learner whose actors are elsewhere: it follows the replay service and runs the hub."""

import queue
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import grpc
import safetensors.numpy

from qflock import rpc
from qflock.arrays import Weights
from qflock.errors import RunFailed
from qflock.experience import codec
from qflock.experience.chunk import Position
from qflock.job import Job
from qflock.learner.feed import Delivery
from qflock.learner.hub import Hub
from qflock.store.checkpoint import Ledger
from qflock.v1 import learner_pb2_grpc, replay_pb2_grpc
from qflock.v1 import replay_pb2 as pb

_WAIT_SECONDS = 0.05
_CALL_SECONDS = 10
_REPLAY = "the replay service"


class RemoteFeed:
    def __init__(self, job: Job, run: str, ledger: Ledger, replay_address: str) -> None:
        self._run = run
        self._channel = rpc.channel(replay_address)
        self._replay = replay_pb2_grpc.ReplayServiceStub(self._channel)
        with rpc.calling(_REPLAY):
            opened = self._replay.Open(pb.OpenRequest(run=run, after_epoch=ledger.epoch), _CALL_SECONDS)
        self.epoch: int = opened.epoch
        self._cursor = self._accepted = ledger.cursor
        self._own_epochs = [epoch for epoch in ledger.logged_epochs if epoch >= ledger.cursor.epoch]
        ledger.logged_epochs = self._own_epochs + [self.epoch] * bool(job.settings.redis)
        self._backlog_end = Position(opened.last.epoch, opened.last.number)
        self._taken: tuple[int, int, int] | None = None  # subscription, steps and episodes
        self._limit = 0

        # Credit bounds what arrives here, apart from a backlog, which is still compressed.
        self._inbox: queue.SimpleQueue[pb.Entry | BaseException] = queue.SimpleQueue()
        self._hub = Hub(job, run, self.epoch, ledger, self.fail)
        self._server = rpc.Server(partial(learner_pb2_grpc.add_LearnerServiceServicer_to_server, self._hub))
        self.address = self._server.address
        stream = self._replay.Follow(pb.FollowRequest(run=run, after=self._cursor._asdict()))
        threading.Thread(target=self._follow, args=(stream,), daemon=True).start()

    def _follow(self, stream: Iterator[pb.FollowResponse]) -> None:
        try:
            with rpc.calling(_REPLAY):
                for batch in stream:
                    for entry in batch.entries:
                        self._inbox.put(entry)
        except RunFailed as error:
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        """End the run with this error. Any thread may call it."""
        self._inbox.put(error)

    def actor_count(self) -> int:
        return len(self._hub.credit.outstanding)

    def publish(self, version: int, weights: Weights) -> None:
        self._server.loop.call_soon_threadsafe(self._hub.publish, version, safetensors.numpy.save(weights))

    def take(self, limit: int) -> Delivery | None:
        if self._cursor < self._backlog_end:
            limit = 0  # What earlier epochs left comes first, and counts towards the run's steps.
        if self._taken or limit != self._limit:
            self._server.loop.call_soon_threadsafe(self._hub.advance, self._taken, limit)
            self._taken, self._limit = None, limit
        try:
            entry = self._inbox.get(timeout=_WAIT_SECONDS)
        except queue.Empty:
            return None
        if isinstance(entry, BaseException):
            raise entry
        position = self._cursor = Position(entry.position.epoch, entry.position.number)
        missing = position.number - 1 - (self._accepted.number if self._accepted.epoch == position.epoch else 0)
        if position.epoch == self.epoch and missing:
            raise RunFailed(f"the replay log has lost {missing} chunk(s); resume the run")
        if position.epoch != self.epoch and (missing or position.epoch not in self._own_epochs):
            return None  # A copy of this run directory has written here, or trimmed.
        data = entry.chunk
        chunk = codec.decode(data)
        self._accepted, self._taken = position, (chunk.subscription, chunk.steps, chunk.episodes)
        return Delivery(position, data, chunk)

    def trim(self, through: Position) -> None:
        request = pb.TrimRequest(run=self._run, epoch=self.epoch, through=through._asdict())
        with rpc.calling(_REPLAY):
            self._replay.Trim(request, _CALL_SECONDS)

    def close(self) -> None:
        self._server.loop.call_soon_threadsafe(self._hub.dismiss)
        self._server.close()
        with suppress(grpc.RpcError):  # If the service is what failed, the run has said so already.
            self._replay.Close(pb.CloseRequest(run=self._run, epoch=self.epoch), 2)
        self._channel.close()
