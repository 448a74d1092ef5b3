"""qflock's DQN update on Pong in a bare loop: sampling and arithmetic, with no pipeline around them."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import cache
from typing import Any

from harness import built
from window import Window
from workload import GAME, SAMPLES_A_STEP

from qflock.experience.chunk import Chunk

UPDATES_A_TURN = 64


@cache
def _random_play(steps: int) -> list[Chunk]:
    with built(GAME, warmup_steps=steps, device="cpu") as (actor, _):
        return [chunk for done in range(0, steps, 128) for chunk in actor.collect(0, min(steps - done, 128))]


def turns(clock: Callable[[], float], settings: dict[str, Any]) -> Generator[tuple[float, int], None, None]:
    """The seconds and samples so far, after each turn.

    The warm-up fills the replay. Then each turn takes in a few steps, but is told of many, and so owes updates.
    """
    steps, spent, warmup = 0, 0.0, _random_play(settings["warmup_steps"])
    with built(GAME, samples_per_step=SAMPLES_A_STEP, **settings) as (actor, method):
        for chunk in warmup:
            steps += chunk.steps
            method.learn(chunk, steps)
        while True:
            (chunk,) = actor.collect(0, 16)
            steps += UPDATES_A_TURN * settings["batch_size"] // SAMPLES_A_STEP
            began = clock()
            method.learn(chunk, steps)
            spent += clock() - began
            yield spent, method.samples


def bare_loop(seconds: float, clock: Callable[[], float], settings: dict[str, Any]) -> Window:
    window = Window(seconds)
    with closing(turns(clock, settings)) as totals:
        return next(window for spent, samples in totals if window.closes(spent, 0, samples))
