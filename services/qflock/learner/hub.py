"""The learner's gRPC face: hands out the job, weights and credit."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

from grpc import StatusCode

from qflock import __version__, handover
from qflock.errors import EnvironmentFailed, RunFailed
from qflock.experience.chunk import epoch_of, subscription_id
from qflock.job import Job
from qflock.learner.credit import Credit, Grant
from qflock.learner.feed import Status
from qflock.rpc.server import Context
from qflock.v1 import learner_pb2 as pb
from qflock.v1 import learner_pb2_grpc

_ENDINGS = {
    StatusCode.NOT_FOUND: "that job is over",
    StatusCode.ABORTED: "that subscription is over",
}
logger = logging.getLogger(__name__)


@dataclass
class _Stay:
    peer: str
    orders: asyncio.Queue[Grant | StatusCode] = field(default_factory=asyncio.Queue)
    heard_at: float = 0.0  # or when it was last given credit while it had none


class Hub(learner_pb2_grpc.LearnerServiceServicer):
    """Every method runs on the server's event loop."""

    def __init__(
        self, job: Job, run: str, quorum: int, seal: Callable[[int], None], fail: Callable[[Exception], None]
    ) -> None:
        """Grants wait for `quorum` actors, or a short run would be over before the slower ones had come."""
        self._settings, self._offer = job.settings, handover.pack(run, job)
        self._awaited, self._seal, self._fail = quorum, seal, fail
        self.status: Status = dict
        self.stays: dict[int, _Stay] = {}
        self._credit = Credit(job.settings, 0)
        self._epoch = self._ended_epoch = self._joined = 0
        self._open = asyncio.Event()  # Set while an epoch is, and once the job is over.
        self._over = False
        self._weights = pb.SubscribeResponse()

    def begin(self, epoch: int, steps: int, episodes: int) -> None:
        if epoch > self._ended_epoch:
            self._epoch, self._joined, self._credit = epoch, 0, Credit(self._settings, steps, episodes)
            self._open.set()

    def end(self, epoch: int) -> None:
        self._ended_epoch = epoch
        if not self._over:
            self._open.clear()
        self._send_away(list(self.stays), StatusCode.ABORTED)

    def dismiss(self) -> None:
        self._over = True
        self._open.set()
        self._send_away(list(self.stays), StatusCode.NOT_FOUND)

    async def write_off(self) -> int:
        """The steps that were still on credit in the epoch that has ended. They are given only once."""
        credit, self._credit = self._credit, Credit(self._settings, 0)
        return credit.in_flight

    def publish(self, version: int, data: bytes) -> None:
        self._weights = pb.SubscribeResponse(weights=pb.Weights(version=version, safetensors=data))

    def advance(self, consumed: tuple[int, int, int] | None, limit: int) -> None:
        if consumed:
            self._credit.consume(*consumed)
            if stay := self.stays.get(consumed[0]):
                stay.heard_at = time.monotonic()
        self._credit.limit = limit
        self._deal()

    def release(self, subscription: int) -> None:
        self._credit.release(subscription)
        self._deal()

    def close_silent(self, as_of: float) -> None:
        """`as_of`: all that had reached the learner by then has been consumed."""
        patience = self._settings.silence_seconds
        silent = [s for s, stay in self.stays.items() if self._credit.live[s] and stay.heard_at < as_of - patience]
        for subscription in silent:
            peer = self.stays[subscription].peer
            logger.warning(
                "The actor at %s has sent no step for %g s (silence_seconds), and loses its credit.", peer, patience
            )
        self._send_away(silent, StatusCode.ABORTED)

    def _send_away(self, subscriptions: list[int], why: StatusCode) -> None:
        for subscription in subscriptions:
            self.stays.pop(subscription).orders.put_nowait(why)
            self._credit.retire(subscription)
            if epoch_of(subscription) > self._ended_epoch and not self._over:
                self._seal(subscription)

    def _deal(self) -> None:
        while self._awaited <= 0 and (grant := self._credit.grant()):
            stay = self.stays[grant.subscription]
            stay.orders.put_nowait(grant)
            if self._credit.live[grant.subscription] == grant.steps:
                stay.heard_at = time.monotonic()

    async def _check_job(self, digest: str, context: Context) -> None:
        if self._over or digest != self._offer.digest:
            await context.abort(StatusCode.NOT_FOUND, _ENDINGS[StatusCode.NOT_FOUND])

    async def GetJob(self, request: pb.GetJobRequest, context: Context) -> pb.GetJobResponse:
        if request.qflock_version != __version__:
            await context.abort(
                StatusCode.FAILED_PRECONDITION,
                f"the actor runs qflock {request.qflock_version[:40]!r}, and the learner {__version__!r}",
            )
        await self._check_job(self._offer.digest, context)
        return self._offer

    async def Subscribe(self, request: pb.SubscribeRequest, context: Context) -> AsyncIterator[pb.SubscribeResponse]:
        while not self._open.is_set():
            await self._open.wait()
        await self._check_job(request.digest, context)
        subscription = subscription_id(self._epoch, self._joined)
        self._joined, self._awaited = self._joined + 1, self._awaited - 1
        stay = self.stays[subscription] = _Stay(context.peer())
        self._credit.join(subscription)
        self._deal()
        try:
            yield pb.SubscribeResponse(assignment=pb.Assignment(subscription=subscription))
            sent = None
            while isinstance(order := await stay.orders.get(), Grant):
                if sent is not self._weights:
                    yield (sent := self._weights)
                yield pb.SubscribeResponse(
                    grant=pb.Grant(position=order.position, steps=order.steps, episodes=order.episodes)
                )
        finally:
            if subscription in self.stays:
                self._send_away([subscription], StatusCode.ABORTED)
        await context.abort(order, _ENDINGS[order])

    async def Fail(self, request: pb.FailRequest, context: Context) -> pb.FailResponse:
        await self._check_job(request.digest, context)
        self._fail((EnvironmentFailed if request.environment else RunFailed)(request.cause))
        return pb.FailResponse()

    async def GetStatus(self, request: pb.GetStatusRequest, context: Context) -> pb.GetStatusResponse:
        return pb.GetStatusResponse(status=json.dumps(self.status()))
