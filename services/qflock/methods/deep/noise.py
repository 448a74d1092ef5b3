"""Noisy networks (Fortunato et al. 2018), which explore by learned noise on their weights."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from qflock.arrays import Array
from qflock.methods.deep.losses import Loss

_FIRST_SPREAD = 0.5  # σ₀


class NoisyLinear(nn.Module):
    """y = (W + Σ ⊙ ε_out ε_inᵀ) x + b + σ ⊙ ε_out. Until it is first shaken it has no noise."""

    def __init__(self, plain: nn.Linear) -> None:
        super().__init__()
        outputs, inputs = self.out_features, self.in_features = plain.weight.shape
        self.weight, self.bias = plain.weight, plain.bias
        self.weight_spread = nn.Parameter(torch.full((outputs, inputs), _FIRST_SPREAD / inputs**0.5))
        self.bias_spread = nn.Parameter(torch.full((outputs,), _FIRST_SPREAD / inputs**0.5))
        self._noise: tuple[Tensor, ...] = ()

    def shake(self, noise: Tensor) -> None:
        """ε_out, then ε_in."""
        self._noise = noise.to(self.weight).split([self.out_features, self.in_features])

    def forward(self, input: Tensor) -> Tensor:
        if not self._noise:
            return functional.linear(input, self.weight, self.bias)
        outer, inner = self._noise
        bias = self.bias_spread * outer
        weight = torch.addcmul(self.weight, self.weight_spread, torch.outer(outer, inner))
        return functional.linear(input, weight, bias if self.bias is None else self.bias + bias)


def draw_noise(rng: np.random.Generator, *shape: int) -> Array:
    """Each ε is sign(x) √|x|, for a normal x."""
    normal = rng.standard_normal(shape, np.float32)
    return np.asarray(np.copysign(np.sqrt(np.abs(normal)), normal))


def add_noise(model: nn.Module) -> list[NoisyLinear]:
    """Replace each dense layer inside the model with a noisy one. A loss keeps its own as they are."""
    layers: dict[nn.Module, NoisyLinear] = {}  # A layer may be used in several places.

    def visit(parent: nn.Module) -> None:
        for name, child in parent._modules.items():
            if type(child) is nn.Linear:
                if child not in layers:
                    layers[child] = NoisyLinear(child)
                setattr(parent, name, layers[child])
            elif child is not None and not isinstance(child, Loss):
                visit(child)

    visit(model)
    return list(layers.values())
