"""ONNX Runtime gives the policy's values, on observations that the policy really met."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from typer.testing import CliRunner

import qflock
from qflock.cli.main import app
from support import command

full = pytest.mark.full
SMALL = {"steps": 600, "batch_size": 32, "samples_per_step": 4, "envs_per_actor": 2, "precision": "float32"}
PONG = {"steps": 800, "batch_size": 16, "samples_per_step": 1, "envs_per_actor": 2, "max_episode_steps": 100}
PONG |= {"replay": {"capacity": 2000}, "learner_threads": 1}


class Sampled(gym.Env):
    """Shows random members of a space, and pays at random."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, space):
        self.observation_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), self.np_random.random(), self.np_random.random() < 0.1, False, {}


MIXED = spaces.Dict(
    clock=spaces.Box(1e9, 1e9 + 1, (2,), np.float64),
    gear=spaces.Discrete(3, start=-1),
    dials=spaces.MultiDiscrete([2, 5]),
    arm=spaces.Tuple([spaces.MultiBinary(3), spaces.Box(0, 1, (2,), bool), spaces.Box(-5, 5, (), np.float32)]),
    camera=spaces.Box(0, 255, (3, 36, 40), np.uint8),
)


def pick(observation, name):
    """Input names join the keys with dots. A stack of dicts is a list."""
    if isinstance(observation, list):
        return [pick(frame, name) for frame in observation]
    for key in name.split(".") if name != "observation" else ():
        observation = observation[int(key) if key.isdigit() else key]
    return observation


def compare(run, file):
    """ONNX Runtime's values and the policy's."""
    seen = [observation for episode in qflock.episodes(run) for observation in episode.observations][-200:]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    feed = {item.name: np.array([pick(one, item.name) for one in seen]) for item in session.get_inputs()}
    (theirs,) = session.run(["q_values"], feed)
    ours = np.array([run.policy.q_values(observation) for observation in seen])
    assert theirs.dtype == np.float32 and ours.std(0).min() > 3e-4, "the values must depend on the observation"
    print(f"largest gap {np.abs(theirs - ours).max():.1g}")
    return theirs, ours, {item.name: (item.shape, item.type) for item in session.get_inputs()}


def case(name, env, settings, inputs=None, marks=()):
    return pytest.param(env, settings, inputs, id=name, marks=marks)


@pytest.mark.parametrize(
    ("env", "settings", "inputs"),
    [
        case("vector", "CartPole-v1", SMALL, {"observation": (["batch", 4], "tensor(float)")}),
        case(
            "dict",
            lambda: Sampled(MIXED),
            SMALL | {"hidden_sizes": [16], "steps": 300},
            {
                "clock": (["batch", 2], "tensor(double)"),
                "gear": (["batch"], "tensor(int64)"),
                "dials": (["batch", 2], "tensor(int64)"),
                "arm.0": (["batch", 3], "tensor(int8)"),
                "arm.1": (["batch", 2], "tensor(bool)"),
                "arm.2": (["batch"], "tensor(float)"),
                "camera": (["batch", 3, 36, 40], "tensor(uint8)"),
            },
        ),
        case(
            "atari",
            "ALE/Pong-v5",
            PONG | {"precision": "float32"},
            {"observation": (["batch", 4, 84, 84], "tensor(uint8)")},
            full,
        ),
        case("stacked-dict", lambda: Sampled(MIXED), SMALL | {"frame_stack": 2, "steps": 300}, marks=full),
        case(
            "stacked-categories", lambda: Sampled(spaces.Discrete(4, start=-1)), SMALL | {"frame_stack": 3}, marks=full
        ),
        case("c51-noisy", "CartPole-v1", SMALL | {"loss": "c51", "noisy": True, "stream_size": 16}, marks=full),
        case("quantile", "CartPole-v1", SMALL | {"loss": "quantile", "dueling": False}, marks=full),
        case(
            "impala",
            lambda: Sampled(spaces.Box(0, 1, (36, 40, 2))),
            SMALL | {"network": "impala", "steps": 200, "batch_size": 8, "samples_per_step": 1},
            marks=full,
        ),
    ],
)
def test_it_matches_a_policy_trained_in_float32(train, tmp_path, env, settings, inputs):
    run = train(env, **settings)
    assert qflock.export_onnx(run, tmp_path / "policy.onnx") < 1e-4
    theirs, ours, found = compare(run, tmp_path / "policy.onnx")
    np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-4)
    assert inputs in (None, found)


@pytest.mark.parametrize(("env", "settings"), [("CartPole-v1", SMALL), pytest.param("ALE/Pong-v5", PONG, marks=full)])
def test_it_picks_the_same_actions_as_a_policy_trained_in_bfloat16(train, tmp_path, env, settings):
    run = train(env, **settings | {"precision": "bfloat16"})
    assert run.summary["hardware"]["precision"] == "bfloat16"
    qflock.export_onnx(run.policy, tmp_path / "policy.onnx")
    theirs, ours, _ = compare(run, tmp_path / "policy.onnx")
    np.testing.assert_array_equal(theirs.argmax(1), ours.argmax(1))
    np.testing.assert_allclose(theirs, ours, rtol=0, atol=1e-4)


class Odd(torch.nn.Module):
    def __init__(self, shapes, how):
        super().__init__()
        self.how, self.layer = how, torch.nn.Linear(4, 8)

    def forward(self, inputs):
        features = self.layer(inputs["observation"])
        if self.how == "branches":
            return features if features.sum() > 0 else -features
        return features + torch.rand_like(features)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"algo": "sarsa", "features": {"kind": "raw"}, "steps": 10}, "only dqn's networks can be exported"),
        (
            SMALL | {"network": Odd, "network_kwargs": {"how": "branches"}},
            "PyTorch cannot export this network: .*data-dep",
        ),
        (SMALL | {"network": Odd, "network_kwargs": {"how": "draws"}}, "differ from the policy's"),
    ],
)
def test_what_cannot_be_exported_is_refused_in_words(train, tmp_path, capfd, settings, cause):
    run, folder = train("CartPole-v1", **settings), tmp_path / "exports"
    folder.mkdir()
    (folder / "earlier.onnx").write_text("earlier")
    with pytest.raises(qflock.BadInput, match=cause):
        qflock.export_onnx(run, folder / "earlier.onnx")
    assert [path.read_text() for path in folder.iterdir()] == ["earlier"]
    assert capfd.readouterr() == ("", "")


def test_the_command_prints_one_line(train, tmp_path):
    done = command("export", train("CartPole-v1", **SMALL).directory, "--onnx", "a.onnx", cwd=tmp_path)
    assert done.stdout.startswith("Wrote a.onnx.") and done.stdout.count("\n") == 1
    assert (done.returncode, done.stderr) == (0, "")


def test_the_command_says_what_it_cannot_write(train, tmp_path):
    run = train("probes:Mask-v0", algo="sarsa", steps=4)
    for flags, cause in [([], "say what to write"), (["--onnx", str(tmp_path / "a.onnx")], "only dqn's networks")]:
        done = CliRunner().invoke(app, ["export", str(run.directory), *flags])
        assert done.exit_code == 2 and cause in done.stderr
    assert not (tmp_path / "a.onnx").exists()
