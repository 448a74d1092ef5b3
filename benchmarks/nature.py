"""qflock on the Nature workload, through a Ray actor and Redis."""

import tempfile
import time
from collections.abc import Callable
from typing import Any

import workload as work
from harness import running_redis
from window import Window

import qflock

STEPS_A_CALL = 256  # of the clock
SETTINGS = {
    "preset": "nature",
    "optimizer": {"kind": "adam", "epsilon": 1e-8},  # as the peers have
    "learning_rate": work.LEARNING_RATE,
    "warmup_steps": work.WARMUP,
    "replay": {"capacity": work.CAPACITY},
    "exploration": {"start": work.EPSILON},
    "device": "cpu",
}


def through_pipeline(
    seconds: float, clock: Callable[[], float], settings: dict[str, Any], game: str = work.GAME
) -> Window:
    """The learner runs in this process, and reads the clock."""
    window = Window(seconds)

    def watch(progress: qflock.Progress) -> None:
        if window.closes(clock(), progress.steps, progress.metrics["samples"]):
            progress.stop()

    with running_redis() as url, tempfile.TemporaryDirectory() as out:
        watching = {"callback": watch, "log_every_steps": STEPS_A_CALL, "eval": {"episodes": 0}, "quiet": True}
        qflock.train(game, redis=url, out=out, **watching, **settings)
    return window


def steps_a_second(seconds: float, game: str = work.GAME, **settings: Any) -> float:
    return through_pipeline(seconds, time.perf_counter, SETTINGS | settings, game).steps_a_second()
