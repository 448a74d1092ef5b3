"""The learner on a GPU. These run wherever there is one, and need neither Ray nor Redis."""

import json
import sys

import numpy as np
import pytest
import torch

import qflock
from qflock.methods.deep import hardware, replica
from qflock.methods.deep.network import QNetwork
from support import command, job_for

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CUDA = torch.device("cuda")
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


@pytest.mark.parametrize("place", ["cuda", "cpu"])
def test_images_are_read_as_on_the_cpu(place):
    _, job = job_for("PongNoFrameskip-v4")
    rng, network = np.random.default_rng(0), QNetwork(job)
    frames, slots = (
        torch.tensor(rng.integers(256, size=(9, 84 * 84), dtype=np.uint8)),
        rng.integers(9, size=(5, 4)),
    )
    network.sources[0].calibrate(frames, slots)
    (expected,) = network.read(frames, slots, torch.float32)
    (images,) = network.to(CUDA).read(frames.to(place), slots, torch.float32)
    assert images.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(images.cpu(), expected)


@pytest.mark.parametrize("preset", [None, "nature"])
def test_a_gpu_run_opens_and_resumes_without_one(train, tmp_path, preset):
    run = train("PongNoFrameskip-v4", preset=preset, replay={"capacity": 5000}, **PONG)
    run = qflock.resume(run.directory, steps=1000, quiet=True)
    options = {
        "cwd": tmp_path,
        "env": {"CUDA_VISIBLE_DEVICES": ""},
        "program": [sys.executable, "-m", "qflock"],
    }
    assert json.loads(command("eval", run.directory, "--json", "--episodes", 1, **options).stdout)["returns"]
    resumed = command("resume", run.directory, "--steps", 1200, "--set", "device=cpu", **options)
    assert "Trained for 1,200 steps" in resumed.stdout, resumed.stderr
