"""What the benchmarks share."""

import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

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
    "compare",
    "drill",
    "machine",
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
    libraries = ", ".join(f"{name} {version(name)}" for name in ("qflock", "torch", "ray", "ale-py"))
    return f"{psutil.cpu_count()} cores of {model}; Python {platform.python_version()}, {libraries}"


def ask_peer(peer: str, script: str, *arguments: object) -> float:
    """Run a script in the peer's own environment, and read the figure that it prints last."""
    command = [ROOT / f".peers/{peer}/bin/python", ROOT / "benchmarks" / script, *arguments]
    return float(subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout.split()[-1])


def compare(
    unit: str, contestants: Mapping[str, Callable[[], float]], peers: Collection[str], repeats: int, timed: bool = False
) -> None:
    """Print a table. The contestants take turns, so that a change in the machine's speed reaches them all."""
    figures: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(repeats):
        for name, run in contestants.items():
            figures[name].append(run())
    speeds = {name: statistics.median(runs) ** (-1 if timed else 1) for name, runs in figures.items()}
    best = max(speeds[name] for name in peers)
    print(f"{machine()}\n\n| | {unit}, median | Range | Against the best peer |\n|---|---|---|---|")
    for name, runs in figures.items():
        median = statistics.median(runs)
        print(f"| {name} | {median:,.0f} | {min(runs):,.0f}–{max(runs):,.0f} | {speeds[name] / best:.1f}× |")
    print()
