"""Channels that carry the token and mend themselves, and what a failed call means."""

import logging
import math
import queue
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from qflock.access import Access
from qflock.errors import BadInput, RunFailed
from qflock.rpc.address import Address
from qflock.rpc.options import KEEPALIVE, MAX_WEIGHTS_BYTES, READY, bearer

LEARNER, REPLAY = "the learner", "the replay service"
CALL_SECONDS = 60  # Keepalive finds a dead peer much sooner. This is for one that is alive and stuck.
RETRY_SECONDS = 0.25
_REDIAL_SECONDS = 2
_REMIND_SECONDS = 60
_LASTING = (grpc.StatusCode.FAILED_PRECONDITION, grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED)
_OPTIONS = [
    *KEEPALIVE,
    ("grpc.max_receive_message_length", MAX_WEIGHTS_BYTES + (1 << 20)),
    ("grpc.enable_http_proxy", 0),  # The services talk to each other, whatever http_proxy says.
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.use_local_subchannel_pool", 1),
    # By default a peer that is back could be ignored for two minutes, and its new address for half a minute.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.min_reconnect_backoff_ms", 3000),  # This is the time allowed to one attempt.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
]
logger = logging.getLogger(__name__)


class Peer(NamedTuple):
    """A service, and the means to call it."""

    name: str
    address: Address
    access: Access

    def channel(self) -> grpc.Channel:
        access, target = self.access, f"dns:///{self.address}"
        if access.tls:
            naming = [("grpc.ssl_target_name_override", access.server_name)] if access.server_name else []
            channel = grpc.secure_channel(target, grpc.ssl_channel_credentials(access.authority), [*_OPTIONS, *naming])
        else:
            channel = grpc.insecure_channel(target, _OPTIONS)
        # Stubs register their methods, which crashes the process if another thread has just closed the channel.
        # Without a handle they call by name, and a closed channel raises ValueError.
        vars(channel)["_get_registered_call_handle"] = lambda method: None
        return grpc.intercept_channel(channel, _Signer(access.token)) if access.token else channel

    def refusal(self, error: grpc.RpcError) -> BadInput | RunFailed | None:
        """The error to raise, if trying again would not help."""
        if error.code() == grpc.StatusCode.UNAUTHENTICATED:
            return BadInput(f"{self} refused the call: {error.details()}")
        return RunFailed(f"{self} refused the call: {error.details()}") if error.code() in _LASTING else None

    def __str__(self) -> str:
        return f"{self.name} at {self.address}"


class Line:
    """A lasting channel to a peer.

    Compose drops the name of a container that is down, and gRPC then waits up to two minutes before it looks again.
    No option shortens that, but a new channel looks at once.
    """

    def __init__(self, peer: Peer) -> None:
        self.peer, self.channel, self._dialled_at = peer, peer.channel(), time.monotonic()

    def redial(self) -> None:
        """After a call that failed. It ends any others that are under way."""
        if time.monotonic() > self._dialled_at + _REDIAL_SECONDS:
            old, self.channel, self._dialled_at = self.channel, self.peer.channel(), time.monotonic()
            old.close()

    def close(self) -> None:
        self.channel.close()


class Dialogue:
    """Requests that are answered one by one on a stream.

    Only a whole stream can have a deadline, so it is renewed while each request still has `CALL_SECONDS`.
    """

    def __init__(self, method: Callable[[Iterator[Any], float], Iterator[Any]]) -> None:
        self._method, self._renew_at = method, -math.inf
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def ask(self, request: Any) -> Any:
        if time.monotonic() > self._renew_at:
            self.close()
            self._requests, self._renew_at = queue.SimpleQueue(), time.monotonic() + CALL_SECONDS
            self._replies = self._method(iter(self._requests.get, None), 2 * CALL_SECONDS)
        self._requests.put(request)
        try:
            return next(self._replies)
        except grpc.RpcError:
            self.close()
            raise

    def close(self) -> None:
        """End the stream. The next request opens another."""
        self._requests.put(None)
        self._renew_at = -math.inf


class _Signer(grpc.UnaryUnaryClientInterceptor, grpc.UnaryStreamClientInterceptor, grpc.StreamStreamClientInterceptor):
    def __init__(self, token: str) -> None:
        self._metadata = [bearer(token)]

    def intercept_unary_unary(self, continuation: Any, client_call_details: Any, request: Any) -> Any:
        return continuation(client_call_details._replace(metadata=self._metadata), request)

    intercept_unary_stream = intercept_unary_unary
    intercept_stream_stream: Any = intercept_unary_unary


def is_serving(channel: grpc.Channel, ready: bool) -> bool:
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=READY * ready), 5)
    return bool(reply.status == reply.SERVING)


class Outage:
    """Times a wait for a peer, and says why: once it is more than a moment, and then each minute."""

    def __init__(self, peer: object, quiet_seconds: float = 1) -> None:
        self._peer, self._quiet = peer, quiet_seconds
        self._began: float | None = None
        self._told_at: float | None = None
        self._cause: object = None

    def describe(self) -> str | None:
        return f"{self._peer}: {self._cause}" if self._began else None

    def note(self, cause: object) -> float:
        """Gives the seconds that it has lasted."""
        now = time.monotonic()
        self._began, self._cause = self._began or now, cause
        if now > (self._told_at + _REMIND_SECONDS if self._told_at else self._began + self._quiet):
            logger.warning("Waiting for %s: %s", self._peer, cause)
            self._told_at = now
        return now - self._began

    def end(self) -> None:
        if self._told_at:
            logger.warning("Reached %s.", self._peer)
        self._began = self._told_at = None
