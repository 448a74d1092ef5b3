"""Inflicts seeded faults on a served DQN job, times each recovery, and audits the run. It needs root."""

import argparse
import statistics
import sys

from harness import drill, machine, scratch_fleet

RECOVERY_SECONDS = 10
# Long enough for any backoff to have grown past that.
LONG_ABSENCES = [((drill.Fault("kill", (role,)),), 50) for role in ("learner", "replay")]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    times: dict[str, list[float]] = {}
    with scratch_fleet(*drill.ROLES) as fleet:
        job = {"algo": "dqn", "frame_stack": 2, "samples_per_step": 4, "replay.capacity": 20_000, "warmup_steps": 500}
        exercise = drill.Drill(fleet, **job)
        for faults, seconds in [*drill.draw(options.faults, options.seed), *LONG_ABSENCES]:
            took = exercise.inflict(faults, seconds)
            print(f"{took:5.1f} s after {seconds} s of {faults}", file=sys.stderr)
            for kind, roles in faults:
                name = "partition" if kind in ("cut", "mute") else f"{kind} {' and '.join(roles).rstrip('01')}"
                times.setdefault(name, []).append(took)
        audit = exercise.finish()

    print(f"{machine()}\n\n| Fault | Times | Median recovery, s | Longest, s |\n|---|---|---|---|")
    for name, runs in sorted(times.items()):
        print(f"| {name} | {len(runs)} | {statistics.median(runs):.1f} | {max(runs):.1f} |")
    print("", *(f"{name}: {count:,}" for name, count in audit.items()), sep="\n")
    broken = drill.breaches(audit) + ["recovery too slow"] * (max(map(max, times.values())) > RECOVERY_SECONDS)
    print("Broken:", ", ".join(broken) or "nothing")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main())
