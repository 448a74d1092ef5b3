"""The Nature workload beside Stable-Baselines3: its network, batch 32, 8 samples a step, on the CPU.

Each contestant warms up, trains untimed for a while, and is then timed over the same steps with ε 0.1.
"""

import argparse
import tempfile
from functools import partial
from typing import Any

from harness import ask_peer, compare, running_redis

import qflock

WARMUP, SETTLE = 1024, 512
ADAM = {"optimizer": {"kind": "adam", "epsilon": 1e-8}, "learning_rate": 1e-4}  # The peer's optimiser.


def peer(envs: int, game: str, timed: int) -> float:
    return ask_peer("sb3", "nature_sb3.py", game, envs, WARMUP, SETTLE, timed)


def ours(settings: dict[str, Any], game: str, timed: int) -> float:
    with running_redis() as url, tempfile.TemporaryDirectory() as out:
        rows = qflock.train(
            game,
            preset="nature",
            steps=WARMUP + SETTLE + timed,
            warmup_steps=WARMUP,
            replay={"capacity": 100_000},
            exploration={"start": 0.1},
            eval={"episodes": 0},
            log_every_steps=SETTLE,
            device="cpu",
            redis=url,
            out=out,
            quiet=True,
            **settings,
        ).metrics
    first, last = next(row for row in rows if row["steps"] >= WARMUP + SETTLE), rows[-1]
    steps = last["steps"] - first["steps"]
    assert last["samples"] - first["samples"] == 8 * steps
    return steps / (last["wall_seconds"] - first["wall_seconds"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--game", default="PongNoFrameskip-v4")
    parser.add_argument("--steps", type=int, default=4096, help="steps to time")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    peers = {f"Stable-Baselines3, n_envs={envs}": partial(peer, envs) for envs in (1, 8, 16)}
    contestants = peers | {
        "qflock, Adam": partial(ours, ADAM),
        "qflock, Adam, float32": partial(ours, ADAM | {"precision": "float32"}),
        "qflock, the paper's RMSProp": partial(ours, {}),
    }
    runs = {name: partial(run, options.game, options.steps) for name, run in contestants.items()}
    compare("Steps a second", runs, peers, options.repeats)


if __name__ == "__main__":
    main()
