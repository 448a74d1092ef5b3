"""Serves a role's Prometheus metrics."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server

from qflock.errors import BadInput


@contextmanager
def exported(registry: CollectorRegistry, port: int | None) -> Iterator[None]:
    """Answer scrapes on a loopback port while the block runs. Without a port, open nothing."""
    if port is None:
        yield
        return
    try:
        server, _ = start_http_server(port, "127.0.0.1", registry)
    except OSError as error:
        raise BadInput(f"metrics_port: cannot listen on port {port}: {error.strerror}") from error
    with server:
        try:
            yield
        finally:
            server.shutdown()
