"""The feed of a learner whose actors are elsewhere: it follows the replay service and runs the hub."""

import logging
import queue
import threading
import time
from collections import deque
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

import safetensors.numpy

from qflock.arrays import Weights
from qflock.errors import RunFailed
from qflock.experience import codec
from qflock.experience.checking import check_fit
from qflock.experience.chunk import Chunk, Position
from qflock.job import Job
from qflock.learner.feed import Delivery, Status
from qflock.learner.follower import Follower, position_of
from qflock.learner.hub import Hub
from qflock.rpc.address import Address
from qflock.rpc.client import Outage, Peer
from qflock.rpc.options import MAX_WEIGHTS_BYTES
from qflock.rpc.server import Server
from qflock.store.checkpoint import Ledger
from qflock.v1 import learner_pb2_grpc
from qflock.v1 import replay_pb2 as pb

_WAIT_SECONDS = 0.05
_ROLL_CALL_SECONDS = 0.5
logger = logging.getLogger(__name__)


class Wiring(NamedTuple):
    listen: Address
    replay: Peer
    quorum: int  # actors to wait for
    patience_seconds: float  # with a replay service that is out of use
    lasting: bool  # whether the log outlives this learner


class RemoteFeed:
    def __init__(self, job: Job, run: str, ledger: Ledger, wiring: Wiring) -> None:
        self._job, self._ledger, self._lasting = job, ledger, wiring.lasting
        self._own_epochs = list(ledger.logged_epochs)  # A copy of this run directory may have written others.
        self._cursor = self._backlog_end = ledger.cursor
        self._epoch = self._begun = 0  # the last that was opened, and the last that actors were let into
        self._spoiled = False
        self._taken: tuple[int, int, int] | None = None  # subscription, steps and episodes
        self._limit = 0
        self._departed: list[int] = []
        self._called_at, self._no_actors = time.monotonic(), Outage("an actor", 15)
        self._errors: deque[BaseException] = deque()
        self.fail = self._errors.append  # Any thread may call it. `take` raises the error, ahead of any backlog.
        self._stall_seconds = 2 * job.settings.silence_seconds + wiring.patience_seconds
        self._calls_in_vain = 0  # since the last chunk. A clock would run on while this process is stopped.
        self.expire = False  # whether closing tells the log that the run is over

        # Credit bounds what arrives here, apart from a backlog, which is still compressed.
        self._inbox: queue.SimpleQueue[tuple[float, pb.Entry | pb.OpenResponse]] = queue.SimpleQueue()
        with ExitStack() as stack:
            self._follower = Follower(wiring.replay, run, wiring.patience_seconds)
            stack.callback(lambda: self._follower.close(self.expire))
            self._hub = Hub(job, run, wiring.quorum, self._follower.seal, self.fail)
            add = partial(learner_pb2_grpc.add_LearnerServiceServicer_to_server, self._hub)
            self._server = Server(wiring.listen, wiring.replay.access, add)
            stack.callback(self._server.close)
            self.close = stack.pop_all().close
        self.address, self._tell = self._server.address, self._server.loop.call_soon_threadsafe

    def open(self, status: Status) -> None:
        self._hub.status = status
        opened = self._follower.open(self._ledger.epoch)
        threading.Thread(target=self._follow, args=(opened, self._cursor), daemon=True).start()
        _, first = self._inbox.get()
        assert isinstance(first, pb.OpenResponse)
        self._enter(first)
        self._server.set_ready(True)

    def _follow(self, opened: pb.OpenResponse, cursor: Position) -> None:
        try:
            self._follower.follow(opened, cursor, self._put, lambda epoch: self._tell(self._hub.end, epoch))
        except Exception as error:
            self.fail(error)

    def _put(self, item: pb.Entry | pb.OpenResponse) -> None:
        self._inbox.put((time.monotonic(), item))

    def has_caught_up(self) -> bool:
        return self._cursor >= self._backlog_end

    def waiting_for(self) -> str | None:
        return self._follower.outage.describe()

    def actor_count(self) -> int:
        return len(self._hub.stays)

    def publish(self, version: int, weights: Weights) -> None:
        if (size := sum(array.nbytes for array in weights.values())) > MAX_WEIGHTS_BYTES:
            raise RunFailed(f"the weights take {size:,} bytes, and actors accept {MAX_WEIGHTS_BYTES:,}; use actors=0")
        self._tell(self._hub.publish, version, safetensors.numpy.save(weights))

    def take(self, limit: int) -> Delivery | None:
        if self._errors:
            raise self._errors.popleft()
        self._settle(limit)
        arrived_at, item = time.monotonic(), None
        with suppress(queue.Empty):
            arrived_at, item = self._inbox.get(timeout=_WAIT_SECONDS)
        if arrived_at > self._called_at + _ROLL_CALL_SECONDS:
            self._call_the_roll(arrived_at)
        if isinstance(item, pb.OpenResponse):
            self._enter(item)
        return self._admit(item) if isinstance(item, pb.Entry) else None

    def _settle(self, limit: int) -> None:
        """Tell the hub what has changed. Actors are let in once the backlog, which counts as steps, is consumed."""
        taken, self._taken = self._taken, None
        if taken or limit != self._limit:
            self._tell(self._hub.advance, taken, limit)
        if self._begun < self._epoch and self.has_caught_up():
            self._tell(self._hub.begin, self._epoch, self._ledger.steps, self._ledger.episodes)
            self._tell(self._hub.advance, None, limit)
            self._begun = self._epoch
        self._limit = limit

    def _call_the_roll(self, as_of: float) -> None:
        self._called_at, self._calls_in_vain = as_of, self._calls_in_vain + 1
        self._tell(self._hub.close_silent, as_of)
        if self._calls_in_vain * _ROLL_CALL_SECONDS > self._stall_seconds:
            raise RunFailed(
                f"no actor has sent a step for {self._stall_seconds:g} s. "
                "If the environment is only slow, raise silence_seconds"
            )
        if self.actor_count() or self.waiting_for():
            self._no_actors.end()
        else:
            self._no_actors.note(f"none is connected to {self.address}")

    def _enter(self, opened: pb.OpenResponse) -> None:
        ledger, in_flight = self._ledger, self._server.run(self._hub.write_off())
        shrunk = position_of(opened.reached) < max(self._cursor, Position(self._epoch, 0))
        if self._epoch and (shrunk or self._spoiled):
            ledger.lost_steps += in_flight
            logger.warning(
                "The replay log has lost data. The %s steps in flight are collected again.", f"{in_flight:,}"
            )
        self._epoch, self._backlog_end, self._spoiled = opened.epoch, position_of(opened.last), False
        self._own_epochs = [epoch for epoch in self._own_epochs if epoch >= ledger.cursor.epoch] + [opened.epoch]
        ledger.epoch = opened.epoch
        if self._lasting:
            ledger.logged_epochs = list(self._own_epochs)

    def _admit(self, entry: pb.Entry) -> Delivery | None:
        before, position = self._cursor, position_of(entry.position)
        self._cursor = position
        if position.epoch not in self._own_epochs:
            return None
        if position.epoch == self._epoch and position.number != 1 + before.number * (before.epoch == position.epoch):
            self._spoil(position, "entries before it are missing")
        if entry.HasField("sealed"):
            self._departed.append(entry.sealed)
            self._tell(self._hub.release, entry.sealed)
            return None
        try:
            chunk = self._read(data := entry.chunk)
        except codec.BadChunk as error:
            self._spoil(position, error)
            return None
        self._taken, self._calls_in_vain = (chunk.subscription, chunk.steps, chunk.episodes), 0
        departed, self._departed = self._departed, []
        return Delivery(position, data, chunk, departed)

    def _read(self, data: bytes) -> Chunk:
        chunk = codec.decode(data)
        check_fit(chunk, self._job.layout.width, self._job.actions.count)
        if chunk.sequence != self._ledger.sequences.get(chunk.subscription, chunk.sequence):
            raise codec.BadChunk("the chunk does not follow its actor's last")
        return chunk

    def _spoil(self, position: Position, cause: object) -> None:
        """Some credit may never come back, so the epoch cannot go on."""
        if not self._spoiled:
            logger.warning("The replay log is faulty at entry %d-%d: %s.", *position, cause)
        if position.epoch == self._epoch:
            self._spoiled = True
            self._follower.abandon(self._epoch)

    def trim(self, through: Position) -> None:
        self._follower.trim(self._epoch, through)

    def dismiss(self) -> None:
        """Tell the actors, now and whenever they ask, that the job is over."""
        self._tell(self._hub.dismiss)
