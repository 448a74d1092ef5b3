"""Each loss and target against a case worked by hand, and against a slow twin in plain numpy."""

import numpy as np
import pytest
import torch
from scipy.special import softmax, xlogy
from torch import nn

import qflock
from qflock.methods.deep.distributional import C51, Quantile
from qflock.methods.deep.losses import Huber, Squared
from qflock.methods.deep.targets import greedy_policy, log_softmax_policy, munchausen_bonus
from qflock.settings.schema import Munchausen
from support import fed


def batch_of(loss, taken, returns, discounts, later):
    """Action 1 is taken and bootstrapped from. Action 0's outputs must not matter."""
    taken, returns, discounts, later = (torch.tensor(part).float() for part in (taken, returns, discounts, later))
    allowed, network = torch.ones(len(taken), 2, dtype=torch.bool), nn.ModuleDict({"loss": loss})
    return qflock.Batch(
        outputs=torch.stack([taken * 7 + 1, taken], 1).requires_grad_(),
        actions=torch.ones(len(taken), dtype=torch.long),
        returns=returns,
        discounts=discounts,
        next_outputs=torch.stack([later * 7 + 1, later], 1),
        next_policy=torch.tensor([[0.0, 1.0]] * len(taken)),
        allowed=allowed,
        next_allowed=allowed,
        states={},
        next_states={},
        online=network,
        target=network,
    )


def test_targets_by_hand():
    values, online = torch.tensor([[4.0, 6.0, 8.0]] * 3), torch.tensor([[3.0, 2.0, 1.0]] * 3)
    allowed = torch.tensor([[1, 1, 1], [0, 1, 0], [1, 1, 1]]).bool()
    for chooser, expected in [(values, [5, 4, 2]), (online, [3, 4, 2])]:
        batch = batch_of(Squared(), [0, 0, 0], [1, 1, 2], [0.5, 0.5, 0], [0, 0, 0])
        batch.next_outputs, batch.next_policy = values, greedy_policy(chooser, allowed)
        assert batch.targets.tolist() == expected


@pytest.mark.parametrize(
    ("loss", "expected", "gradient"),
    [
        (Squared(), [25, 0.25, 9], [-10, 1, 6]),
        (Huber(), [4.5, 0.125, 2.5], [-1, 0.5, 1]),
        (Huber(2), [8, 0.125, 4], [-2, 0.5, 2]),
    ],
)
def test_plain_losses_by_hand(loss, expected, gradient):
    batch = batch_of(loss, [-2, 3.5, 4], [1, 1, 1], [0.5, 0.5, 0], [4, 4, 4])  # The targets are 3, 3 and 1.
    losses = loss(batch)
    losses.sum().backward()
    assert losses.tolist() == expected
    assert batch.outputs.grad.T.tolist() == [[0, 0, 0], gradient]
    assert loss.priorities(batch, losses).tolist() == [5, 0.5, 3]


def test_c51_by_hand():
    """The atoms are 0, 1 and 2. The rows land between them, on one, on the last, and beyond each end."""
    loss, ours, later = C51(3, 0, 2), np.array([0.25, 0.25, 0.5]), [0.2, 0.3, 0.5]
    returns, discounts = [0.25, 1, 2, 1, -1.5], [0.5, 0, 0, 1, 1]
    wanted = np.array([[0.225, 0.65, 0.125], [0, 1, 0], [0, 0, 1], [0, 0.2, 0.8], [0.75, 0.25, 0]])
    batch = batch_of(loss, np.log([ours] * 5), returns, discounts, np.log([later] * 5))
    losses = loss(batch)
    losses.sum().backward()
    assert losses.tolist() == pytest.approx(xlogy(wanted, wanted / ours).sum(1), abs=1e-6)
    assert batch.outputs.grad[:, 1].numpy() == pytest.approx(ours - wanted, abs=1e-6)
    assert loss.values(batch.taken).tolist() == pytest.approx([1.25] * 5)
    assert loss.priorities(batch, losses).tolist() == losses.tolist()


@pytest.mark.parametrize(
    ("given", "reward", "expected"),
    [({}, 5, [-1, 8]), ({}, -3, [-4, 1]), ({}, 0.9, [-1, 1]), ({"high": 2}, 5, [-1, 2]), ({"low": 2}, 5, [2, 6])],
)
def test_only_a_bound_that_is_left_out_and_clips_the_targets_doubles(given, reward, expected):
    loss = C51(3, **given)
    for _ in range(6):
        loss(batch_of(loss, [[0, 0, 0]], [reward], [0], [[0, 0, 0]]))
    assert loss.bounds.tolist() == expected


@pytest.mark.parametrize(
    ("width", "expected"),
    [
        (0, (0.75 * 0.5 + 0.25 * 2) / 2 + (0.25 * 3.5 + 0.25 * 1) / 2),
        (1, (0.75 * 0.125 + 0.25 * 1.5) / 2 + (0.25 * 3 + 0.25 * 0.5) / 2),
    ],
)
def test_quantile_regression_by_hand(width, expected):
    """The quantiles at ¼ and ¾ are 1 and 4, and the targets are 0.5 and 3."""
    loss = Quantile(2, width)
    assert loss(batch_of(loss, [[1, 4]], [1], [0.5], [[-1, 4]])).tolist() == [expected]


def test_the_munchausen_bonus_by_hand():
    """With τ = 2, π is ¼ and ¾ on the allowed actions. 2 ln ¼ is below the floor."""
    values, allowed = torch.tensor([[0, 2 * np.log(3), 50]] * 2).float(), torch.tensor([[True, True, False]] * 2)
    logs = log_softmax_policy(values, allowed, 2)
    assert logs.exp()[0].tolist() == pytest.approx([0.25, 0.75, 0])
    bonus = munchausen_bonus(logs.diagonal(), logs.exp(), torch.tensor([0.5, 0]), Munchausen(temperature=2, scale=0.9))
    entropy = -0.25 * np.log(0.25) - 0.75 * np.log(0.75)
    assert bonus.tolist() == pytest.approx([-0.9 + 0.5 * 2 * entropy, 0.9 * 2 * np.log(0.75)])


ATOMS = np.linspace(-3, 3, 5)
KWARGS = {"squared": {}, "huber": {}, "c51": {"atoms": 5, "low": -3, "high": 3}, "quantile": {"atoms": 5, "width": 1}}


def huber(error):
    return error**2 / 2 if abs(error) < 1 else abs(error) - 0.5


def twin(name, double, munchausen, row):
    """One sample's loss, as the papers write it."""
    ours, ours_later, frozen, frozen_later, action, reward, discount, allowed, allowed_later = row

    def q(outputs, allowed):
        values = softmax(outputs, 1) @ ATOMS if name == "c51" else outputs.reshape(len(outputs), -1).mean(1)
        return np.where(allowed, values, -np.inf)

    chooser = q(ours_later if double else frozen_later, allowed_later)
    policy = np.eye(4)[chooser.argmax()]
    if munchausen:
        policy = softmax(chooser / 0.5)
        reward += 0.9 * np.clip(0.5 * np.log(softmax(q(frozen, allowed) / 0.5)[action]), -0.4, 0)
        reward -= discount * 0.5 * xlogy(policy, policy).sum()
    if name == "c51":
        moved, chances = np.clip(reward + discount * ATOMS, -3, 3), policy @ softmax(frozen_later, 1)
        wanted = np.array([np.clip(1 - abs(moved - atom) / 1.5, 0, 1) @ chances for atom in ATOMS])
        return xlogy(wanted, wanted / softmax(ours[action])).sum()
    target = reward + discount * (policy @ frozen_later)
    if name == "quantile":
        pairs = [((i + 0.5) / 5, y - quantile) for i, quantile in enumerate(ours[action]) for y in target]
        return sum(abs(level - (error < 0)) * huber(error) for level, error in pairs) / 5
    return huber(target - ours[action]) if name == "huber" else (target - ours[action]) ** 2


@pytest.mark.parametrize("munchausen", [False, True])
@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("name", KWARGS)
def test_the_learners_losses_equal_the_twins(name, double, munchausen):
    soft = {"enabled": True, "temperature": 0.5, "floor": -0.4} if munchausen else False
    settings = {"loss": name, "loss_kwargs": KWARGS[name], "double": double, "munchausen": soft}
    method, chunks = fed(48, "probes:Wander-v0", hidden_sizes=[8], **settings)
    for chunk in chunks:
        method.learn(*chunk)
    generator, replica = torch.Generator().manual_seed(0), method.replica
    for parameter in (*method.online.parameters(), *method.target.parameters()):
        parameter.data.normal_(0, 0.6, generator=generator)

    arrivals = replica.since(0)
    rows = replica.transitions(arrivals)
    outputs = [
        network(network.read(replica.frames, slots, torch.float32)).detach().double().numpy()
        for network in (method.online, method.target)
        for slots in (rows.slots, rows.next_slots)
    ]
    columns = (*outputs, rows.actions, rows.returns, rows.discounts, rows.allowed, rows.next_allowed)
    samples = list(zip(*columns, strict=True))
    batches = method._batches(rows, method._batches.draw_noise(len(arrivals), np.random.default_rng(0)))
    losses = torch.cat([method.online.loss(batch) for batch in batches]).tolist()
    assert 0 < rows.discounts.astype(bool).mean() < 1 and not rows.next_allowed.all()
    for case in [(double, munchausen), (not double, munchausen), (double, not munchausen)]:
        expected = [twin(name, *case, sample) for sample in samples]
        assert (losses == pytest.approx(expected, rel=1e-4, abs=1e-4)) == (case == (double, munchausen))


@pytest.mark.parametrize(
    "settings",
    [{"loss": "c51"}, {"loss": "quantile", "loss_kwargs": {"atoms": 10}}],
    ids=["c51", "quantile"],
)
def test_distributional_heads_recover_a_two_point_return(train, settings):
    usual = {"gamma": 0.5, "n_step": 1, "steps": 12_000, "hidden_sizes": [32], "exploration": {"end": 0.5}}
    policy = train("probes:Gamble-v0", **usual | settings).policy
    for state, action, points in [(1, 0, {-1: 0.3, 3: 0.7}), (1, 1, {0: 1}), (0, 1, {0.5: 0.3, 2.5: 0.7})]:
        returns, chances = (part[action] for part in policy.distribution(state))
        found = {point: chances[abs(returns - point) < 0.25].sum() for point in points}
        assert found == pytest.approx(points, abs=0.04)
        assert policy.q_values(state)[action] == pytest.approx(returns @ chances, abs=1e-5)


def test_a_plain_loss_has_no_distribution(train):
    with pytest.raises(qflock.BadInput, match="only the mean return"):
        train("probes:Gamble-v0", steps=16).policy.distribution(0)
