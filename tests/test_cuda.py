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


@pytest.mark.parametrize("graphs", [False, True], ids=["plain", "graphs"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("option", OPTIONS)
def test_every_option_finds_the_right_values(train, option, precision, graphs):
    check_probe(train, "TwoStates", option, device="cuda", precision=precision, cuda_graphs=graphs)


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


GRAPHED = OPTIONS | {
    "sgd": {"optimizer.kind": "sgd"},
    "rmsprop": {"optimizer.kind": "rmsprop"},
    "no replay": {"replay.enabled": False, "samples_per_step": 1},
    "no target": {"target_network.enabled": False},
}


def with_and_without_graphs(steps, env, settings):
    graphed, plain = (DQN(job_for(env, cuda_graphs=used, **settings)[1], CUDA) for used in (True, False))
    graphed._block_updates = plain._block_updates = 2
    for chunk in fed(steps, env, **settings)[1]:
        graphed.learn(*chunk)
        plain.learn(*chunk)
    assert any(graphed._graphs._recordings.values())
    return graphed, plain


@pytest.mark.parametrize("settings", GRAPHED.values(), ids=GRAPHED)
def test_graphs_do_what_plain_calls_do(settings):
    """The learning rate, the discount, the noise and the target network all change on the way."""
    usual = {"envs_per_actor": 2, "warmup_steps": 64, "batch_size": 8, "samples_per_step": 3.5}
    settings = usual | {"optimizer.epsilon": 1e-3, "optimizer.decay_steps": 400, "early_gamma.steps": 400} | settings
    graphed, plain = with_and_without_graphs(480, "probes:Wander-v0", settings)
    assert graphed.report() == pytest.approx(plain.report(), rel=1e-3)
    torch.testing.assert_close(graphed.state().arrays, plain.state().arrays, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("network", ["nature", "pooled"])
def test_graphs_of_two_lengths_take_turns_on_images(network):
    settings = {"envs_per_actor": 2, "warmup_steps": 64, "batch_size": 8, "samples_per_step": 3.5, "network": network}
    settings |= {"optimizer.kind": "sgd", "learning_rate": 1e-3, "replay.capacity": 5000, "device": "cuda"}
    graphed, plain = with_and_without_graphs(320, "BreakoutNoFrameskip-v4", settings)
    assert sum(map(bool, graphed._graphs._recordings.values())) == 2
    first = DQN(job_for("BreakoutNoFrameskip-v4", **settings)[1], CUDA)
    ours, theirs, start = (torch.cat([w.flatten() for w in each._descent.weights]) for each in (graphed, plain, first))
    assert (ours - theirs).norm() < 0.05 * (theirs - start).norm()


def test_the_host_does_not_wait_for_the_gpu():
    settings = {"envs_per_actor": 2, "warmup_steps": 64, "batch_size": 8, "samples_per_step": 2, "device": "cuda"}
    method = DQN(job_for("PongNoFrameskip-v4", replay={"capacity": 5000}, cuda_graphs=True, **settings)[1], CUDA)
    chunks = fed(320, "PongNoFrameskip-v4", replay={"capacity": 5000}, **settings)[1]
    for chunk in chunks[:8]:
        method.learn(*chunk)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for chunk in chunks[8:]:
            method.learn(*chunk)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert method.updates == 64


@pytest.mark.parametrize(
    "settings", [{}, {"cuda_graphs": True}, {"prioritised": True}, {"target_network.acts": True}], ids=str
)
def test_a_run_that_diverges_says_so_and_keeps_its_last_good_policy(train, tmp_path, settings):
    wild = {"learning_rate": 1e30, "optimizer": {"kind": "sgd", "max_gradient_norm": None}, "layer_norm": False}
    with pytest.raises(qflock.RunFailed, match="dqn diverged"):
        train("CartPole-v1", device="cuda", steps=5000, out=tmp_path / "wild", **wild | settings)
    assert np.isfinite(qflock.load(tmp_path / "wild").value([0, 0, 0, 0]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("place", ["cuda", "cpu"])
def test_images_are_read_as_on_the_cpu(place, dtype):
    _, job = job_for("PongNoFrameskip-v4")
    rng, network = np.random.default_rng(0), QNetwork(job)
    frames, slots = (
        torch.tensor(rng.integers(256, size=(9, 84 * 84), dtype=np.uint8)),
        rng.integers(9, size=(5, 4)),
    )
    (source,) = network.sources.values()
    source.calibrate(frames, slots)
    (expected,) = network.read(frames, slots, dtype).values()
    (images,) = network.to(CUDA).read(frames.to(place), slots, dtype).values()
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
