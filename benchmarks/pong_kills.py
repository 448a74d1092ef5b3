"""Trains Pong to 18 through served roles, while one of them, drawn at random, is killed every minute."""

import argparse
import random
import subprocess
import sys
import time

from harness import machine, scratch_fleet


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=60, help="between kills")
    options = parser.parse_args()

    rng, victims, began = random.Random(options.seed), [], time.monotonic()
    with scratch_fleet() as fleet:
        for role in ("redis", "replay", "actor"):
            fleet.start(role)
        fleet.start("learner", "PongNoFrameskip-v4", "--preset", "quick", "--until-return", 18, "--seed", options.seed)
        roles = list(fleet.processes)
        while True:
            try:
                assert fleet.wait("learner", options.seconds) == 0, fleet.log("learner")
                break
            except subprocess.TimeoutExpired:
                if len(victims) % len(roles) == 0:  # Each role gets its turn, however short the run.
                    rng.shuffle(roles)
                victims.append(victim := roles[len(victims) % len(roles)])
                fleet.stop(victim)
                fleet.restart(victim)
        summary = fleet.run.summary()
    print(machine(), f"Killed: {', '.join(victims)}", f"{time.monotonic() - began:.0f} s", sep="\n")
    print({key: summary[key] for key in ("status", "policy_steps", "eval_return", "lost_steps")})
    return int(summary["status"] != "reached" or not victims)


if __name__ == "__main__":
    sys.exit(main())
