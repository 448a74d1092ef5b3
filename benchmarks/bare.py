"""qflock's DQN update on Pong in a bare loop: sampling and arithmetic, with no pipeline around them."""

from collections.abc import Callable
from typing import Any

from harness import built
from window import Window
from workload import GAME, SAMPLES_A_STEP

UPDATES_A_CALL = 64


def bare_loop(seconds: float, clock: Callable[[], float], settings: dict[str, Any]) -> Window:
    """The warm-up fills the replay. Then each call takes in a few steps, but is told of many, and so owes updates."""
    window, steps, spent = Window(seconds), 0, 0.0
    with built(GAME, samples_per_step=SAMPLES_A_STEP, **settings) as (actor, method):
        actor.load(1, method.weights())
        while left := settings["warmup_steps"] - steps:
            for chunk in actor.collect(steps, min(left, 128)):
                steps += chunk.steps
                method.learn(chunk, steps)
        while not window.closes(spent, steps, method.samples):
            (chunk,) = actor.collect(0, 16)
            steps += UPDATES_A_CALL * settings["batch_size"] // SAMPLES_A_STEP
            began = clock()
            method.learn(chunk, steps)
            spent += clock() - began
    return window
