"""The learner's end of the replay service. Whatever breaks it, it mends in one way: by opening a new epoch."""

import threading
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import grpc

from qflock.errors import Fenced, RunFailed
from qflock.experience.chunk import Position, epoch_of
from qflock.rpc.client import CALL_SECONDS, RETRY_SECONDS, Line, Outage, Peer
from qflock.v1 import replay_pb2 as pb
from qflock.v1.replay_pb2_grpc import ReplayServiceStub


def position_of(message: pb.Position) -> Position:
    return Position(message.epoch, message.number)


class Follower:
    def __init__(self, replay: Peer, run: str, patience_seconds: float) -> None:
        self._peer, self._run, self._patience = replay, run, patience_seconds
        self._line = Line(replay)
        self._name, self._first_epoch = uuid.uuid4().hex, 0
        self._following: tuple[int, Any] = (0, None)  # the epoch, and its stream
        self._errands = ThreadPoolExecutor(1)
        self.outage = Outage(replay)
        self._closed = threading.Event()

    @property
    def _replay(self) -> ReplayServiceStub:
        return ReplayServiceStub(self._line.channel)

    def open(self, after_epoch: int) -> pb.OpenResponse:
        """Begin an epoch, waiting for the service if need be. The first call takes the run from any other learner."""
        request = pb.OpenRequest(
            run=self._run, after_epoch=after_epoch, learner=self._name, first_epoch=self._first_epoch
        )
        while True:
            try:
                opened: pb.OpenResponse = self._replay.Open(request, CALL_SECONDS)
            except grpc.RpcError as error:
                self._bear(error)
                self._line.redial()
            else:
                self.outage.end()
                self._first_epoch = self._first_epoch or opened.epoch
                return opened

    def _bear(self, error: grpc.RpcError) -> None:
        if error.code() == grpc.StatusCode.ABORTED:
            raise Fenced("another learner has taken over this run") from None
        if refusal := self._peer.refusal(error):
            raise refusal from None
        if self._closed.wait(RETRY_SECONDS) or self.outage.note(error.details()) > self._patience:
            raise RunFailed(
                f"{self._peer} has been out of use for {self._patience:g} s (outage_seconds): {error.details()}"
            ) from None

    def follow(
        self,
        opened: pb.OpenResponse,
        cursor: Position,
        deliver: Callable[[pb.OpenResponse | pb.Entry], None],
        ended: Callable[[int], object],
    ) -> None:
        """Deliver each epoch's opening, then the entries after the cursor, until it is closed or cannot go on."""
        while True:
            stream = self._replay.Follow(pb.FollowRequest(run=self._run, after=cursor._asdict(), epoch=opened.epoch))
            self._following = (opened.epoch, stream)
            deliver(opened)
            with suppress(grpc.RpcError):  # If the cause lasts, opening will meet it too.
                for batch in stream:
                    for entry in batch.entries:
                        deliver(entry)
                        cursor = position_of(entry.position)
            if self._closed.wait(0):
                return
            ended(opened.epoch)
            opened = self.open(opened.epoch)

    def abandon(self, epoch: int) -> None:
        """Go on in a new epoch, unless that has happened already."""
        current, stream = self._following
        if current == epoch:
            stream.cancel()

    def seal(self, subscription: int) -> None:
        """If that fails its credit would never return, so the epoch is given up."""

        def seal() -> None:
            try:
                self._replay.Seal(pb.SealRequest(run=self._run, subscription=subscription), CALL_SECONDS)
            except grpc.RpcError:
                self.abandon(epoch_of(subscription))

        self._errands.submit(seal)

    def trim(self, epoch: int, through: Position) -> None:
        """If that fails, the next one does its work."""
        request = pb.TrimRequest(run=self._run, epoch=epoch, through=through._asdict())
        self._errands.submit(self._replay.Trim, request, CALL_SECONDS)

    def close(self, expire: bool = False) -> None:
        self._closed.set()
        if expire and (epoch := self._following[0]):
            wait([self._errands.submit(self._replay.Close, pb.CloseRequest(run=self._run, epoch=epoch))], 2)
        self._errands.shutdown(wait=False, cancel_futures=True)
        self._line.close()
