"""An asyncio gRPC server that checks the token of every call, and answers the standard health checks."""

import asyncio
import hmac
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from qflock.access import Access
from qflock.errors import BadInput, RunFailed
from qflock.rpc.address import Address
from qflock.rpc.options import KEEPALIVE, MAX_REQUEST_BYTES, READY, bearer

type Context = grpc.aio.ServicerContext[Any, Any]


def check_exposure(listen: Address, access: Access) -> None:
    if not listen.is_loopback() and not access.token:
        raise BadInput(
            f"--listen: {listen} can be reached from other machines, so it needs a token. "
            "Give every role the same QFLOCK_TOKEN or QFLOCK_TOKEN_FILE"
        )
    if access.tls and not access.certificate:
        raise BadInput("QFLOCK_TLS_CERT and QFLOCK_TLS_KEY: a server needs them, since other TLS variables are set")


class _Gate(grpc.aio.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._key, self._value = bearer(token)

    async def intercept_service(self, proceed: Callable[[Any], Awaitable[Any]], call: Any) -> Any:
        offered: str = dict(call.invocation_metadata).get(self._key, "")
        if hmac.compare_digest(offered.encode(errors="replace"), self._value.encode()):
            return await proceed(call)
        return grpc.stream_stream_rpc_method_handler(self._refuse)  # It never reads the request, however large.

    async def _refuse(self, requests: Any, context: Any) -> Any:
        await context.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong (QFLOCK_TOKEN)")


class Server:
    """It has a thread of its own."""

    def __init__(
        self,
        listen: Address,
        access: Access,
        add_services: Callable[[grpc.aio.Server], None] = lambda server: None,
        max_request_bytes: int = MAX_REQUEST_BYTES,
    ) -> None:
        check_exposure(listen, access)
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self.address = listen._replace(port=self.run(self._start(listen, access, add_services, max_request_bytes)))
        except RunFailed:
            self.close()
            raise

    async def _start(
        self, listen: Address, access: Access, add_services: Callable[[grpc.aio.Server], None], most_bytes: int
    ) -> int:
        options = [
            *KEEPALIVE,
            ("grpc.max_receive_message_length", most_bytes),
            ("grpc.so_reuseport", 0),  # Otherwise a second server shares a used port in silence.
        ]
        self._server = grpc.aio.server(interceptors=[_Gate(access.token)] if access.token else [], options=options)
        self._health = health.aio.HealthServicer()
        await self._health.set(READY, health_pb2.HealthCheckResponse.NOT_SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        add_services(self._server)
        try:
            if access.key and access.certificate:
                credentials = grpc.ssl_server_credentials([(access.key, access.certificate)])
                port = self._server.add_secure_port(str(listen), credentials)
            else:
                port = self._server.add_insecure_port(str(listen))
        except RuntimeError:
            raise RunFailed(f"cannot listen on {listen}: it is in use, or is not an address of this machine") from None
        await self._server.start()
        return port

    def set_ready(self, ready: bool) -> None:
        """Any thread may call it."""
        states = health_pb2.HealthCheckResponse
        state = states.SERVING if ready else states.NOT_SERVING
        asyncio.run_coroutine_threadsafe(self._health.set(READY, state), self.loop)

    def run[T](self, work: Coroutine[Any, Any, T]) -> T:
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
            await asyncio.wait(handlers, timeout=0.1)  # Calls that gRPC has just ended wind up by themselves.
            for handler in handlers:
                handler.cancel()
            await asyncio.wait(handlers, timeout=2)
