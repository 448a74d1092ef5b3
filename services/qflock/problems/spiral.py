"""The value function on which on-policy TD diverges, after Tsitsiklis and Van Roy (1997)."""

import math

import torch
from torch import Tensor, nn

_A, _B = (1, -0.7, -0.3), (0.23094, 0.75056, -0.98150)


class Spiral(nn.Module):
    """V(θ) = e^(0.05 θ) (a cos kθ + b sin kθ), with k = √3/2, for one-hot states."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.theta = nn.Parameter(torch.zeros(1))

    def forward(self, states: Tensor) -> Tensor:
        a, b = states.new_tensor((_A, _B))
        angle = math.sqrt(3) / 2 * self.theta
        values = torch.exp(0.05 * self.theta) * (a * torch.cos(angle) + b * torch.sin(angle))
        return torch.matmul(states, values[:, None])
