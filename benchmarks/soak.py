"""Trains Pong through served roles with a full replay, and watches the memory of every process.

Growth is a process's peak in the last two thirds of the time, against its peak in the minute before those.
"""

import argparse
import sys
import time

from harness import Fleet, machine, scratch_fleet

MOST_GROWTH = 0.05


def sizes(fleet: Fleet) -> dict[tuple[str, str, int], int]:
    return {
        (role, process.name(), process.pid): process.memory_info().rss
        for role in fleet.processes
        for process in fleet.family(role)
    }


def peaks(fleet: Fleet, until: float) -> dict[tuple[str, str, int], int]:
    most: dict[tuple[str, str, int], int] = {}
    while time.monotonic() < until:
        most |= {key: max(size, most.get(key, 0)) for key, size in sizes(fleet).items()}
        time.sleep(2)
    return most


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    seconds = 60 * parser.parse_args().minutes

    with scratch_fleet() as fleet:
        for role in ("redis", "replay", "actor"):
            fleet.start(role)
        fleet.start("actor-on-ray", "--actors", 1)
        settings = ["replay.capacity=20000", "samples_per_step=2", "network=compact", "hidden_sizes=[256]"]
        settings += ["eval.every_steps=40000", "eval.episodes=2", "exploration.decay_steps=30000"]
        fleet.start("learner", "PongNoFrameskip-v4", "--steps", 10**8, *(f"--set={text}" for text in settings))
        began = time.monotonic()
        time.sleep(max(0, seconds / 3 - 60))
        early, start = peaks(fleet, began + seconds / 3), fleet.status()
        assert start["replay_size"] == start["replay_capacity"], "the replay is not yet full"
        late, end = peaks(fleet, began + seconds), fleet.status()

    print(f"{machine()}\nFrom step {start['steps']:,} to {end['steps']:,}\n")
    print("| Role | Process | MB before | Peak MB after | Growth |\n|---|---|---|---|---|")
    growth = {key: size / early[key] - 1 for key, size in late.items()}
    for key, share in growth.items():
        print(f"| {key[0]} | {key[1]} | {early[key] / 1e6:.1f} | {late[key] / 1e6:.1f} | {share:+.1%} |")
    return max(growth.values()) > MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main())
