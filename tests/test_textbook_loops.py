"""In lock-step with one-step chunks, the pipeline is the textbook's online algorithm.

The loops choose their own actions, from the same random stream as the actor. So a weight that
reached the actor one step late, or early, would show.
"""

import gymnasium as gym
import numpy as np
import pytest

from qflock.experience.chunk import subscription_id
from qflock.seeds import Use, draw_seeds, stream

ALPHA, GAMMA, LAMBDA, EPSILON, EPISODES = 0.1, 0.95, 0.8, 0.3, 60


class World:
    def __init__(self, name):
        self.env, self.rng = gym.make(name), stream(0, Use.ACTOR, subscription_id(1, 0))
        self.seeds = draw_seeds(self.rng, 1)
        self.table = np.zeros((self.env.observation_space.n, self.env.action_space.n))

    def reset(self):
        return self.env.reset(seed=self.seeds.pop() if self.seeds else None)[0]

    def choose(self, values, epsilon=EPSILON):
        best = values == values.max()
        return int(np.argmax(np.cumsum(epsilon / len(values) + (1 - epsilon) * best / best.sum()) > self.rng.random()))


def td_lambda(world):
    v = world.table[:, 0]
    for _ in range(EPISODES):
        state, trace, over = world.reset(), np.zeros_like(v), False
        while not over:
            after, reward, over, _, _ = world.env.step(world.choose(world.table[state], epsilon=1))
            trace *= GAMMA * LAMBDA
            trace[state] += 1
            v += ALPHA * (reward + GAMMA * v[after] * (not over) - v[state]) * trace
            state = after
    return v


def sarsa_lambda(world):
    q = world.table
    for _ in range(EPISODES):
        state, trace, over = world.reset(), np.zeros_like(q), False
        action = world.choose(q[state])
        while not over:
            after, reward, over, _, _ = world.env.step(action)
            then = None if over else world.choose(q[after])
            trace *= GAMMA * LAMBDA
            trace[state, action] += 1
            q += ALPHA * (reward + (0 if over else GAMMA * q[after, then]) - q[state, action]) * trace
            state, action = after, then
    return q.T


def q_learning(world):
    q = world.table
    for _ in range(EPISODES):
        state, over = world.reset(), False
        while not over:
            action = world.choose(q[state])
            after, reward, over, _, _ = world.env.step(action)
            q[state, action] += ALPHA * (reward + GAMMA * q[after].max() * (not over) - q[state, action])
            state = after
    return q.T


def watkins_q_lambda(world):
    q = world.table
    for _ in range(EPISODES):
        state, trace, over = world.reset(), np.zeros_like(q), False
        action = world.choose(q[state])
        while not over:
            after, reward, over, _, _ = world.env.step(action)
            then = 0 if over else world.choose(q[after])
            greedy = q[after, then] == q[after].max()
            trace[state, action] += 1
            q += ALPHA * (reward + GAMMA * q[after].max() * (not over) - q[state, action]) * trace
            trace *= GAMMA * LAMBDA * greedy
            state, action = after, then
    return q.T


@pytest.mark.parametrize(
    ("loop", "settings"),
    [
        (td_lambda, {"algo": "td", "trace_decay": LAMBDA}),
        (sarsa_lambda, {"algo": "sarsa", "trace_decay": LAMBDA}),
        (q_learning, {"algo": "q-learning"}),
        (watkins_q_lambda, {"algo": "q-learning", "trace_decay": LAMBDA}),
    ],
)
def test_the_pipeline_equals_the_textbook_loop(train, loop, settings):
    name = "FrozenLake-v1" if loop is td_lambda else "CliffWalking-v1"
    usual = {"learning_rate": ALPHA, "gamma": GAMMA, "episodes": EPISODES, "envs_per_actor": 1, "chunk_length": 1}
    usual |= {"initial_weights": 0.5} | (
        {} if loop is td_lambda else {"exploration": {"start": EPSILON, "end": EPSILON}}
    )
    world = World(name)
    world.table += 0.5
    expected = loop(world)
    assert np.ptp(expected) > 0.1
    assert train(name, **usual | settings).policy.weights == pytest.approx(expected, abs=1e-9)
