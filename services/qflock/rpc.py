"""gRPC servers and channels, set up the same way for every service."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import grpc

from qflock.errors import RunFailed

T = TypeVar("T")

MAX_MESSAGE_BYTES = 1 << 30

_OPTIONS = [
    ("grpc.max_send_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # Otherwise a second server shares a used port in silence.
    ("grpc.enable_http_proxy", 0),  # The services talk to each other, whatever http_proxy says.
    ("grpc.max_reconnect_backoff_ms", 1000),
]


class Server:
    """An asyncio gRPC server on a free loopback port, with a thread of its own."""

    def __init__(self, add_services: Callable[[grpc.aio.Server], None]) -> None:
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self._server, self.address = self.run(self._start(add_services))

    async def _start(self, add_services: Callable[[grpc.aio.Server], None]) -> tuple[grpc.aio.Server, str]:
        server = grpc.aio.server(options=_OPTIONS)
        add_services(server)
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        return server, f"127.0.0.1:{port}"

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def close(self) -> None:
        self.run(self._stop())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()

    async def _stop(self) -> None:
        await self._server.stop(grace=0.2)
        del self._server  # Its finaliser needs the loop.
        if handlers := asyncio.all_tasks() - {asyncio.current_task()}:
            for handler in handlers:
                handler.cancel()
            await asyncio.wait(handlers, timeout=2)


def channel(address: str) -> grpc.Channel:
    return grpc.insecure_channel(address, options=_OPTIONS)


@contextmanager
def calling(service: str) -> Iterator[None]:
    """Turn a failed call into a failed run, in the service's own words."""
    try:
        yield
    except grpc.RpcError as error:
        raise RunFailed(f"{service} failed: {error.details()}") from error
