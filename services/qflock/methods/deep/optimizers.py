"""Optimiser steps over all parameters at once.

`torch.optim`'s classes are not used: their first call imports the compiler, which takes a second,
and their RMSProp adds ε outside the square root, unlike the Nature agent's.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from qflock.settings.schema import OptimizerSettings


class Optimizer:
    """Keeps running means of each gradient and of its square, as Adam and RMSProp need."""

    def __init__(self, parameters: Sequence[Tensor], options: OptimizerSettings, batch_size: int) -> None:
        self._parameters = [parameter.detach() for parameter in parameters]
        self._means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._gradients = [torch.empty_like(parameter) for parameter in self._parameters]  # Fresh pages are slow.
        self._spreads = [torch.empty_like(parameter) for parameter in self._parameters]
        self._count = torch.zeros((), device=parameters[0].device)
        self._options = options
        self._batch_size = batch_size
        self._rule = {"sgd": self._sgd, "adam": self._adam, "rmsprop": self._rmsprop}[options.kind]

    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        """Follow the gradients of a mean loss."""
        # The fused kernel walks memory in order, so each gradient must lie as its parameter does.
        torch._foreach_copy_(self._gradients, list(gradients))
        gradients = self._gradients
        if most := self._options.max_gradient_norm:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            torch._foreach_mul_(gradients, (most / norm).clamp(max=1))
        self._count += 1
        self._rule(gradients, rate)

    def _sgd(self, gradients: list[Tensor], rate: float) -> None:
        """w ← w − α g"""
        torch._foreach_add_(self._parameters, gradients, alpha=-rate)

    def _adam(self, gradients: list[Tensor], rate: float) -> None:
        """w ← w − α m̂ / (√v̂ + ε) (Kingma and Ba 2015)."""
        torch._fused_adam_(
            self._parameters,
            gradients,
            self._means,
            self._squares,
            [],
            [self._count] * len(gradients),
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=0.0,
            eps=self._options.epsilon,
            amsgrad=False,
            maximize=False,
        )

    def _rmsprop(self, gradients: list[Tensor], rate: float) -> None:
        """w ← w − α g / √(v − m² + ε), for the summed loss; the mean's gradient needs ε / batch²."""
        torch._foreach_lerp_(self._means, gradients, 0.05)
        torch._foreach_mul_(self._squares, 0.95)
        torch._foreach_addcmul_(self._squares, gradients, gradients, 0.05)
        spreads = self._spreads
        torch._foreach_copy_(spreads, self._squares)
        torch._foreach_addcmul_(spreads, self._means, self._means, -1)
        torch._foreach_clamp_min_(spreads, 0)  # Rounding can take a steady gradient's variance below 0.
        torch._foreach_add_(spreads, self._options.epsilon / self._batch_size**2)
        torch._foreach_sqrt_(spreads)
        torch._foreach_addcdiv_(self._parameters, gradients, spreads, -rate)

    def tensors(self) -> dict[str, Tensor]:
        """The state, to be read or written in place."""
        means = {f"mean.{index}": mean for index, mean in enumerate(self._means)}
        squares = {f"square.{index}": square for index, square in enumerate(self._squares)}
        return {"count": self._count, **means, **squares}
