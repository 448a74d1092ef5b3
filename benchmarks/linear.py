"""Two linear methods beside MushroomRL, on MountainCar-v0 with the same features.

Sarsa(0.9) has 8 tilings of 9×9 and accumulating traces. qflock is timed over a whole call of `train`,
run directory included. LSPI has 20,000 random steps, and a constant and 8×8 radial basis functions for
each action: 195 weights. Its time is that of computing the features and doing one iteration.
"""

import argparse
import tempfile
import time
from functools import partial
from typing import Any

from harness import ask_peer, compare, running_redis

import qflock

PEER = "MushroomRL"
SAMPLES = 20_000


def train(**settings: Any) -> qflock.Run:
    with tempfile.TemporaryDirectory() as out:
        return qflock.train("MountainCar-v0", eval={"episodes": 0}, out=out, quiet=True, **settings)


def sarsa(steps: int, **settings: Any) -> float:
    settings |= {"features": {"kind": "tiles", "tilings": 8, "bins": 8}, "exploration": {"start": 0}}
    started = time.perf_counter()
    train(algo="sarsa", trace_decay=0.9, learning_rate=0.1 / 8, steps=steps, **settings)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    sarsa(1000), lspi()  # Compile, or load what was compiled. The peer's imports are not timed either.

    contestants = {
        PEER: partial(ask_peer, "mushroom", "linear_mushroom.py", "sarsa", 50_000),
        "qflock, 500,000 steps": partial(sarsa, 500_000),
        "qflock, 50,000 steps": partial(sarsa, 50_000),
        "qflock, 500,000 steps, two Ray actors and Redis": partial(sarsa_with_ray, 500_000),
        "qflock, one environment and one-step chunks": partial(sarsa, 10_000, envs_per_actor=1, chunk_length=1),
    }
    compare("Sarsa(λ), steps a second", contestants, [PEER], repeats)
    contestants = {PEER: partial(ask_peer, "mushroom", "linear_mushroom.py", "lspi", SAMPLES), "qflock": lspi}
    compare("LSPI, milliseconds", contestants, [PEER], repeats, timed=True)


if __name__ == "__main__":
    main()
