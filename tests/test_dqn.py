"""DQN's parts against slow, obvious twins."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete

import qflock
from probes import Guess
from qflock.methods.deep.bodies import Pooled
from qflock.methods.deep.network import QNetwork
from qflock.methods.deep.optimizers import Optimizer
from qflock.methods.exploration import epsilon_greedy, epsilons, sample
from qflock.settings.schema import validate
from qflock.store.directory import RunDirectory
from support import built, fed, job_for


def equal(one, other):
    return all(torch.equal(*pair) for pair in zip(one.parameters(), other.parameters(), strict=True))


@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("period", [3, None])
def test_blocks_of_updates_equal_a_plain_loop(monkeypatch, double, period):
    target = {"period_updates": period} if period else {"enabled": False}
    optimizer = {"final_rate_share": 1, "max_gradient_norm": 0.5, "epsilon": 1e-4}
    method, chunks = fed(160, double=double, target_network=target, optimizer=optimizer, normalize_observations=False)
    online, frozen = copy.deepcopy(method.online), copy.deepcopy(method.online)
    adam = torch.optim.Adam(online.parameters(), method._settings.learning_rate, eps=1e-4)
    replica, sample, batches = method.replica, method.replica.transitions, []

    def watched(rows):
        batches.extend(sample(part) for part in rows.reshape(-1, 8))
        return sample(rows)

    monkeypatch.setattr(replica, "transitions", watched)
    for chunk in chunks:
        method.learn(*chunk)

    def q(network, slots):
        return network(network.read(replica.frames, slots, torch.float32))

    for update, batch in enumerate(batches, 1):
        later = q(frozen if period else online, batch.next_slots).detach()
        best = (q(online, batch.next_slots) if double else later).argmax(1)
        targets = torch.tensor(batch.returns) + torch.tensor(batch.discounts) * later[range(8), best]
        adam.zero_grad()
        (q(online, batch.slots)[range(8), batch.actions] - targets).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(online.parameters(), 0.5)
        adam.step()
        if period and update % period == 0:
            frozen.load_state_dict(online.state_dict())
    assert len(batches) == method.updates == 24
    torch.testing.assert_close(method.online.state_dict(), online.state_dict(), atol=1e-5, rtol=0)


def test_the_target_is_a_copy_made_every_so_many_updates():
    method, chunks = fed(160, target_network={"period_updates": 8})
    frozen = copy.deepcopy(method.online)
    for chunk, total in chunks:
        method.learn(chunk, total)
        assert method.updates == max(0, 2 * (total - 64) // 8)
        if method.updates % 8 == 0:
            frozen = copy.deepcopy(method.online)
        assert equal(method.target, frozen)
        assert equal(method.target, method.online) == (method.updates % 8 == 0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("period", [None, 3])
def test_a_soft_target_moves_a_share_of_the_way(period, precision):
    """In bfloat16 too, where so small a move would be rounded away."""
    target = {"tau": 0.01} | ({"period_updates": period} if period else {})
    method, chunks = fed(224, target_network=target, samples_per_step=0.5, precision=precision, noisy=True)
    first = expected = {name: part for name, part in method.weights().items() if not name.startswith("inputs.")}
    for chunk, total in chunks:
        method.learn(chunk, total)
        assert method.updates == max(0, (total - 64) // 16)
        if method.updates and method.updates % (period or 1) == 0:
            expected = {name: 0.99 * part + 0.01 * method.weights()[name] for name, part in expected.items()}
        for name, part in expected.items():
            np.testing.assert_allclose(method.target.tensors()[name], part, atol=1e-6, rtol=0)
    assert np.abs(expected["head.bias"] - first["head.bias"]).max() > 1e-4


def test_without_replay_each_step_is_trained_on_once(monkeypatch):
    method, chunks = fed(160, replay={"enabled": False}, samples_per_step=1, batch_size=6)
    trained, sample = [], method.replica.transitions
    monkeypatch.setattr(method.replica, "transitions", lambda rows: trained.extend(rows) or sample(rows))
    for chunk in chunks:
        method.learn(*chunk)
    assert trained == method.replica.since(0)[64:].tolist()


def test_rmsprop_is_the_nature_agents():
    settings = validate({"env": "", "batch_size": 32, "optimizer": {"kind": "rmsprop", "epsilon": 0.01}})
    weights, expected, mean, square = torch.zeros(5), np.zeros(5), 0, 0
    optimizer = Optimizer([weights], settings.optimizer, 32)
    for summed in np.random.default_rng(0).normal(size=(20, 5)) * [0.01, 0.1, 1, 10, 100]:
        optimizer.step([torch.tensor(summed / 32).float()], 2.5e-4)
        mean, square = 0.95 * mean + 0.05 * summed, 0.95 * square + 0.05 * summed**2
        expected -= 2.5e-4 * summed / np.sqrt(square - mean**2 + 0.01)
    assert weights.numpy() == pytest.approx(expected, rel=1e-4)


def test_fused_adam_follows_torch_on_channels_last_weights():
    generator = torch.Generator().manual_seed(0)
    ours = torch.randn(4, 3, 2, 2, generator=generator).contiguous(memory_format=torch.channels_last)
    theirs = ours.contiguous().requires_grad_()
    optimizer, reference = Optimizer([ours], validate({"env": ""}).optimizer, 1), torch.optim.Adam([theirs], 0.1)
    for _ in range(3):
        theirs.grad = torch.randn(ours.shape, generator=generator)
        optimizer.step([theirs.grad], 0.1)
        reference.step()
    torch.testing.assert_close(ours, theirs.detach())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("shape", "depth"), [((36, 40), 4), ((3, 36, 40), 1), ((36, 40, 2), 3)])
def test_the_fused_gather_equals_plain_torch(shape, depth, dtype):
    space = Dict(a=Box(0, 1, (3,)), b=Box(0, 255, shape, np.uint8))
    kwargs = {"observation_space": space, "action_space": Discrete(2), "pairs": []}
    _, job = job_for(Guess, env_kwargs=kwargs, frame_stack=depth)
    rng, image = np.random.default_rng(0), QNetwork(job).sources["b"]
    frames = torch.tensor(rng.integers(200, size=(9, job.layout.width), dtype=np.uint8))
    slots = rng.integers(9, size=(5, depth))
    image.calibrate(frames, np.arange(9)[:, None])
    rounding = 2**-7 if dtype == torch.bfloat16 else 0  # Ties round away from zero here, and to even there.
    fused, plain = image(frames, slots, dtype), image.encode(image.values(frames, slots), dtype)
    torch.testing.assert_close(fused, plain, rtol=rounding, atol=0)
    assert (fused == plain).float().mean() > 0.99
    assert image(frames, slots, dtype).is_contiguous(memory_format=torch.channels_last)


def test_recorded_probabilities_are_the_true_ones():
    values = np.tile(np.array([9, 5, 5, 1], np.float32), (40_000, 1))
    allowed = np.tile([False, True, True, True], (40_000, 1))
    actions, chances = sample(epsilon_greedy(values, allowed, np.full(40_000, 0.3)), np.random.default_rng(0))
    expected = np.array([0, 0.45, 0.45, 0.1])
    assert chances == pytest.approx(expected[actions])
    assert np.bincount(actions) / 40_000 == pytest.approx(expected, abs=0.01)


def test_exploration_follows_its_plan():
    def at(position, **plan):
        return epsilons(validate({"env": "", "envs_per_actor": 3, "warmup_steps": 10, "exploration": plan}), position)

    line = {"start": 0.9, "end": 0.1, "decay_steps": 100}
    assert [at(step, **line)[0] for step in (9, 50, 100, 500)] == pytest.approx([1, 0.5, 0.1, 0.1])
    assert at(10, kind="ladder") == pytest.approx([0.4, 0.4**4.5, 0.4**8])


@pytest.mark.parametrize(("steps", "gamma"), [(0, 0.5), (100, 0.9), (200, 0.98), (900, 0.98)])
def test_the_early_discount_lengthens_the_horizon_by_equal_factors(steps, gamma):
    """Horizons of 2, 10 and 50."""
    settings = {"gamma": 0.98, "early_gamma": {"value": 0.5, "steps": 200}, "n_step": 1, "warmup_steps": 1000}
    with built("probes:Loop-v0", **settings) as (actor, method):
        (chunk,) = actor.collect(0, 64)
        method.learn(chunk, steps)
        assert method.replica.transitions(method.replica.since(0)).discounts == pytest.approx(gamma)


def test_an_acting_target_is_the_policy_and_scales_inputs_as_the_online_network_does(train):
    soft = {"tau": 0.05, "period_updates": 2}
    settings = {"steps": 640, "warmup_steps": 320, "batch_size": 32, "behaviour": "uniform"}
    online, average = (train("CartPole-v1", target_network=soft | {"acts": a}, **settings) for a in (False, True))
    stored = RunDirectory(online.directory).latest_checkpoint().method.arrays
    assert not np.array_equal(stored["online.head.weight"], stored["target.head.weight"])
    for run in (average, qflock.resume(average, steps=641, quiet=True)):
        assert np.array_equal(run.policy.weights["head.weight"], stored["target.head.weight"])
        assert np.array_equal(run.policy.weights["inputs.0.scale"], stored["online.inputs.0.scale"])


def test_the_pooled_network_sees_a_pattern_alike_in_each_place_and_knows_the_place():
    torch.manual_seed(0)
    images = torch.zeros(2, 1, 164, 164)
    images[0, 0, 60:68, 60:68] = images[1, 0, 60:68, 84:92] = 500 * torch.rand(8, 8)
    with torch.no_grad():
        features = Pooled({"screen": (1, 164, 164)}, hidden_sizes=())({"screen": images})
    rows, columns = (features[1] - features[0])[64:].view(16, 2).T
    assert torch.allclose(features[0, :64], features[1, :64], atol=1e-5)
    assert rows.abs().max() < 1e-4 and columns.max() == pytest.approx(3 * 2 / 17, abs=0.02)  # 3 cells of 18


def test_the_quick_preset_has_a_plain_target_and_one_discount():
    quick, usual = (job_for("ALE/Pong-v5", device="cpu", **more)[1].settings for more in ({"preset": "quick"}, {}))
    assert (quick.network, quick.early_gamma.steps) == ("compact", 0)
    assert quick.target_network.model_dump() == {"enabled": True, "period_updates": 250, "tau": 1, "acts": False}
    assert (usual.network, usual.early_gamma.steps) == ("pooled", 250_000)
    assert usual.target_network.model_dump() == {"enabled": True, "period_updates": 16, "tau": 0.05, "acts": True}
