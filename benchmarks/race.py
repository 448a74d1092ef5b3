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
from figures import Run
from harness import QFLOCK, ask_peer, machine, running_redis

from qflock.experience import codec


def resident_megabytes(process: psutil.Popen) -> float:
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            total += member.memory_info().rss
    return total / 1e6


def bytes_a_step(url: str) -> float | None:
    with redis.from_url(url) as client:
        (log,) = client.keys("*:log")
        steps = sum(codec.decode(fields[b"chunk"]).steps for _, fields in client.xrange(log))
        return client.memory_usage(log, samples=0) / steps if steps else None


def outcome(folder: Path, seconds: float) -> Run:
    summary = json.loads((folder / "summary.json").read_text())
    reached = summary["status"] == "reached"
    return {"value": seconds, "reached": reached, "steps": summary["policy_steps"], "score": summary["eval_return"]}


def race_in_lock_step(arguments: list[str], seed: int) -> Run:
    with tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        command = [QFLOCK, "train", *arguments, "--actors", "0", "--seed", str(seed), "--out", out]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return outcome(Path(out), time.monotonic() - started)


def race(arguments: list[str], seed: int) -> Run:
    with running_redis() as url, tempfile.TemporaryDirectory() as out:
        command = [QFLOCK, "train", *arguments, "--seed", str(seed), "--redis", url, "--out", out]
        started, sizes = time.monotonic(), []
        with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                sizes.append(resident_megabytes(process))
                with suppress(psutil.TimeoutExpired):
                    process.wait(1)
        found = outcome(Path(out), time.monotonic() - started)
        return found | {"redis_bytes_a_step": bytes_a_step(url), "peak_megabytes": max(sizes)}


def peer_race(env: str, goal: float, patience_seconds: float, seed: int) -> Run:
    started = time.monotonic()
    found: Run = ask_peer("sb3", "race_sb3.py", env, goal, seed, time.time() + patience_seconds)
    return {"value": time.monotonic() - started - found.pop("untimed_seconds")} | found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, usage="race.py [--seeds ...] -- ARGUMENTS OF TRAIN")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_args()
    print(machine())
    for seed in options.seeds:
        print(f"Seed {seed}: {race(options.arguments, seed)}", flush=True)


if __name__ == "__main__":
    main()
