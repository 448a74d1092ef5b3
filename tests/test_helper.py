"""The learner's second thread changes when work is done, and never what comes of it."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import pytest
import torch

from qflock.methods.deep import hardware
from qflock.methods.deep.dqn import DQN
from qflock.methods.deep.helper import Helper
from qflock.methods.deep.optimizers import Optimizer
from support import fed, job_for

GAME = "PongNoFrameskip-v4"
SMALL = {"envs_per_actor": 2, "warmup_steps": 64, "batch_size": 8, "samples_per_step": 2, "replay.capacity": 500}
SMALL["layer_norm"] = False  # With it the head starts at zero, and nothing is learned before a reward.
CASES = {
    "defaults": {},
    "two images": {"network": "compact"},
    "float32": {"precision": "float32"},
    "nature": {"preset": "nature"},
    "prioritised": {"prioritised": True},
    "options": {"network": "compact", "double": True, "loss": "c51", "stream_size": 16},
    "impala": {"network": "impala", "network_kwargs": {"stages": [4, 4]}, "munchausen": True},
}


class Cameras(gym.Env):
    action_space = gym.spaces.Discrete(2)
    observation_space = gym.spaces.Dict({side: gym.spaces.Box(0, 255, (48, 48), np.uint8) for side in "ab"})

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action), False, False, {}


@pytest.fixture
def thread():
    with ThreadPoolExecutor(1) as pool:
        yield pool


def test_results_come_in_order_and_errors_reach_the_caller(thread):
    for helper in (Helper(), Helper(thread)):
        assert list(helper.ahead(str, range(50))) == list(map(str, range(50)))
        with pytest.raises(ZeroDivisionError):
            list(helper.ahead(lambda number: 1 / number, [2, 1, 0]))


def test_a_job_that_has_not_begun_is_taken_back_and_done_once(thread):
    helper, gate, doers = Helper(thread), threading.Event(), []
    helper.start(gate.wait)
    helper.start(lambda: doers.append(threading.current_thread()))()
    gate.set()
    thread.shutdown()
    assert doers == [threading.current_thread()]


@pytest.mark.parametrize("case", CASES)
def test_two_threads_give_the_very_weights_of_one(thread, monkeypatch, case):
    env, settings = Cameras if case == "two images" else GAME, CASES[case]
    _, job = job_for(env, **SMALL | settings)
    assert hardware.splits_into_jobs(job)
    alone, chunks = fed(128, env, **SMALL | settings)
    helped, first = DQN(job, torch.device("cpu"), thread), alone.state().arrays
    for chunk in chunks:
        alone.learn(*chunk)

    moved, move = [], Optimizer.move
    monkeypatch.setattr(Optimizer, "move", lambda *all: (moved.append(all[1]), move(*all)))
    for chunk in chunks:
        helped.learn(*chunk)
    assert len(moved) >= 4 * helped.updates == 64
    assert all((array != first[name]).any() for name, array in helped.state().arrays.items() if "online.t" in name)
    np.testing.assert_equal(helped.state().arrays, alone.state().arrays)


def test_no_update_keeps_its_graph_alive(thread):
    _, chunks = fed(96, GAME, **SMALL)
    helped, inputs = DQN(job_for(GAME, **SMALL)[1], torch.device("cpu"), thread), []
    last = list(helped.online.layers().values())[-1]
    last.register_forward_pre_hook(lambda _, given: inputs.append(weakref.ref(given[0].untyped_storage())))
    gc.disable()
    try:
        for chunk in chunks:
            helped.learn(*chunk)
        thread.shutdown()
        assert [each() for each in inputs] == [None] * 8
    finally:
        gc.enable()


@pytest.mark.parametrize(
    "settings",
    [{"noisy": True}, {"optimizer.max_gradient_norm": 1}, {"target_network.enabled": False}],
    ids=str,
)
def test_options_that_tie_updates_together_get_no_helper(settings):
    _, job = job_for(GAME, learner_threads=2, **settings)
    with hardware.threads(job, torch.device("cpu")) as helper:
        assert (helper, torch.get_num_threads()) == (None, 2)


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_an_actor_follows_new_weights_to_within_its_rounding(precision):
    method, chunks = fed(16, GAME, seed=1, **SMALL)
    _, job = job_for(GAME, precision=precision, **SMALL)
    exact, hurried = job.q_function(), job.q_function()
    hurried.hurry()
    for q in (exact, hurried):
        q.load(method.weights())
    stacks = chunks[-1][0].rows.observations[:16].reshape(4, 4, -1).copy()
    largest = float(np.abs(exact(stacks)).max())
    assert largest > 0
    assert hurried(stacks) == pytest.approx(exact(stacks), abs=0.03 * largest * (precision == "auto"))
