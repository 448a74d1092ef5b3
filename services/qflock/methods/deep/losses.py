"""DQN's target and losses, as pure functions."""

import torch
from torch import Tensor
from torch.nn import functional


def q_targets(returns: Tensor, discounts: Tensor, values: Tensor, choosing: Tensor, allowed: Tensor) -> Tensor:
    """y = R + discount · values[argmax of `choosing` over the allowed actions].

    With the target network's values in both roles this is DQN (Mnih et al. 2015). With the online
    network choosing, it is double DQN (van Hasselt et al. 2016).
    returns, discounts: [batch]. values, choosing, allowed: [batch, actions].
    """
    best = torch.where(allowed, choosing, -torch.inf).argmax(1, keepdim=True)
    return torch.addcmul(returns, discounts, values.gather(1, best).squeeze(1))


def huber(values: Tensor, targets: Tensor) -> Tensor:
    """The mean of δ²/2 within ±1 and |δ| − 1/2 beyond. Its gradient is the error, clipped to ±1."""
    return functional.huber_loss(values, targets)


def squared(values: Tensor, targets: Tensor) -> Tensor:
    """The mean of δ²."""
    return functional.mse_loss(values, targets)


LOSSES = {"huber": huber, "squared": squared}
