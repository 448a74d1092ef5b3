"""Spaces as users write them: each is learned from, stored exactly, and acted in."""

import os
import sys
import time

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from gymnasium.utils.env_checker import data_equivalence

import qflock
from probes import Doubled, Guess, Probe, Spy
from qflock.settings.reading import from_assignment
from support import command, job_for, ray_in_full


def pictures(shape, dtype, bright):
    dark, marked = np.zeros(shape, dtype), np.zeros(shape, dtype)
    marked[tuple(slice(side // 2, side // 2 + 6) for side in shape)] = bright
    return Box(0, bright, shape, dtype), dark, marked


def arrays(space, *values):
    return space, *(np.array(value, space.dtype) for value in values)


CHW = pictures((3, 40, 44), np.uint8, 255)
OBSERVATIONS = {
    "discrete from -1": (Discrete(3, start=-1), -1, 1),
    "multi-discrete": arrays(
        MultiDiscrete([[3, 2], [2, 4]], start=[[1, 0], [0, -2]]), [[1, 0], [0, -2]], [[1, 0], [0, 1]]
    ),
    "multi-binary": arrays(MultiBinary(3), [0, 1, 0], [0, 1, 1]),
    "tuple": (Tuple([Discrete(32), Discrete(11), Discrete(2)]), (14, 10, 0), (14, 10, 1)),
    "float64": arrays(Box(-1, 1, (2,), np.float64), [0.1, 1 / 3], [0.1, -1 / 3]),
    "int64": arrays(Box(0, 2**62, (2,), np.int64), [2**60 + 1, 0], [2**60 + 1, 5000]),
    "bool": arrays(Box(0, 1, (3,), bool), [1, 0, 0], [1, 0, 1]),
    "uint8": arrays(Box(0, 255, (2,), np.uint8), [200, 7], [200, 250]),
    "tiny units": arrays(Box(-1, 1, (1,)), [-1e-7], [1e-7]),
    "far from zero": arrays(Box(0, 2000, (1,), np.float64), [1000 - 1e-6], [1000 + 1e-6]),
    "scalar": arrays(Box(-1, 1, ()), -0.5, 0.5),
    "unbounded": arrays(Box(-3.4e38, 3.4e38, (2,)), [0, -1], [0, 1]),
    "HWC": pictures((40, 44, 3), np.uint8, 255),
    "CHW": CHW,
    "HW": pictures((40, 44), np.uint8, 255),
    "float HWC": pictures((40, 44, 3), np.float32, 1),
    "float CHW": pictures((1, 40, 44), np.float64, 255),
    "float HW": pictures((40, 44), np.float32, 1),
    "small grid": pictures((7, 7, 3), np.uint8, 10),
    "dict": (
        Dict(camera=CHW[0], flag=Box(0, 1, (1,), bool), rest=Tuple([Discrete(2), Box(-1, 1, (1,), np.float64)])),
        *({"camera": image, "flag": np.ones(1, bool), "rest": (1, np.array([0.3]))} for image in CHW[1:]),
    ),
}
ACTIONS = {
    "discrete from -1": (Discrete(3, start=-1), -1, 1),
    "multi-discrete": arrays(MultiDiscrete([2, 3], start=[5, -1]), [5, 1], [6, -1]),
    "multi-binary": arrays(MultiBinary(2), [0, 1], [1, 1]),
    "dict": (Dict(a=Discrete(2), b=Tuple([Discrete(2, start=3)])), {"a": 0, "b": (4,)}, {"a": 1, "b": (3,)}),
}
CASES = {f"{name} observation": (case, ACTIONS["discrete from -1"]) for name, case in OBSERVATIONS.items()}
CASES |= {f"{name} action": ((Discrete(2), 0, 1), case) for name, case in ACTIONS.items()}


def guessing(observations, actions):
    pairs = list(zip(observations[1:], actions[1:], strict=True))
    return {"observation_space": observations[0], "action_space": actions[0], "pairs": pairs}


@ray_in_full
@pytest.mark.parametrize("case", CASES)
def test_a_space_is_learned_and_kept(train, placement, case):
    kwargs = guessing(*CASES[case])
    run = train(Guess, env_kwargs=kwargs, steps=1500, warmup_steps=300, learner_threads=1, **placement)

    policy = qflock.load(run.directory)
    for observation, action in kwargs["pairs"]:
        assert data_equivalence(policy.act(observation), action, exact=True)
        assert policy.value(observation) == pytest.approx(1, abs=0.1)
    episodes = list(qflock.episodes(run.directory))
    assert len(episodes) == 1500
    for episode in episodes[:40]:
        (action,) = [action for shown, action in kwargs["pairs"] if same(shown, episode.observations[0])]
        assert episode.rewards.tolist() == [same(action, episode.actions[0])]


def same(one, other):
    if isinstance(one, dict):
        return list(one) == list(other) and same(tuple(one.values()), tuple(other.values()))
    if isinstance(one, tuple):
        return all(same(*pair) for pair in zip(one, other, strict=True))
    return np.array_equal(one, other) and np.asarray(one).dtype == np.asarray(other).dtype


@pytest.mark.parametrize("name", ["HWC", "CHW", "HW", "float CHW", "dict"])
def test_images_get_convolutions(name):
    _, job = job_for(Guess, env_kwargs=guessing(OBSERVATIONS[name], ACTIONS["multi-binary"]))
    assert job.settings.network == "pooled"
    assert job.layout.leaves[0].stored_shape[:2] == (40, 44)


@pytest.mark.parametrize("env", ["Blackjack-v1", "Taxi-v3", "CartPole"])
def test_gymnasiums_own_environments_run(train, env):
    policy = train(env, steps=600).policy
    with gym.make(env) as played:
        observation, info = played.reset(seed=0)
        assert played.action_space.contains(policy.act(observation, info.get("action_mask")))


@pytest.mark.parametrize(
    ("env", "kwargs", "cause"),
    [
        ("Pendulum-v1", {}, "continuous"),
        (Guess, guessing((Text(4), "a", "b"), ACTIONS["dict"]), "observation space Text.* is not supported"),
        (Guess, guessing(OBSERVATIONS["bool"], (MultiBinary(40), 0, 0)), "actions, and the limit is"),
        (Guess, guessing((Discrete(10**9), 0, 1), ACTIONS["dict"]), "network inputs, and the limit is"),
    ],
)
def test_unusable_spaces_are_refused(train, env, kwargs, cause):
    with pytest.raises(qflock.BadInput, match=cause):
        train(env, env_kwargs=kwargs)


def test_a_policy_refuses_what_is_not_an_observation(train):
    policy = train("probes:TwoStates-v0", steps=100).policy
    for observation, mask, cause in [
        (2, None, "outside its space"),
        (0.5, None, "cannot"),
        ([0, 1], None, "shape"),
        (0, [1, 1, 1], "3 entries"),
        (0, [0, 0], "allows nothing"),
    ]:
        with pytest.raises(qflock.BadInput, match=cause):
            policy.act(observation, mask)


def test_a_mask_may_be_given_for_each_choice():
    _, job = job_for(Guess, env_kwargs=guessing(OBSERVATIONS["bool"], ACTIONS["multi-discrete"]))
    for mask in [(np.array([0, 1]), np.array([1, 0, 1])), [[0, 1], [1, 0, 1]]]:
        allowed = job.actions.allowed(mask)
        assert [job.actions[index].tolist() for index in np.flatnonzero(allowed)] == [[6, -1], [6, 1]]


@pytest.mark.parametrize(
    "wrappers",
    [
        [{"probes:Doubled": {"factor": 3}}, "probes.Doubled"],
        [{Doubled: {"factor": 3}}, Doubled],
        [{"probes:Doubled": {"factor": 9}}, {"ClipReward": {"max_reward": 6}}],
    ],
)
def test_named_wrappers_apply_in_order_and_are_stored(train, wrappers):
    run = train("probes:Endless-v0", wrappers=wrappers, max_episode_steps=4, steps=128)
    assert {tuple(episode.rewards) for episode in qflock.episodes(run.directory)} == {(6, 6, 6, 6)}
    assert qflock.evaluate(run.directory, 2) == [24, 24]


@ray_in_full
def test_a_live_object_is_asked_for_again(train, placement):
    wrappers = [lambda env: Doubled(env, 5)]
    run = train("probes:BothFlags-v0", wrappers=wrappers, steps=100, **placement)
    assert qflock.load(run.directory).act(0) in (0, 1)
    for needs_it in (qflock.evaluate, lambda directory: qflock.resume(directory, steps=200)):
        with pytest.raises(qflock.BadInput, match="wrappers: this run was given a live Python object"):
            needs_it(run.directory)
    qflock.resume(run.directory, steps=200, wrappers=wrappers, quiet=True)
    assert [episode.rewards[0] for episode in qflock.episodes(run.directory)] == [5] * 200


SIMULATOR = """
import gymnasium as gym

class Mine(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, float(open("prize.txt").read()) * action, True, False, {}
"""


def test_actors_find_an_environment_in_the_working_directory(tmp_path):
    (tmp_path / "prize.txt").write_text("7")
    (tmp_path / "mine.py").write_text(SIMULATOR + "gym.register('Mine-v0', 'mine:Mine')")
    done = command("train", "mine:Mine-v0", "--steps", 1000, cwd=tmp_path)
    assert "mean return 7.00" in done.stdout, done.stderr


@pytest.mark.parametrize("maker", ["Mine", pytest.param("'__main__:Mine'", marks=pytest.mark.full)])
@pytest.mark.parametrize("how", [pytest.param("script", marks=pytest.mark.full), "notebook"])
def test_actors_find_an_environment_registered_by_the_caller(tmp_path, maker, how):
    (tmp_path / "prize.txt").write_text("7")
    code = f"{SIMULATOR}\ngym.register('Mine-v0', {maker})\nimport qflock\n"
    code += "print(qflock.train('Mine-v0', steps=1000).summary['eval_return'])"
    (tmp_path / "script.py").write_text(code)
    arguments = ["script.py"] if how == "script" else ["-c", code]  # As in a notebook, there is no file.
    done = command(*arguments, cwd=tmp_path, program=[sys.executable])
    assert done.stdout == "7.0\n", done.stderr


def test_a_maker_may_use_an_id_that_the_caller_registered(tmp_path):
    (tmp_path / "prize.txt").write_text("7")
    code = f"{SIMULATOR}\ngym.register('Mine-v0', Mine)\nimport qflock\n"
    code += "print(qflock.train(lambda: gym.make('Mine-v0'), steps=1000).summary['eval_return'])"
    done = command("-c", code, cwd=tmp_path, program=[sys.executable])
    assert done.stdout == "7.0\n", done.stderr


class Picky(Probe):
    def __init__(self, size=None, day=None, pay=None, hook=None):
        assert (size, day) == ((5, [(1,)]), "2020-01-01")
        self.pay = pay + len(hook)

    def move(self, action):
        return 0, self.pay, True, False, {}


def test_an_importable_class_and_plain_arguments_need_nothing_again(train):
    kwargs = {"size": (5, [(1,)]), "pay": np.float32(7), "hook": "", **from_assignment("day=2020-01-01")}
    run = train(Picky, env_kwargs=kwargs, steps=16)
    assert qflock.evaluate(run, np.int64(1)) == [7]
    assert train(run.directory / "config.yaml").summary["steps"] == 16

    run = train(Picky, env_kwargs=kwargs | {"hook": {0}}, steps=16)
    with pytest.raises(qflock.BadInput, match=r"^env_kwargs.hook: this run was given a live"):
        qflock.evaluate(run)
    assert qflock.evaluate(run, 1, env_kwargs={"hook": {0}}) == [8]
    with pytest.raises(qflock.RunFailed, match=r"(?s)in __init__.*has no len"):
        train(Picky, env_kwargs=kwargs | {"hook": None})


class SlowToClose(Spy):
    def close(self):
        time.sleep(0.25)
        print('{"closed": true}', file=self.file)
        super().close()


def test_every_environment_is_closed_after_a_run(train, tmp_path):
    train(SlowToClose, env_kwargs={"folder": str(tmp_path)}, steps=100, actors=1, eval={"episodes": 10})
    assert len(Spy.records(tmp_path, "closed")) == len(list(tmp_path.glob("*.spy"))) == 27


def test_actors_are_other_processes_with_the_users_home_and_priority(train, tmp_path):
    train("probes:Spy-v0", env_kwargs={"folder": str(tmp_path)}, steps=3000, actors=3)
    records = Spy.records(tmp_path, "seed")
    assert len({row["pid"] for row in records} - {os.getpid()}) == 3
    assert {(row["home"], row["nice"]) for row in records} == {(os.environ.get("HOME"), os.nice(0))}
