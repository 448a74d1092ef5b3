"""Two methods that take no minibatch steps, sketched on tables, run through the unchanged learner."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import qflock
from qflock import methods
from qflock.experience.chunk import ends_episode


def states_of(observations):
    return np.ascontiguousarray(observations).view(np.int64)[..., 0]


class TableQ:
    def __init__(self, job):
        self.load({"q": np.zeros((job.task.observation.sizes[0], job.actions.count))})

    def load(self, weights):
        self.q = weights["q"]

    def __call__(self, stacks):
        return self.q[states_of(stacks[:, -1])]


class TableMethod(TableQ):
    updates = samples = memory_rows = 0

    def __init__(self, job):
        super().__init__(job)
        self.gamma, self.last_states = job.settings.gamma, {}

    def transitions(self, chunk):
        for lane, rows in enumerate(chunk.lanes()):
            key = (chunk.subscription, lane)
            for state, event in zip(states_of(rows.observations), rows.events, strict=True):
                if not event["first"]:
                    yield key, self.last_states[key], event, state
                self.last_states[key] = state

    def horizon(self):
        return None

    def weights(self):
        return {"q": self.q.copy()}

    def report(self):
        return {}

    def state(self):
        return methods.State(self.weights(), {})


class SarsaLambda(TableMethod):
    """Each update waits for the next row, which brings the next action."""

    def __init__(self, job):
        super().__init__(job)
        self.waiting, self.traces = {}, {}

    def learn(self, chunk, steps):
        for key, state, event, after in self.transitions(chunk):
            pair = (state, event["action"])
            if key in self.waiting:
                self.update(key, *self.waiting.pop(key), self.q[pair])
            if ends_episode(event):
                self.update(key, pair, event["reward"], 0 if event["terminated"] else self.q[after].max())
                del self.traces[key]
            else:
                self.waiting[key] = (pair, event["reward"])

    def update(self, key, pair, reward, later):
        trace = self.traces[key] = self.gamma * 0.5 * self.traces.get(key, np.zeros_like(self.q))
        trace[pair] = 1
        self.q += 0.2 * (reward + self.gamma * later - self.q[pair]) * trace
        self.updates += 1


class LSPI(TableMethod):
    """Collects a round with fixed weights, then solves."""

    ROUND = 96

    def __init__(self, job):
        super().__init__(job)
        self.data = []

    def horizon(self):
        return (self.updates + 1) * self.ROUND

    def learn(self, chunk, steps):
        assert steps <= self.horizon()
        assert chunk.weights_version == self.updates + 1
        self.data += [transition[1:] for transition in self.transitions(chunk)]
        if steps == self.horizon():
            index, a, b = (
                np.arange(self.q.size).reshape(self.q.shape),
                np.zeros((self.q.size,) * 2),
                np.zeros(self.q.size),
            )
            for state, event, after in self.data:
                row = index[state, event["action"]]
                a[row, row] += 1
                a[row, index[after, self.q[after].argmax()]] -= self.gamma * (not event["terminated"])
                b[row] += event["reward"]
            self.q = np.linalg.lstsq(a, b)[0].reshape(self.q.shape)
            self.updates += 1


@pytest.fixture
def register(monkeypatch):
    def register(method):
        algorithm = methods.Algorithm((), lambda job: None, lambda job: nullcontext(method(job)), TableQ)
        monkeypatch.setitem(sys.modules, "sketch", SimpleNamespace(ALGORITHM=algorithm))
        monkeypatch.setitem(methods.MODULES, "sketch", "sketch")

    return register


@pytest.mark.parametrize(("method", "chunk_length"), [(SarsaLambda, 1), (LSPI, 5)])
def test_a_sketched_method_finds_the_right_values(train, register, method, chunk_length):
    register(method)
    settings = {
        "warmup_steps": 0,
        "exploration": {"end": 1},
        "envs_per_actor": 4,
        "chunk_length": chunk_length,
    }
    run = train("probes:TwoStates-v0", algo="sketch", gamma=0.9, steps=4800, **settings)
    policy = qflock.load(run.directory)
    assert np.array([policy.q_values(0), policy.q_values(1)]) == pytest.approx(
        np.array([[9, 9], [10, 10]]), abs=1e-3
    )
