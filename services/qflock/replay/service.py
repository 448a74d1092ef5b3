"""The replay service's gRPC face, and its metrics."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from typing import Any, TypeAlias

import grpc
from prometheus_client import CollectorRegistry, Counter, Gauge

from qflock import rpc
from qflock.errors import RunFailed
from qflock.experience import codec
from qflock.experience.chunk import Position
from qflock.replay.log import Log, MemoryLog, Superseded, Unavailable
from qflock.telemetry import exported
from qflock.v1 import replay_pb2 as pb
from qflock.v1 import replay_pb2_grpc

Context: TypeAlias = grpc.aio.ServicerContext[Any, Any]

_BATCH_BYTES = 4 << 20
_CODES = {
    codec.BadChunk: grpc.StatusCode.INVALID_ARGUMENT,
    Superseded: grpc.StatusCode.ABORTED,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
}


class ReplayService(replay_pb2_grpc.ReplayServiceServicer):
    def __init__(self, log: Log, registry: CollectorRegistry) -> None:
        self._log = log
        counter = partial(Counter, namespace="qflock", subsystem="replay", registry=registry)
        self._chunks = counter("chunks", "Chunks appended.")
        self._steps = counter("steps", "Steps appended.")
        self._bytes = counter("chunk_bytes", "Compressed bytes appended.")
        self._duplicates = counter("duplicate_chunks", "Chunks that were in the log already.")
        self._errors = counter("errors", "Calls that failed, by gRPC status.", ["code"])
        self._appended_at = Gauge(
            "qflock_replay_last_append_timestamp_seconds",
            "When a chunk was last appended.",
            registry=registry,
        )

    @asynccontextmanager
    async def _answering(self, context: Context) -> AsyncIterator[None]:
        try:
            yield
        except (codec.BadChunk, Superseded, Unavailable) as error:
            code = _CODES[type(error)]
            self._errors.labels(code.name).inc()
            await context.abort(code, str(error))

    async def Open(self, request: pb.OpenRequest, context: Context) -> pb.OpenResponse:
        async with self._answering(context):
            epoch, last = await self._log.open(request.run, request.after_epoch)
        return pb.OpenResponse(epoch=epoch, last=last._asdict())

    async def Append(self, request: pb.AppendRequest, context: Context) -> pb.AppendResponse:
        data = request.chunk
        async with self._answering(context):
            chunk = codec.decode(data)
            new = await self._log.append(request.run, chunk.subscription, chunk.sequence, data)
        if new:
            self._chunks.inc()
            self._steps.inc(chunk.steps)
            self._bytes.inc(len(data))
            self._appended_at.set_to_current_time()
        else:
            self._duplicates.inc()
        return pb.AppendResponse()

    async def Follow(self, request: pb.FollowRequest, context: Context) -> AsyncIterator[pb.FollowResponse]:
        cursor = Position(request.after.epoch, request.after.number)
        while True:
            async with self._answering(context):
                entries = await self._log.read(request.run, cursor)
            batch, size = pb.FollowResponse(), 0
            for cursor, chunk in entries:
                batch.entries.add(position=cursor._asdict(), chunk=chunk)
                if (size := size + len(chunk)) > _BATCH_BYTES:
                    break
            if entries:
                yield batch

    async def Trim(self, request: pb.TrimRequest, context: Context) -> pb.TrimResponse:
        async with self._answering(context):
            through = Position(request.through.epoch, request.through.number)
            await self._log.trim(request.run, request.epoch, through)
        return pb.TrimResponse()

    async def Close(self, request: pb.CloseRequest, context: Context) -> pb.CloseResponse:
        async with self._answering(context):
            await self._log.close(request.run, request.epoch)
        return pb.CloseResponse()


class ReplayServer:
    """A running service on Redis, or without a URL on the embedded log."""

    def __init__(self, redis_url: str | None, metrics_port: int | None) -> None:
        log: Log = MemoryLog()
        if redis_url:
            from qflock.replay.redis_log import RedisLog

            log = RedisLog(redis_url)
        registry = CollectorRegistry()
        service = ReplayService(log, registry)
        with ExitStack() as stack:
            self._server = rpc.Server(partial(replay_pb2_grpc.add_ReplayServiceServicer_to_server, service))
            stack.callback(self._server.close)
            stack.enter_context(exported(registry, metrics_port))
            try:
                self._server.run(log.check())
            except Unavailable as error:
                raise RunFailed(str(error)) from error
            self.close = stack.pop_all().close

    def address(self) -> str:
        return self._server.address
