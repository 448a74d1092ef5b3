"""A real Redis on loopback, for tests and benchmarks."""

import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import redis

PROGRAM = Path(__file__).parents[1] / ".tools/bin/redis-server"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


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
