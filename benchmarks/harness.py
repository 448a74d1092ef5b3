"""What the benchmarks share."""

import platform
import sys
from importlib.metadata import version
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
QFLOCK = Path(sys.executable).with_name("qflock")

sys.path.append(str(ROOT / "tests"))
from redis_server import running_redis  # noqa: E402

__all__ = ["QFLOCK", "ROOT", "machine", "running_redis"]


def machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    libraries = ", ".join(f"{name} {version(name)}" for name in ("qflock", "torch", "ray", "ale-py"))
    return f"{psutil.cpu_count()} cores of {model}; Python {platform.python_version()}, {libraries}"
