"""The replay service's gRPC face, and its metrics."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from time import perf_counter

import grpc
from prometheus_client import CollectorRegistry, Counter, Gauge

from qflock.experience import codec
from qflock.experience.checking import check_sense
from qflock.experience.chunk import Position
from qflock.replay.log import Claim, Log, Superseded, Unavailable, Unfit
from qflock.rpc.server import Context
from qflock.v1 import replay_pb2 as pb
from qflock.v1 import replay_pb2_grpc

_BATCH_BYTES = 4 << 20
_RUN = re.compile(r"[\w-]{1,64}", re.ASCII)
_CODES = {
    codec.BadChunk: grpc.StatusCode.INVALID_ARGUMENT,
    Superseded: grpc.StatusCode.ABORTED,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
    Unfit: grpc.StatusCode.FAILED_PRECONDITION,
}
_SUPERSEDED = "that epoch or subscription is over, or the log has lost it"


class ReplayService(replay_pb2_grpc.ReplayServiceServicer):
    def __init__(self, log: Log, registry: CollectorRegistry) -> None:
        self._log = log
        self.unfit: Unfit | None = None  # While the store's last check says so, nothing is entrusted to it.
        counter = partial(Counter, namespace="qflock", subsystem="replay", registry=registry)
        self._chunks = counter("chunks", "Chunks appended.")
        self._steps = counter("steps", "Steps appended.")
        self._bytes = counter("chunk_bytes", "Compressed bytes appended.")
        self._duplicates = counter("duplicate_chunks", "Chunks that were in the log already.")
        self._errors = counter("errors", "Calls that failed, by gRPC status.", ["code"])
        spent = Counter("qflock_stage_seconds", "Time spent.", ["role", "stage"], registry=registry)
        self._checking, self._storing = (spent.labels("replay", stage) for stage in ("checking", "storing"))
        self._last = {
            call: Gauge(f"qflock_replay_last_{call}_timestamp_seconds", f"When {meaning}.", registry=registry)
            for call, meaning in [
                ("open", "a learner last opened an epoch"),
                ("append", "a chunk was last appended"),
                ("close", "a learner last closed its log"),
            ]
        }

    @asynccontextmanager
    async def _answering(self, run: str, context: Context) -> AsyncIterator[None]:
        if not _RUN.fullmatch(run):
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "a run's name is 1 to 64 letters, digits, - or _")
        try:
            yield
        except tuple(_CODES) as error:
            code, details = _CODES[type(error)], str(error) or _SUPERSEDED
        else:
            return
        self._errors.labels(code.name).inc()
        await context.abort(code, details)

    async def Open(self, request: pb.OpenRequest, context: Context) -> pb.OpenResponse:
        async with self._answering(request.run, context):
            opened = await self._log.open(request.run, Claim(request.after_epoch, request.learner, request.first_epoch))
        self.unfit = None
        self._last["open"].set_to_current_time()
        return pb.OpenResponse(epoch=opened.epoch, last=opened.last._asdict(), reached=opened.reached._asdict())

    async def Append(
        self, requests: AsyncIterator[pb.AppendRequest], context: Context
    ) -> AsyncIterator[pb.AppendResponse]:
        async for request in requests:
            await self._append(request, context)
            yield pb.AppendResponse()

    async def _append(self, request: pb.AppendRequest, context: Context) -> None:
        data, began = request.chunk, perf_counter()
        async with self._answering(request.run, context):
            if self.unfit:
                raise Unfit(*self.unfit.args)
            subscription, sequence, steps = _examine(data)
            checked = perf_counter()
            new = await self._log.append(request.run, subscription, sequence, data)
        self._checking.inc(checked - began)
        self._storing.inc(perf_counter() - checked)
        if new:
            self._chunks.inc()
            self._steps.inc(steps)
            self._bytes.inc(len(data))
            self._last["append"].set_to_current_time()
        else:
            self._duplicates.inc()

    async def Seal(self, request: pb.SealRequest, context: Context) -> pb.SealResponse:
        async with self._answering(request.run, context):
            await self._log.seal(request.run, request.subscription)
        return pb.SealResponse()

    async def Follow(self, request: pb.FollowRequest, context: Context) -> AsyncIterator[pb.FollowResponse]:
        cursor = Position(request.after.epoch, request.after.number)
        while True:
            async with self._answering(request.run, context):
                entries = await self._log.read(request.run, cursor)
                if not entries or entries[-1].position.epoch > request.epoch:
                    await self._log.confirm(request.run, request.epoch)
            batch, size = pb.FollowResponse(), 0
            for cursor, content in entries:
                if isinstance(content, int):
                    batch.entries.add(position=cursor._asdict(), sealed=content)
                    continue
                batch.entries.add(position=cursor._asdict(), chunk=content)
                if (size := size + len(content)) > _BATCH_BYTES:
                    yield batch
                    batch, size = pb.FollowResponse(), 0
            if batch.entries:
                yield batch

    async def Trim(self, request: pb.TrimRequest, context: Context) -> pb.TrimResponse:
        async with self._answering(request.run, context):
            through = Position(request.through.epoch, request.through.number)
            await self._log.trim(request.run, request.epoch, through)
        return pb.TrimResponse()

    async def Close(self, request: pb.CloseRequest, context: Context) -> pb.CloseResponse:
        async with self._answering(request.run, context):
            await self._log.close(request.run, request.epoch)
        self._last["close"].set_to_current_time()
        return pb.CloseResponse()


def _examine(data: bytes) -> tuple[int, int, int]:
    """Its subscription, sequence and steps. The rows are let go at once, so only one chunk is ever expanded."""
    chunk = codec.decode(data)
    check_sense(chunk)
    return chunk.subscription, chunk.sequence, chunk.steps
