"""A real Redis on loopback, for tests and benchmarks."""

import itertools
import os
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import redis

PROGRAM = Path(__file__).parents[1] / ".tools/bin/redis-server"
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
_PORTS = (20_000 + _WORKER % 4 * 3000 + 2 * (number % 1500) for number in itertools.count(os.getpid()))


def free_port():
    """It and the next are free. They lie below the range from which other servers are dealt theirs meanwhile."""
    while True:
        port = next(_PORTS)
        with suppress(OSError), socket.socket() as listener, socket.socket() as neighbour:
            listener.bind(("127.0.0.1", port))
            neighbour.bind(("127.0.0.1", port + 1))
            return port


@contextmanager
def running_redis(*options):
    """Yields the server's URL."""
    assert PROGRAM.exists(), f"{PROGRAM} is missing; `make test` installs it"
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        command = [
            PROGRAM,
            "--bind",
            "127.0.0.1",
            "--port",
            str(port),
            "--save",
            "",
            "--dir",
            folder,
            *options,
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
            try:
                url = f"redis://127.0.0.1:{port}"
                _wait_for(url)
                yield url
            finally:
                server.kill()


def _wait_for(url):
    for _ in range(500):
        with suppress(redis.ConnectionError), redis.from_url(url) as client:
            client.ping()
            return
        time.sleep(0.02)
    raise TimeoutError("Redis did not start")
