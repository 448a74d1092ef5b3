"""Serves a role's Prometheus metrics."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, start_http_server

from qflock.errors import BadInput
from qflock.rpc.address import Address


@contextmanager
def exported(registry: CollectorRegistry, address: Address) -> Iterator[None]:
    """Answer scrapes while the block runs. For port 0, open nothing."""
    host, port = address
    if not port:
        yield
        return
    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        raise BadInput(f"metrics_port: cannot listen on port {port}: {error.strerror}") from error
    with server:
        try:
            yield
        finally:
            server.shutdown()
