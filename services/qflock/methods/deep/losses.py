"""What a loss is given and what it gives back, and the two losses on plain values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

type Inputs = dict[str, Tensor]


@dataclass
class Batch:
    """A minibatch of n-step transitions. Outputs are [batch, actions], or [batch, actions, atoms]."""

    outputs: Tensor  # the online network's, with their gradient
    actions: Tensor  # [batch], numbered from 0
    returns: Tensor  # [batch]: Σ γᵏ rₖ, with any Munchausen bonus
    discounts: Tensor  # [batch]: γⁿ, or 0 after termination
    next_outputs: Tensor  # the target network's
    next_policy: Tensor  # [batch, actions]: the chance of bootstrapping from each
    allowed: Tensor  # [batch, actions]
    next_allowed: Tensor
    states: Inputs
    next_states: Inputs
    online: nn.Module  # from states to outputs, for a loss that needs more of them
    target: nn.Module
    taken: Tensor = field(init=False)  # the outputs for the actions that were taken

    def __post_init__(self) -> None:
        """Were `taken` made on first use, that could be under `no_grad`, and its gradient would be lost."""
        self.taken = self.outputs.take_along_dim(_widened(self.actions, self.outputs), 1).squeeze(1)

    @cached_property
    def targets(self) -> Tensor:
        """returns + discounts · the next outputs of the action that is bootstrapped from. Shaped as `taken`."""
        later = self.at_next_action(self.next_outputs)
        return torch.addcmul(_widened(self.returns, later), _widened(self.discounts, later), later)

    def at_next_action(self, by_action: Tensor) -> Tensor:
        """The mean over axis 1, under `next_policy`."""
        return (_widened(self.next_policy, by_action) * by_action).sum(1)


def _widened(tensor: Tensor, like: Tensor) -> Tensor:
    missing = like.dim() - tensor.dim()
    return tensor.view(*tensor.shape, *[1] * missing) if missing else tensor


class Loss(nn.Module):
    """The base of every loss. It is part of the model, so its parameters are trained, and saved with its buffers."""

    atoms: int | None = None  # how many numbers the network gives for each action, if it is more than the value
    __call__: Callable[[Batch], Tensor]

    def forward(self, batch: Batch) -> Tensor:
        """Each sample's loss, [batch]."""
        raise NotImplementedError

    def values(self, outputs: Tensor) -> Tensor:
        """Action values, from outputs that have the atoms on their last axis."""
        return outputs.mean(-1) if self.atoms else outputs

    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The returns that atoms stand for, and their probabilities, each shaped as the outputs."""
        return outputs, torch.full_like(outputs, 1 / outputs.shape[-1])

    def priorities(self, batch: Batch, losses: Tensor) -> Tensor:
        """How much each sample is worth replaying, [batch]: the size of its TD error."""
        return (self.values(batch.targets) - self.values(batch.taken)).abs()


class Huber(Loss):
    """δ²/2 within ±`width`, and a straight line beyond. Its gradient is the error, clipped to that."""

    def __init__(self, width: float = 1.0) -> None:
        super().__init__()
        if not width > 0:
            raise ValueError("width must be above 0")
        self.width = width

    def forward(self, batch: Batch) -> Tensor:
        return functional.huber_loss(batch.taken, batch.targets, reduction="none", delta=self.width)


class Squared(Loss):
    """δ²"""

    def forward(self, batch: Batch) -> Tensor:
        return functional.mse_loss(batch.taken, batch.targets, reduction="none")
