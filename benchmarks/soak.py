"""Trains Pong through served roles with a full replay, and watches the memory of every process.

Growth is a process's peak in the last two thirds of the time, against its peak in the minute before those. If its own
memory has grown by more than its resident size, that counts: the kernel may drop a library's pages, and so hide a leak.
"""

import argparse
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
from harness import Fleet, machine, scratch_fleet

MOST_GROWTH = 0.05
SETTINGS = (
    *("steps=1e8", "network=compact", "hidden_sizes=[256]", "samples_per_step=2", "exploration.decay_steps=30000"),
    *("replay.capacity=20000", "checkpoint.every_steps=5000", "eval.every_steps=40000", "eval.episodes=2"),
)


def peaks(processes: list[psutil.Process], until: float) -> np.ndarray:
    """[processes, 2]: resident bytes, and those of them that are not mapped files."""
    most = np.zeros((len(processes), 2))
    while time.monotonic() < until:
        most = np.maximum(most, [(m.rss, m.rss - m.shared) for m in map(psutil.Process.memory_info, processes)])
        time.sleep(2)
    return most


def members(fleet: Fleet) -> dict[psutil.Process, str]:
    """Redis's children are left out: they are brief copies that rewrite its file."""
    found = {}
    for role in fleet.processes:
        for process in fleet.family(role)[: 1 if role == "redis" else None]:
            with suppress(psutil.Error):
                found[process] = f"{role} | {process.name()}"
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    seconds = 60 * parser.parse_args().minutes

    with scratch_fleet() as fleet:
        for role in ("redis", "replay", "actor"):
            fleet.start(role)
        fleet.start("actor-on-ray", "--actors", 1)
        fleet.start("learner", "PongNoFrameskip-v4", *(f"--set={text}" for text in SETTINGS))
        began = time.monotonic()
        time.sleep(max(0, seconds / 3 - 60))
        names = members(fleet)
        early, start = peaks(list(names), began + seconds / 3), fleet.status()
        assert start["replay_size"] == start["replay_capacity"], "the replay is not yet full"
        late, end = peaks(list(names), began + seconds), fleet.status()
        assert members(fleet).keys() == names.keys(), "a process has come or gone"

    print(f"{machine()}\nFrom step {start['steps']:,} to {end['steps']:,}\n")
    print("| Role | Process | Resident MB before | Growth |\n|---|---|---|---|")
    growth = (late - early).max(1) / early[:, 0]
    for name, size, share in zip(names.values(), early[:, 0], growth, strict=True):
        print(f"| {name} | {size / 1e6:.1f} | {share:+.1%} |")
    return int(growth.max() > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
