"""A running replay service, which keeps an eye on its store."""

import asyncio
from contextlib import ExitStack
from functools import partial

from prometheus_client import CollectorRegistry, Gauge

from qflock.access import Access
from qflock.errors import RunFailed
from qflock.experience.codec import MAX_ENCODED_BYTES
from qflock.replay.log import Log, Unavailable, Unfit
from qflock.replay.memory_log import MemoryLog
from qflock.replay.service import ReplayService
from qflock.rpc.address import Address
from qflock.rpc.client import Outage
from qflock.rpc.server import Server
from qflock.telemetry import exported
from qflock.v1 import replay_pb2_grpc

_CHECK_SECONDS = 0.5
_GAUGES = {"used_bytes": "Memory that Redis uses.", "max_bytes": "Its maxmemory; 0 if it has no limit."}


class ReplayServer:
    def __init__(
        self, listen: Address, access: Access, redis_url: str | None, metrics: Address, patient: bool = False
    ) -> None:
        """Without a URL it uses the embedded log. A `patient` one starts even if Redis has not yet."""
        self._log: Log = MemoryLog()
        registry = CollectorRegistry()
        if redis_url:
            from qflock.replay.redis_log import RedisLog

            self._log = RedisLog(redis_url)
            self._gauges = {key: Gauge(f"qflock_redis_{key}", _GAUGES[key], registry=registry) for key in _GAUGES}
        self._service, self._outage = ReplayService(self._log, registry), Outage("Redis")
        add = partial(replay_pb2_grpc.add_ReplayServiceServicer_to_server, self._service)
        with ExitStack() as stack:
            self._server = Server(listen, access, add, MAX_ENCODED_BYTES)
            stack.callback(self._server.close)
            stack.enter_context(exported(registry, metrics))
            fault = self._server.run(self._check())
            if isinstance(fault, Unfit) or (fault and not patient):
                raise RunFailed(str(fault))
            self._watching = asyncio.run_coroutine_threadsafe(self._watch(), self._server.loop)
            stack.callback(self._watching.cancel)
            self.close = stack.pop_all().close

    def address(self) -> Address:
        return self._server.address

    def wait(self) -> None:
        """For as long as it runs."""
        self._watching.result()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if fault := await self._check():
                self._outage.note(fault)
            else:
                self._outage.end()

    async def _check(self) -> Unavailable | Unfit | None:
        fault = None
        try:
            for key, value in (await self._log.check()).items():
                self._gauges[key].set(value)
        except (Unavailable, Unfit) as error:
            fault = error
        self._service.unfit = fault if isinstance(fault, Unfit) else None
        self._server.set_ready(not fault)
        return fault
