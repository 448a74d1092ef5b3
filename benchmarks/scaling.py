"""Scales the served actors of one DQN job, whose environment sleeps 50 ms a step, and audits the run afterwards."""

import sys
import time

from harness import Fleet, drill, machine, scratch_fleet

STAGES = (2, 16, 2, 1, 8, 32)
SECONDS = 15
LEAST_SHARE = 0.9


def next_chunk(fleet: Fleet) -> tuple[float, int]:
    """When the learner next consumes one, and its steps then."""
    before = fleet.status()["steps"]
    while (steps := fleet.status()["steps"]) == before:
        time.sleep(0.01)
    return time.monotonic(), steps


def main() -> int:
    speeds = []
    with scratch_fleet() as fleet:
        shape = {"actors": 1, "envs_per_actor": 1, "chunk_length": 16, "warmup_steps": 100}
        exercise = drill.Drill(fleet, algo="dqn", pause=0.05, **shape)
        for count in STAGES:
            exercise.scale(count)
            time.sleep(3)
            began, before = next_chunk(fleet)
            time.sleep(SECONDS)
            ended, after = next_chunk(fleet)
            speeds.append((count, (after - before) / (ended - began)))
        audit = exercise.finish()

    alone = dict(speeds)[1]
    print(f"{machine()}\n\n| Actors | Steps a second | Of linear |\n|---|---|---|")
    for count, speed in speeds:
        print(f"| {count} | {speed:.1f} | {speed / count / alone:.0%} |")
    print("", *(f"{name}: {count:,}" for name, count in audit.items()), sep="\n")
    slow = any(speed < LEAST_SHARE * count * alone for count, speed in speeds)
    return bool(slow or drill.breaches(audit) or audit["steps reported lost"])


if __name__ == "__main__":
    sys.exit(main())
