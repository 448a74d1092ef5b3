"""What this machine, or the container on it, allows."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

LIMIT_FILES = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_bytes() -> int:
    sizes = [psutil.virtual_memory().total]
    for path in LIMIT_FILES:
        with suppress(OSError, ValueError):  # Without a limit it is absent, or says `max`.
            sizes.append(int(path.read_text()))
    return min(sizes)
