"""How long the command takes to answer, to refuse, and to finish a tiny run."""

import os
import statistics
import subprocess
import tempfile
import time

from harness import QFLOCK, ROOT, machine

CASES = {
    "`--help`": ("--help", 0),
    "A misspelt setting": ("train CartPole-v1 --set gama=1", 2),
    "An unknown environment": ("train CartPol-v1", 2),
    "A continuous environment": ("train Pendulum-v1", 2),
    "An unreachable Redis": ("train CartPole-v1 --redis redis://127.0.0.1:1", 1),
    "An environment that raises in a Ray actor": ("train probes:Faulty-v0 --set env_kwargs.fault=raise", 1),
    "1,000 steps of Sarsa": ("train MountainCar-v0 --algo sarsa --steps 1000", 0),
    "1,000 steps of DQN in lock-step": ("train CartPole-v1 --steps 1000 --actors 0", 0),
    "1,000 steps of DQN with a Ray actor": ("train CartPole-v1 --steps 1000", 0),
}


def seconds(arguments: str, status: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        surroundings, started = os.environ | {"PYTHONPATH": str(ROOT / "tests")}, time.perf_counter()
        done = subprocess.run([QFLOCK, *arguments.split()], cwd=folder, env=surroundings, capture_output=True)
        assert done.returncode == status, done.stderr
        return time.perf_counter() - started


if __name__ == "__main__":
    print(f"{machine()}\n\n| Command | Seconds, median of 3 |\n|---|---|")
    for name, case in CASES.items():
        print(f"| {name} | {statistics.median(seconds(*case) for _ in range(3)):.2f} |", flush=True)
