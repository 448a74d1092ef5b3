"""DQN's options as settings, and networks and losses as users write them."""

import numpy as np
import pytest
import torch
from torch import nn

import qflock
from probes import Mask

OPTIONS = {
    "prioritised": {"prioritised": True},
    "c51": {"loss": "c51"},
    "quantile": {"loss": "quantile", "loss_kwargs": {"atoms": 8}},
    "noisy": {"noisy": True},
    "munchausen": {"munchausen": True},
    "soft": {"target_network.tau": 0.1},
    "rainbow": {"preset": "rainbow"},
    "apex": {"preset": "apex"},
}
PARTS = {"network": "options:Narrow", "network_kwargs": {"width": 12}, "loss": "options:Spread"}

# For each probe: its settings, and the right value of each state, with γ 0.9.
PROBES = {
    "TwoStates": ({"steps": 8000}, [(0, 9), (1, 10)]),
    "Mask": ({"steps": 3000, "n_step": 1, "dueling": False}, [(0, -1.9), (1, -1)]),
    "Loop": ({"steps": 8000, "chunk_length": 7}, [(0, 10)]),
    "BothFlags": ({"steps": 3000}, [(0, 1)]),
    "Chain": ({"steps": 4000}, list(zip(np.eye(6), [0.6561, 0.729, 0.81, 0.9, 1], strict=False))),
}


def check_probe(train, probe, option, **given):
    """Munchausen's entropy and log terms shift these values by at most 0.9 τ ln 2, or 0.019."""
    own, answers = PROBES[probe]
    usual = {"gamma": 0.9, "hidden_sizes": [32], "batch_size": 64, "samples_per_step": 4, "learning_rate": 0.01}
    settings = usual | own | OPTIONS[option] | given
    if option in ("noisy", "rainbow"):  # Noise biases the values until it has been learned away.
        settings["steps"] *= 3
    policy = train(f"probes:{probe}-v0", **settings).policy
    share = 0.05 if option == "noisy" else 0.015  # Some noise remains, and without `double` so does its bias.
    for state, value in answers:
        found = policy.value(state, Mask.ALLOWED if probe == "Mask" else None)
        assert found == pytest.approx(value, abs=0.03, rel=share), f"{found} is not {value}"


class Narrow(nn.Module):
    def __init__(self, shapes, width=8, dropout=0.0):
        super().__init__()
        self.layer, self.dropout = nn.Linear(sum(size for (size,) in shapes.values()), width), nn.Dropout(dropout)

    def forward(self, inputs):
        features = self.layer(torch.cat(list(inputs.values()), 1))
        return self.dropout(features.view(-1, self.layer.out_features).tanh())


class Spread(qflock.Loss):
    """Squared error, and beside it a parameter that learns the error's mean size and a count of the updates."""

    def __init__(self, start=0.0):
        super().__init__()
        self.size = nn.Parameter(torch.tensor(float(start)))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, batch):
        self.calls += 1
        with torch.no_grad():  # `taken` is first read here, and must still have its gradient below.
            size = (batch.targets - batch.taken).abs()
        return (batch.targets - batch.taken) ** 2 + (self.size - size) ** 2
