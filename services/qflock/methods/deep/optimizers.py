"""Optimiser steps over all parameters at once.

`torch.optim`'s classes are not used: their first call imports the compiler, which takes a second,
and their RMSProp adds ε outside the square root, unlike the Nature agent's.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from qflock.settings.schema import OptimizerSettings


class _Group(NamedTuple):
    weights: list[Tensor]
    gradients: list[Tensor]
    means: list[Tensor]
    squares: list[Tensor]
    spreads: list[Tensor]


class Optimizer:
    """Keeps running means of each gradient and of its square, as Adam and RMSProp need."""

    def __init__(self, parameters: Sequence[Tensor], options: OptimizerSettings, batch_size: int) -> None:
        weights = [parameter.detach() for parameter in parameters]
        gradients, spreads = ([*map(torch.empty_like, weights)] for _ in range(2))  # Fresh pages are slow.
        means, squares = ([*map(torch.zeros_like, weights)] for _ in range(2))
        self._all = _Group(weights, gradients, means, squares, spreads)
        self._count = torch.zeros((), device=parameters[0].device)
        self._rate: Any = 0.0
        self._options = options
        self._batch_size = batch_size
        self._rule = {"sgd": self._sgd, "adam": self._adam, "rmsprop": self._rmsprop}[options.kind]

    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        """Follow the gradients of a mean loss."""
        self.begin(rate)
        self.move(range(len(gradients)), gradients)

    def begin(self, rate: float | Tensor) -> None:
        """Begin a step that is made in parts. In a CUDA graph a number would stay as it was, so it takes a tensor."""
        self._count += 1
        self._rate = rate

    def move(self, places: Sequence[int], gradients: Sequence[Tensor]) -> None:
        """Make the step for these parameters. The norm that is limited is that of their gradients."""
        group = _Group(*([column[place] for place in places] for column in self._all))
        # The fused kernel walks memory in order, so each gradient must lie as its parameter does.
        torch._foreach_copy_(group.gradients, list(gradients))
        if most := self._options.max_gradient_norm:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(group.gradients)))
            torch._foreach_mul_(group.gradients, (most / norm).clamp(max=1))
        self._rule(group)

    def _sgd(self, group: _Group) -> None:
        """w ← w − α g"""
        torch._foreach_mul_(group.gradients, self._rate)
        torch._foreach_sub_(group.weights, group.gradients)

    def _adam(self, group: _Group) -> None:
        """w ← w − α m̂ / (√v̂ + ε) (Kingma and Ba 2015)."""
        torch._fused_adam_(
            group.weights,
            group.gradients,
            group.means,
            group.squares,
            [],
            [self._count] * len(group.weights),
            lr=self._rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self._options.epsilon,
            amsgrad=False,
            maximize=False,
        )

    def _rmsprop(self, group: _Group) -> None:
        """w ← w − α g / √(v − m² + ε), for the summed loss; the mean's gradient needs ε / batch²."""
        weights, gradients, means, squares, spreads = group
        torch._foreach_lerp_(means, gradients, 0.05)
        torch._foreach_mul_(squares, 0.95)
        torch._foreach_addcmul_(squares, gradients, gradients, 0.05)
        torch._foreach_copy_(spreads, squares)
        torch._foreach_addcmul_(spreads, means, means, -1)
        torch._foreach_clamp_min_(spreads, 0)  # Rounding can take a steady gradient's variance below 0.
        torch._foreach_add_(spreads, self._options.epsilon / self._batch_size**2)
        torch._foreach_sqrt_(spreads)
        torch._foreach_mul_(gradients, self._rate)
        torch._foreach_addcdiv_(weights, gradients, spreads, -1)

    def tensors(self) -> dict[str, Tensor]:
        """The state, to be read or written in place."""
        means = {f"mean.{index}": mean for index, mean in enumerate(self._all.means)}
        squares = {f"square.{index}": square for index, square in enumerate(self._all.squares)}
        return {"count": self._count, **means, **squares}
