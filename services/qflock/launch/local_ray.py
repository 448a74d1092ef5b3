"""The one way in which qflock starts Ray, or joins one. Left to itself, Ray is not confined to this machine."""

import logging
import os
import secrets
import site
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from qflock.errors import RunFailed
from qflock.rpc.address import Address

_LONGEST_SCRATCH = 36  # Ray adds about 70 bytes, and a Unix socket's path may have 107.


def make_scratch() -> Path:
    """A private folder for Ray's sockets and logs."""
    usual = tempfile.gettempdir()
    short = len(os.fsencode(usual)) + len("/qflock-12345678") <= _LONGEST_SCRATCH
    return Path(tempfile.mkdtemp(prefix="qflock-", dir=usual if short else "/tmp"))


def start_ray(scratch: Path, *, cpus: int = 0, store_bytes: int = 80 << 20) -> None:
    """Start a Ray that uses only loopback, and writes only under `scratch`.

    It rewrites this process's environment, so give it a process of its own.
    """
    if "ray" in sys.modules:
        raise RuntimeError("Ray reads its network settings on import, so it must not be imported yet")
    # Without this file, Ray's head asks the cloud metadata addresses where it is, whatever else is set.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.update(
        HOME=str(scratch),
        PYTHONUSERBASE=site.getuserbase(),  # Packages installed with --user are found through HOME.
        RAY_TMPDIR=str(scratch),
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # Listen on loopback alone. It works on Linux too.
        RAY_USAGE_STATS_ENABLED="0",
        RAY_worker_niceness="0",  # By default anything else on the machine would starve the actors.
        RAY_AUTH_MODE="token",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",  # Under `uv run`, Ray would copy the project and reinstall it.
    )
    os.chdir(scratch)  # Ray puts the working directory on its workers' import path.
    import ray

    ray.init(
        address="local",
        num_cpus=cpus,  # Actors reserve none, so any number of them can start.
        num_gpus=0,
        include_dashboard=False,
        logging_level=logging.ERROR,
        object_store_memory=store_bytes,  # Nothing of qflock's travels this way; the default is Ray's least.
        _plasma_directory=str(scratch),  # /dev/shm may be smaller than that.
        _temp_dir=str(scratch),
    )
    vital = [child for child in psutil.Process().children() if child.name() in ("raylet", "gcs_server")]
    _exit_unless(lambda: all(child.status() != psutil.STATUS_ZOMBIE for child in vital), 0.5)


def _exit_unless(ray_lives: Callable[[], bool], period_seconds: float) -> None:
    """Without its node, a driver would wait for its actors for ever."""

    def watch() -> None:
        with suppress(Exception):
            while ray_lives():
                time.sleep(period_seconds)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def join_ray(address: str, actors: int) -> str:
    """Join a running cluster from one of its nodes, starting nothing. Gives that node's address."""
    if address != "auto":
        try:  # Ray would keep trying for minutes.
            socket.create_connection(Address.parse("ray_address", address), timeout=5).close()
        except OSError as error:
            raise RunFailed(f"ray_address: cannot reach {address}: {error}") from error
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_UV_RUN_RUNTIME_ENV="0")
    import ray

    try:
        ray.init(address=address, logging_level=logging.ERROR)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise RunFailed(
            f"ray_address: cannot join {address}; run qflock on one of its nodes. Ray says: {error}"
        ) from None
    if (cpus := int(ray.cluster_resources().get("CPU", 0))) < actors:
        shortage = f"{actors} actors need a CPU each, and the Ray cluster has {cpus}"
        if not cpus:
            raise RunFailed(shortage)
        logging.getLogger(__name__).warning("%s. The others join if it grows.", shortage)
    node = ray.get_runtime_context().get_node_id()
    _exit_unless(lambda: any(other["Alive"] for other in ray.nodes() if other["NodeID"] == node), 5)
    host: str = ray.util.get_node_ip_address()
    return host
