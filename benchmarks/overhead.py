"""The learner in the pipeline beside the same update in a bare loop, by the CPU time of each one's process.

A shared host changes speed within seconds, and by more than the two differ. So they take turns of about a second.
"""

import itertools
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import bare
import nature
from workload import SAMPLES_A_STEP

SETTINGS = {"learner_threads": 1, "batch_size": 64, "warmup_steps": 2048, "device": "cpu"}
_CALLS_A_TURN = 2 * bare.UPDATES_A_TURN * SETTINGS["batch_size"] // SAMPLES_A_STEP // nature.STEPS_A_CALL


@cache
def _turns() -> Iterator[tuple[float, int]]:
    return bare.turns(time.process_time, SETTINGS)


def _turn() -> tuple[float, int]:
    return next(_turns())


def updates_a_cpu_second(seconds: float) -> tuple[float, float]:
    """The bare loop's, and the pipeline's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        other.submit(_turn).result()  # It compiles.
        calls, marks = itertools.count(), []

        def clock() -> float:
            if next(calls) % _CALLS_A_TURN == 0:
                marks.append((time.process_time(), *other.submit(_turn).result()))
            return time.process_time()

        window = nature.through_pipeline(seconds, clock, SETTINGS)
    (_, *first), *_, (_, *last) = (mark for mark in marks if mark[0] >= window.opens)
    in_bare_loop = (last[1] - first[1]) / (last[0] - first[0])
    return in_bare_loop / SETTINGS["batch_size"], window.samples_a_second() / SETTINGS["batch_size"]
