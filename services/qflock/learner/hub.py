"""The learner's gRPC face: hands out the job, weights and credit."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from typing import Any

import grpc

from qflock import __version__
from qflock.errors import RunFailed
from qflock.experience.chunk import subscription_id
from qflock.job import Job
from qflock.learner.credit import Credit, Grant
from qflock.store.checkpoint import Ledger
from qflock.v1 import learner_pb2 as pb
from qflock.v1 import learner_pb2_grpc


class Hub(learner_pb2_grpc.LearnerServiceServicer):
    """Every method runs on the server's event loop."""

    def __init__(self, job: Job, run: str, epoch: int, ledger: Ledger, fail: Callable[[Exception], None]) -> None:
        self.credit = Credit(job.settings, ledger.steps, ledger.episodes)
        self._job = json.dumps(job.to_dict())
        self._run, self._epoch, self._fail = run, epoch, fail
        self._quorum = job.settings.actors
        self._joined = 0
        self._queues: dict[int, asyncio.Queue[Grant | None]] = {}
        self._weights = pb.SubscribeResponse()

    def publish(self, version: int, data: bytes) -> None:
        self._weights = pb.SubscribeResponse(weights=pb.Weights(version=version, safetensors=data))

    def advance(self, consumed: tuple[int, int, int] | None, limit: int) -> None:
        if consumed:
            self.credit.consume(*consumed)
        self.credit.limit = limit
        self._deal()

    def dismiss(self) -> None:
        for grants in self._queues.values():
            grants.put_nowait(None)

    def _deal(self) -> None:
        # A short run would otherwise be over before its slower actors had started.
        while self._joined >= self._quorum and (grant := self.credit.grant()):
            self._queues[grant.subscription].put_nowait(grant)

    async def Subscribe(
        self, request: pb.SubscribeRequest, context: grpc.aio.ServicerContext[Any, Any]
    ) -> AsyncIterator[pb.SubscribeResponse]:
        if request.qflock_version != __version__:
            await context.abort(
                grpc.StatusCode.FAILED_PRECONDITION,
                f"the actor runs qflock {request.qflock_version!r}, and the learner {__version__!r}",
            )
        subscription = subscription_id(self._epoch, self._joined)
        self._joined += 1
        grants = self._queues[subscription] = asyncio.Queue()
        self.credit.join(subscription)
        self._deal()
        try:
            yield pb.SubscribeResponse(
                assignment=pb.Assignment(run=self._run, subscription=subscription, job=self._job)
            )
            sent = None
            while grant := await grants.get():
                if sent is not self._weights:
                    yield (sent := self._weights)
                yield pb.SubscribeResponse(
                    grant=pb.Grant(position=grant.position, steps=grant.steps, episodes=grant.episodes)
                )
        finally:
            del self._queues[subscription]
            self.credit.leave(subscription)
            self._deal()

    async def Fail(self, request: pb.FailRequest, context: grpc.aio.ServicerContext[Any, Any]) -> pb.FailResponse:
        self._fail(RunFailed(request.cause))
        return pb.FailResponse()
