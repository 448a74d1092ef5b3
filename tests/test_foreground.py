"""Passing over the background gives what the plain convolutions give."""

import pytest
import torch
from torch import nn

from qflock.methods.deep import foreground
from qflock.methods.deep.bodies import Compact, Nature, Pooled


def scattered(share, shape, seed=0):
    """32 images, in which so many of the 4×4 blocks have one number that is not 0."""
    generator = torch.Generator().manual_seed(seed)
    images = torch.randn(32, *shape, generator=generator)
    images[torch.rand(images.shape, generator=generator) >= share / (16 * shape[0])] = 0
    return images.to(memory_format=torch.channels_last)


def outcome(body, images, forward):
    features = forward(body.torsos[0], images)
    errors = torch.randn(features.shape, generator=torch.Generator().manual_seed(1)).to(features)
    return features, *torch.autograd.grad(features, list(body.torsos.parameters()), errors)


@pytest.mark.parametrize(
    ("kind", "shape", "share", "layers"),
    [
        (Compact, (4, 84, 84), 0, 6),
        (Compact, (4, 84, 84), 0.005, 6),
        (Compact, (4, 84, 84), 0.08, 4),
        (Compact, (4, 84, 84), 0.3, 2),
        (Compact, (4, 84, 84), 3, 0),
        (Compact, (3, 64, 96), 0.08, 4),
        (Compact, (1, 42, 44), 0.05, 0),
        (Pooled, (4, 84, 84), 0.005, 5),
        (Pooled, (1, 80, 72), 0.3, 2),
        (Nature, (4, 84, 84), 0.005, 0),
    ],
)
def test_outputs_and_gradients_are_the_plain_ones(monkeypatch, kind, shape, share, layers):
    body, images, counts, through = kind({"": shape}), scattered(share, shape), [], foreground.through_layers
    monkeypatch.setattr(foreground, "through_layers", lambda *all: counts.append((got := through(*all))[1]) or got)
    found = outcome(body, images, nn.Module.__call__)
    assert counts == [layers]
    for ours, plain in zip(found, outcome(body, images, nn.Sequential.forward), strict=True):
        torch.testing.assert_close(ours, plain, rtol=1e-3, atol=1e-4 * plain.abs().max().item())


def test_bfloat16_loses_no_more_than_in_the_plain_convolutions():
    """The background's gradient is a sum of thousands of terms."""
    body, images = Compact({"": (4, 84, 84)}).bfloat16(), scattered(0.02, (4, 84, 84)).bfloat16()
    ours, plain = (outcome(body, images, forward) for forward in (nn.Module.__call__, nn.Sequential.forward))
    for one, other, exact in zip(
        ours, plain, outcome(body.float(), images.float(), nn.Sequential.forward), strict=True
    ):
        assert (one - exact).norm() <= 2 * (other - exact).norm() + 0.01 * exact.norm()


def test_a_foreground_that_comes_late_in_the_batch_overruns_nothing():
    body, images = Compact({"": (4, 84, 84)}), scattered(0, (4, 84, 84))
    images[16:] = 1
    torch.testing.assert_close(body.torsos[0](images), nn.Sequential.forward(body.torsos[0], images))


def test_a_gradient_with_respect_to_the_image_reaches_the_background():
    images = scattered(0.01, (4, 84, 84)).requires_grad_()
    Compact({"": (4, 84, 84)})({"": images}).square().sum().backward()
    assert images.grad[images == 0].any()
