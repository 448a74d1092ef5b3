"""The classical methods' memory gives back the states that it was given."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qflock.methods.classic.memory import Memory
from qflock.methods.classic.steps import Batch, Steps


def walk(states, capacity):
    count, memory = len(states) - 1, Memory(capacity)
    steps = Steps(*[np.zeros(count)] * len(Steps._fields))._replace(now=np.arange(count), then=np.arange(count) + 1)
    memory.add(Batch(states, steps))
    return memory


@given(st.integers(0, 999), st.integers(1, 30), st.integers(0, 40))
def test_each_step_has_its_own_two_states(seed, capacity, count):
    rng = np.random.default_rng(seed)
    states = rng.integers(2, size=(21, 2), dtype=np.uint8)
    memory = walk(states, capacity)
    ages = rng.integers(len(memory), size=count)
    observations, steps = memory.take(ages)
    starts = 20 - len(memory) + ages
    assert np.array_equal(observations[steps.now], states[starts])
    assert np.array_equal(observations[steps.then], states[starts + 1])


def test_a_walk_takes_a_row_for_each_state():
    assert len(walk(np.arange(21, dtype=np.uint8)[:, None], 20).take(np.arange(20)).observations) == 21
