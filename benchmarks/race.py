"""Times the `qflock train` command from launch until it has reached a return, with Ray actors and Redis.

Also gives what a step costs in Redis, and the peak resident memory of all the run's processes.
"""

import argparse
import json
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import redis
from harness import QFLOCK, machine, running_redis

from qflock.experience import codec


def resident_megabytes(process: psutil.Popen) -> float:
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            total += member.memory_info().rss
    return total / 1e6


def bytes_a_step(url: str) -> float:
    with redis.from_url(url) as client:
        (log,) = client.keys("*:log")
        steps = sum(codec.decode(fields[b"chunk"]).steps for _, fields in client.xrange(log))
        return client.memory_usage(log, samples=0) / steps if steps else float("nan")


def race(arguments: list[str], seed: int) -> str:
    with running_redis() as url, tempfile.TemporaryDirectory() as out:
        command = [QFLOCK, "train", *arguments, "--seed", str(seed), "--redis", url, "--out", out]
        started, sizes = time.monotonic(), []
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                sizes.append(resident_megabytes(process))
                with suppress(psutil.TimeoutExpired):
                    process.wait(1)
        seconds, summary = time.monotonic() - started, json.loads(Path(out, "summary.json").read_text())
        reached = f"{summary['policy_steps']:,}" if summary["status"] == "reached" else "not reached"
        return (
            f"| {seed} | {reached} | {summary['steps']:,} | {seconds:.0f} | {summary['eval_return']:.1f} "
            f"| {bytes_a_step(url):.0f} | {max(sizes):,.0f} |"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, usage="race.py [--seeds ...] -- ARGUMENTS OF TRAIN")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_args()
    print(f"{machine()}\n")
    print("| Seed | Snapshot's step | Steps trained | Seconds | Fresh score | Redis B/step | Peak MB |")
    print("|---" * 7 + "|")
    for seed in options.seeds:
        print(race(options.arguments, seed), flush=True)


if __name__ == "__main__":
    main()
