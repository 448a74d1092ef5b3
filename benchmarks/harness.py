"""What the benchmarks share."""

import json
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parents[1]
QFLOCK = Path(sys.executable).with_name("qflock")

sys.path.append(str(ROOT / "tests"))
import drill  # noqa: E402
from fleet import Fleet, fleet_in  # noqa: E402
from redis_server import running_redis  # noqa: E402
from support import built  # noqa: E402

__all__ = [
    "QFLOCK",
    "Fleet",
    "ask_peer",
    "built",
    "drill",
    "machine",
    "peer_versions",
    "running_redis",
    "scratch_fleet",
]


@contextmanager
def scratch_fleet(*hosts: str) -> Iterator[Fleet]:
    """Served roles in a temporary folder, which is kept if something goes wrong."""
    folder = Path(tempfile.mkdtemp(prefix="fleet-"))
    with fleet_in(folder, *hosts) as fleet:
        yield fleet
    shutil.rmtree(folder)


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    bfloat16 = "with" if any("avx512_bf16" in line for line in lines) else "without"
    libraries = _versions(("qflock", "torch", "ray", "ale-py"), sys.path)
    return (
        f"{psutil.cpu_count()} cores of {model}, {bfloat16} bfloat16; Python {platform.python_version()}, {libraries}"
    )


def peer_versions(peer: str) -> str:
    """Of what its requirements name, as installed."""
    names = [line.partition("==")[0] for line in (ROOT / f"benchmarks/{peer}-requirements.txt").read_text().split()]
    folders = [str(folder) for folder in ROOT.glob(f".peers/{peer}/lib/*/site-packages")]
    assert folders, f"{peer} is missing; `make bench` installs it"
    return _versions([name.partition("[")[0] for name in names], folders)


def _versions(names: Iterable[str], folders: list[str]) -> str:
    found = {name: next(iter(distributions(name=name, path=folders)), None) for name in names}
    return ", ".join(f"{name} {package.version}" for name, package in found.items() if package)


def ask_peer(peer: str, script: str, *arguments: object) -> Any:
    """Run a script in the peer's own environment, and read the JSON that it prints last."""
    command = [ROOT / f".peers/{peer}/bin/python", ROOT / "benchmarks" / script, *arguments]
    done = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE)
    return json.loads(done.stdout.splitlines()[-1])
