"""Independent random streams, all derived from the job's one seed."""

from enum import IntEnum

import numpy as np


class Use(IntEnum):
    LEARNER = 0
    ACTOR = 1
    CHECK = 2
    FINAL_SCORE = 3
    LATER_SCORE = 4
    NETWORK = 5


def stream(seed: int, use: Use, index: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(use, *divmod(index, 2**32))))


def draw_seeds(rng: np.random.Generator, count: int) -> list[int]:
    """Distinct seeds, below 2³¹ as the Atari emulator needs."""
    return [int(seed) for seed in rng.choice(2**31, count, replace=False)]
