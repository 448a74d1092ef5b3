"""In lock-step with one-step chunks, the pipeline is the textbook's online algorithm.

The loops choose their own actions, from the same random stream as the actor. So a weight that
reached the actor one step late, or early, would show.
"""

import gymnasium as gym
import numpy as np
import pytest

import qflock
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


POLICY, BEHAVIOUR = np.array([0.3, 0.7]), np.array([0.5, 0.5])


def features(state):
    return np.cos(np.arange(3) * state / 6)


def emphatic_td(w, xs, rewards, ratios):
    trace, follow_on = 0, 0
    for t, (reward, ratio) in enumerate(zip(rewards, ratios, strict=True)):
        follow_on = GAMMA * ratios[t - 1] * follow_on + 1
        trace = ratio * (GAMMA * LAMBDA * trace + (LAMBDA + (1 - LAMBDA) * follow_on) * xs[t])
        w = w + 0.001 * (reward + GAMMA * w @ xs[t + 1] - w @ xs[t]) * trace
    return w


def online_lambda_return(first, xs, rewards, ratios):
    """At each step, redo the whole episode so far with λ-returns that are cut off there."""
    history = [first]
    for horizon in range(1, len(rewards) + 1):
        targets, ahead = [], 0
        for t in reversed(range(horizon)):
            later = history[t] @ xs[t + 1]
            ahead = ratios[t + 1] * (targets[0] - later) if targets else 0
            targets.insert(0, rewards[t] + GAMMA * (later + LAMBDA * ahead))
        w = first
        for t, target in enumerate(targets):
            w = w + 0.001 * ratios[t] * (target - w @ xs[t]) * xs[t]
        history.append(w)
    return history[-1]


@pytest.mark.parametrize(
    ("loop", "settings"),
    [(emphatic_td, {"algo": "etd"}), (online_lambda_return, {"algo": "td", "view": "true-online"})],
)
def test_off_policy_traces_equal_their_definitions(train, loop, settings):
    usual = {"features": features, "policy": POLICY, "behaviour": BEHAVIOUR, "initial_weights": 0.5, "episodes": 5}
    run = train("qflock/RandomWalk19-v0", gamma=GAMMA, trace_decay=LAMBDA, learning_rate=0.001, **usual | settings)
    w = np.full(3, 0.5)
    for episode in qflock.episodes(run):
        xs = [*map(features, episode.observations[:-1]), np.zeros(3)]
        w = loop(w, xs, episode.rewards, (POLICY / BEHAVIOUR)[episode.actions])
    assert abs(w - 0.5).max() > 0.01
    assert run.policy.weights == pytest.approx(w, abs=1e-10)
