"""The learner on a GPU. These run wherever there is one, and need neither Ray nor Redis."""

import json
import sys

import numpy as np
import pytest
import torch

import qflock
from options import OPTIONS, PARTS, check_probe
from qflock.methods.deep import hardware, replica
from qflock.methods.deep.dqn import DQN
from qflock.methods.deep.network import QNetwork
from support import command, fed, job_for

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CUDA = torch.device("cuda")
ONE_UPDATE = {"envs_per_actor": 2, "warmup_steps": 64, "batch_size": 32, "samples_per_step": 2, "optimizer.kind": "sgd"}
PONG = {"steps": 800, "warmup_steps": 400, "envs_per_actor": 4, "max_episode_steps": 50, "device": "cuda"}


def test_the_gpu_is_chosen_and_holds_the_replica_if_it_fits(monkeypatch):
    _, job = job_for("PongNoFrameskip-v4", replay={"capacity": 5000})
    assert hardware.choose_device(job) == CUDA
    assert replica.Replica(job, CUDA).frames.is_cuda
    monkeypatch.setattr(replica, "_DEVICE_SHARE", 1e-9)
    assert replica.Replica(job, CUDA).frames.is_cpu


@pytest.mark.parametrize("share", [0.7, 1e-9], ids=["replica on the GPU", "replica on the host"])
@pytest.mark.parametrize("settings", [{}, {"double": True, "precision": "bfloat16"}], ids=str)
def test_values_are_right(train, monkeypatch, share, settings):
    monkeypatch.setattr(replica, "_DEVICE_SHARE", share)
    policy = train("probes:TwoStates-v0", device="cuda", gamma=0.9, steps=12_000, **settings).policy
    assert [policy.value(0), policy.value(1)] == pytest.approx([9, 10], abs=0.15)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_finds_the_right_values(train, option, precision):
    check_probe(train, "TwoStates", option, device="cuda", precision=precision)


@pytest.mark.parametrize("settings", [*OPTIONS.values(), PARTS], ids=[*OPTIONS, "own parts"])
def test_an_update_is_as_on_the_cpu(settings):
    """SGD, since Adam would magnify the rounding of gradients that are nearly 0."""
    _, job = job_for("probes:Wander-v0", **ONE_UPDATE | settings)
    host, chunks = fed(80, "probes:Wander-v0", **ONE_UPDATE | settings)
    device = DQN(job, CUDA)
    for chunk in chunks:
        host.learn(*chunk)
        device.learn(*chunk)
    assert host.updates == device.updates == 1
    torch.testing.assert_close(device.state().arrays, host.state().arrays, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("place", ["cuda", "cpu"])
def test_images_are_read_as_on_the_cpu(place):
    _, job = job_for("PongNoFrameskip-v4")
    rng, network = np.random.default_rng(0), QNetwork(job)
    frames, slots = (
        torch.tensor(rng.integers(256, size=(9, 84 * 84), dtype=np.uint8)),
        rng.integers(9, size=(5, 4)),
    )
    (source,) = network.sources.values()
    source.calibrate(frames, slots)
    (expected,) = network.read(frames, slots, torch.float32).values()
    (images,) = network.to(CUDA).read(frames.to(place), slots, torch.float32).values()
    assert images.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(images.cpu(), expected)


@pytest.mark.parametrize(
    "settings", [{}, {"network": "impala"}, *({"preset": name} for name in ("nature", "rainbow", "apex"))], ids=str
)
def test_a_gpu_run_opens_and_resumes_without_one(train, tmp_path, settings):
    run = train("PongNoFrameskip-v4", replay={"capacity": 5000}, **PONG | settings)
    run = qflock.resume(run.directory, steps=1000, quiet=True)
    options = {
        "cwd": tmp_path,
        "env": {"CUDA_VISIBLE_DEVICES": ""},
        "program": [sys.executable, "-m", "qflock"],
    }
    assert json.loads(command("eval", run.directory, "--json", "--episodes", 1, **options).stdout)["returns"]
    resumed = command("resume", run.directory, "--steps", 1200, "--set", "device=cpu", **options)
    assert "Trained for 1,200 steps" in resumed.stdout, resumed.stderr
