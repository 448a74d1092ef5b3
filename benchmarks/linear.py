"""qflock's side of the races of two linear methods, on MountainCar-v0."""

import tempfile
import time
from functools import cache
from typing import Any

from harness import running_redis

import qflock

SAMPLES = 20_000


def train(**settings: Any) -> qflock.Run:
    with tempfile.TemporaryDirectory() as out:
        return qflock.train("MountainCar-v0", eval={"episodes": 0}, out=out, quiet=True, **settings)


def sarsa(steps: int, **settings: Any) -> float:
    settings |= {"features": {"kind": "tiles", "tilings": 8, "bins": 8}, "exploration": {"start": 0}}
    settings |= {"algo": "sarsa", "trace_decay": 0.9, "learning_rate": 0.1 / 8}
    started = time.perf_counter()
    train(steps=steps, **settings)
    return steps / (time.perf_counter() - started)


def sarsa_with_ray(steps: int) -> float:
    with running_redis() as url:
        return sarsa(steps, actors=2, redis=url)


def lspi() -> float:
    """From the last chunk before the round's end to the iteration's row, so it includes that chunk."""
    times = []
    features = {"kind": "rbf", "bins": 8, "constant": True}
    run = train(
        algo="lspi",
        features=features,
        steps=SAMPLES,
        round_steps=SAMPLES,
        max_iterations=1,
        log_every_steps=1,
        callback=lambda progress: times.append(time.perf_counter()),
    )
    assert (run.policy.weights.size, run.summary["samples"], run.metrics[-1]["iteration"]) == (195, SAMPLES, 1)
    return 1000 * (times[-1] - times[-2])


@cache
def warm_up() -> None:
    """Import and compile, or load what was compiled. The peer's imports are not timed either."""
    sarsa(1000), lspi()
