"""Working out each distinct window once gives what the plain convolutions give."""

import gymnasium as gym
import numpy as np
import pytest
import torch

from qflock.methods.deep import bodies, repeats
from qflock.methods.deep.inputs import Pixels
from qflock.methods.deep.network import QNetwork
from support import fed, job_for


class Screen(gym.Env):
    action_space = gym.spaces.Discrete(3)

    def __init__(self, shape, beside=0):
        self.observation_space = screen = gym.spaces.Box(0, 255, shape, np.uint8)
        if beside:
            self.observation_space = gym.spaces.Dict(gauges=gym.spaces.Box(0, 255, (beside,), np.uint8), screen=screen)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}


def scene(network, shape, specks, centred=True, stack=4, beside=0, seed=0):
    """A network, and 32 stacks of frames that differ from a textured background in about so many bytes each."""
    kwargs = {"shape": shape, "beside": beside}
    _, job = job_for(Screen, env_kwargs=kwargs, network=network, frame_stack=stack, layer_norm=False)
    model, rng, width = QNetwork(job, seed), np.random.default_rng(seed), job.layout.width
    frames = np.tile(rng.integers(3, size=width, dtype=np.uint8), (100, 1))
    spoilt = rng.random(frames.shape) < specks / width
    frames[spoilt] = rng.integers(256, size=spoilt.sum())
    frames, slots = torch.from_numpy(frames), rng.integers(100, size=(32, stack))
    for source in model.sources.values() if centred else ():
        source.calibrate(frames, slots)
    return model, frames, slots


def outcome(network, parts):
    outputs = network(parts)
    errors = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1))
    return outputs, *torch.autograd.grad(outputs, list(network.parameters()), errors)


@pytest.mark.parametrize(
    ("network", "shape", "specks", "others", "layers"),
    [
        ("compact", (84, 84), 0, {}, 6),
        ("compact", (84, 84), 1, {"centred": False}, 6),
        ("compact", (84, 84), 12, {}, 4),
        ("compact", (84, 84), 40, {}, 2),
        ("compact", (84, 84), 2000, {}, 0),
        ("compact", (64, 96, 3), 16, {"stack": 2}, 4),
        ("compact", (86, 88), 8, {}, 4),
        ("compact", (44, 42), 1, {}, 0),
        ("compact", (84, 84), 12, {"beside": 8}, 4),
        ("compact", (84, 84), 8, {"beside": 3}, 0),
        ("pooled", (84, 84), 1, {}, 5),
        ("pooled", (80, 72), 2, {"stack": 1}, 5),
        ("pooled", (80, 72), 100, {"stack": 3}, 2),
        ("nature", (84, 84), 0.5, {"centred": False}, 6),
        ("nature", (84, 84), 4, {}, 4),
        ("compact", (40, 40, 256), 1, {"stack": 1}, 0),
        ("impala", (40, 40), 1, {}, 0),
    ],
    ids=str,
)
def test_outputs_and_gradients_are_the_plain_ones(monkeypatch, network, shape, specks, others, layers):
    model, frames, slots = scene(network, shape, specks, **others)
    counts, through = [], bodies._through_rows
    monkeypatch.setattr(bodies, "_through_rows", lambda *all: counts.append((got := through(*all))[1]) or got)
    found, plain = (outcome(model, read(frames, slots, torch.float32)) for read in (model.read_windows, model.read))
    assert sum(counts) == layers
    for one, other in zip(found, plain, strict=True):
        assert (one - other).norm() <= 1e-3 * other.norm()


def test_equal_bytes_over_different_backgrounds_are_not_taken_for_one_window():
    model, frames, slots = scene("compact", (84, 84), 0)
    frames[:] = 7
    found, plain = (model(read(frames, slots, torch.float32)) for read in (model.read_windows, model.read))
    torch.testing.assert_close(found, plain)


def test_windows_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(repeats, "_MIXERS", np.zeros(8, np.uint64))
    model, frames, slots = scene("compact", (84, 84), 4)
    found, plain = (model(read(frames, slots, torch.float32)) for read in (model.read_windows, model.read))
    torch.testing.assert_close(found, plain)


def test_bfloat16_loses_no_more_than_in_the_plain_convolutions():
    """A common window's gradient is a sum of thousands of terms."""
    model, frames, slots = scene("compact", (84, 84), 2)
    exact = outcome(model, model.read(frames, slots, torch.float32))
    model.lower(torch.bfloat16)
    ours, plain = (outcome(model, read(frames, slots, torch.bfloat16)) for read in (model.read_windows, model.read))
    for one, other, right in zip(ours, plain, exact, strict=True):
        assert (one - right).norm() <= 2 * (other - right).norm() + 0.01 * right.norm()


def test_a_busy_picture_that_comes_late_in_the_batch_overruns_nothing():
    model, frames, slots = scene("compact", (84, 84), 7000)
    slots[:4] = 0
    (part,) = model.read_windows(frames, slots, torch.float32).values()
    assert not isinstance(part, Pixels)


@pytest.mark.parametrize("double", [False, True])
def test_small_images_that_share_a_pass_train_as_with_plain_convolutions(monkeypatch, double):
    class Dot(Screen):
        def step(self, action):
            screen = np.zeros((40, 40), np.uint8)
            screen[action, self.np_random.integers(4)] = 255
            return screen, float(action), False, False, {}

    layers = {"convolutions": [[8, 4, 4], [8, 2, 1]]}
    settings = {"env_kwargs": {"shape": (40, 40)}, "network": "compact", "network_kwargs": layers, "batch_size": 16}
    settings |= {
        "warmup_steps": 64,
        "precision": "float32",
        "optimizer.kind": "sgd",
        "double": double,
        "samples_per_step": 4,
    }
    settings |= {"layer_norm": False, "learning_rate": 0.01}
    weights = []
    for _ in range(2):
        method, chunks = fed(256, Dot, **settings)
        for chunk in chunks:
            method.learn(*chunk)
        weights.append(method.weights())
        monkeypatch.setattr(QNetwork, "read_windows", QNetwork.read)
    assert method.updates and method._batches._windowed and method._batches.per_pass > 1
    torch.testing.assert_close(*weights)


@pytest.mark.parametrize(
    ("shape", "settings", "minibatches"),
    [
        ((84, 84), {}, 8),
        ((84, 84), {"batch_size": 8, "prioritised": True}, 8),
        ((84, 84), {"noisy": True}, 1),
        ((84, 86), {}, 1),
        ((48, 48, 4), {"network_kwargs": {"convolutions": [[64, 3, 1], [8, 4, 4]]}}, 1),
    ],
    ids=str,
)
def test_a_pass_is_shared_only_where_that_is_cheap_and_changes_nothing(shape, settings, minibatches):
    usual = {"env_kwargs": {"shape": shape}, "network": "compact", "frame_stack": 4, "batch_size": 32}
    assert fed(0, Screen, **usual | settings)[0]._batches.per_pass == minibatches
