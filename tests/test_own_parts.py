"""A user's network and loss."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch import nn

import qflock
from options import PARTS, Narrow, Spread
from probes import Guess
from support import ray_in_full

SMALL = {"steps": 200, "warmup_steps": 100, "batch_size": 16, "samples_per_step": 2}


@ray_in_full
def test_named_classes_learn_and_load_without_arguments(train, placement):
    """The reward's mean is 0.1, so the error's mean size is 0.1 · 0.9 + 0.9 · 0.1."""
    run = train("probes:Lottery-v0", steps=6000, loss_kwargs={"start": 0.5}, **PARTS | placement)
    policy = qflock.load(run.directory)
    assert policy.value(0) == pytest.approx(0.1, abs=0.02)
    assert policy.weights["body.layer.weight"].shape == (12, 1)
    assert policy.weights["loss.size"] == pytest.approx(0.18, abs=0.02)
    assert policy.weights["loss.calls"] == run.summary["updates"]


def test_importable_classes_are_stored_by_name_and_take_the_other_options(train):
    settings = {"noisy": True, "prioritised": True, "precision": "bfloat16", "target_network.tau": 0.5}
    run = train("CartPole-v1", network=Narrow, loss=Spread, **SMALL | settings)
    stored = qflock.load(qflock.resume(run.directory, steps=300, quiet=True))
    assert (stored.job.settings.network, stored.job.settings.loss) == ("options:Narrow", "options:Spread")
    assert stored.weights["loss.calls"] == 25
    assert "body.layer.weight_spread" in stored.weights


@ray_in_full
def test_live_classes_are_asked_for_again(train, placement):
    class Network(Narrow):
        pass

    class Shifted(qflock.Loss):
        def forward(self, batch):
            return (batch.targets + 2 - batch.taken) ** 2

    run = train("probes:BothFlags-v0", network=Network, loss=Shifted, steps=4000, learning_rate=0.02, **placement)
    assert run.policy.value(0) == pytest.approx(3, abs=0.02)
    with pytest.raises(qflock.BadInput, match=r"pass it again from Python, as .*network=\.\.\."):
        qflock.load(run.directory)
    assert qflock.load(run.directory, network=Network, loss=Shifted).value(0) == run.policy.value(0)


def test_a_network_gets_named_and_normalised_inputs(train):
    seen = []

    class Watcher(nn.Module):
        def __init__(self, shapes):
            super().__init__()
            assert shapes == {"far": (2,), "kind": (3,), "view": (3, 36, 40)}

        def forward(self, inputs):
            seen.append(inputs)
            return inputs["far"]

    space = Dict(far=Box(0, 2000, (2,)), kind=Discrete(3), view=Box(0, 255, (36, 40, 3), np.uint8))
    view = np.zeros((36, 40, 3), np.uint8)
    shown = [{"far": np.float32([1000 + 100 * i, 7]), "kind": i, "view": view} for i in range(2)]
    kwargs = {"observation_space": space, "action_space": Discrete(2), "pairs": [(shown[0], 0), (shown[1], 1)]}
    run = train(Guess, env_kwargs=kwargs, network=Watcher, **SMALL)
    qflock.load(run.directory, network=Watcher).batch_q_values(shown)
    assert seen[-1]["far"].numpy() == pytest.approx(np.array([[-1, 0], [1, 0]]), abs=0.25)
    assert seen[-1]["kind"].tolist() == [[1, 0, 0], [0, 1, 0]]
    assert seen[-1]["view"].shape == (2, 3, 36, 40)


def test_dropout_is_off_in_a_policy(train):
    policy = train("CartPole-v1", network=Narrow, network_kwargs={"dropout": 0.5}, **SMALL).policy
    assert len(np.unique(policy.batch_q_values(np.ones((20, 4))).round(5), axis=0)) == 1


def loss_with(**members):
    return type("Mine", (qflock.Loss,), {"forward": lambda _, batch: (batch.targets - batch.taken) ** 2} | members)


def network_with(**members):
    return type("Mine", (Narrow,), members)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"loss": "hubre"}, "loss: dqn takes huber, squared, c51, quantile or module:Class"),
        ({"loss": "nowhere:Mine"}, "loss: cannot import 'nowhere'"),
        ({"loss": "options:Narrow"}, "does not name a subclass of qflock.Loss"),
        ({"loss": Spread()}, "loss: give the class"),
        ({"loss": Spread, "loss_kwargs": {"strat": 1}}, "loss, loss_kwargs: .*'strat'"),
        ({"loss": "qflock:Loss"}, "loss: Loss must define `forward`"),
        ({"loss": loss_with(__init__=lambda _: None)}, r"must call super\(\).__init__"),
        ({"loss": loss_with(atoms=2.5)}, "`atoms` must be None or a whole number"),
        ({"loss": loss_with(atoms=4, values=lambda _, x: x)}, r"`values` must turn .* \[2, 3, 4\] into \[2, 3\]"),
        ({"loss": loss_with(atoms=4, values=lambda _, x: x.mean(2))}, r"`values` fails on outputs of shape \[2, 4\]"),
        ({"loss": "c51", "loss_kwargs": {"low": 1, "high": 0}}, "low must be below high"),
        ({"loss": "c51", "loss_kwargs": {"high": float("inf")}}, "both finite"),
        ({"loss": "quantile", "loss_kwargs": {"atoms": 1}}, "atoms must be a whole number from 2"),
        ({"loss": "huber", "loss_kwargs": {"width": 0}}, "width must be above 0"),
        ({"network": "os:system"}, "does not name a subclass of torch.nn.Module"),
        ({"network": Narrow, "network_kwargs": {"wdith": 1}}, "network, network_kwargs: .*'wdith'"),
        ({"network": Narrow, "hidden_sizes": [4]}, "hidden_sizes: dqn does not use this setting when network"),
        ({"network": network_with(forward=lambda _, x: x.relu())}, r"(?s)network: it fails on a dict.*relu"),
        ({"network": network_with(forward=lambda *_: torch.zeros(2))}, r"\[batch, width\]; .* gave \[2\]"),
        ({"prioritised": True, "replay": {"enabled": False}}, "prioritised: it needs replay.enabled"),
    ],
)
def test_a_part_that_cannot_work_is_refused_before_the_run_starts(train, tmp_path, settings, words):
    with pytest.raises(qflock.BadInput, match=words):
        train("CartPole-v1", steps=200, **settings)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ({"forward": lambda _, batch: batch.taken.mean()}, r"a number for each sample, \[16\] \(got \[\]\)"),
        ({"forward": lambda _, batch: batch.taken * torch.nan}, "the loss is NaN"),
        ({"priorities": lambda _, batch, losses: losses * torch.nan}, "`priorities` must give one finite number"),
        ({"priorities": lambda _, batch, losses: losses[:1]}, "`priorities` must give one finite number"),
    ],
)
def test_a_loss_that_goes_wrong_stops_the_run(train, members, words):
    with pytest.raises(qflock.RunFailed, match=words):
        train("CartPole-v1", loss=loss_with(**members), prioritised=True, **SMALL)
