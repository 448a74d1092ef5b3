"""Which action a target bootstraps from, and what is added to its reward, as pure functions.

values, allowed: [batch, actions].
"""

import torch
from torch import Tensor

from qflock.settings.schema import Munchausen


def greedy_policy(values: Tensor, allowed: Tensor) -> Tensor:
    """All the probability on the best allowed action.

    On the target network's values this is DQN (Mnih et al. 2015), and on the online network's it is double DQN
    (van Hasselt et al. 2016).
    """
    best = torch.where(allowed, values, -torch.inf).argmax(1, keepdim=True)
    return torch.zeros_like(values).scatter_(1, best, 1)


def log_softmax_policy(values: Tensor, allowed: Tensor, temperature: float) -> Tensor:
    """ln π, for π = softmax(Q / τ) over the allowed actions."""
    return torch.where(allowed, values / temperature, -torch.inf).log_softmax(1)


def munchausen_bonus(taken: Tensor, next_policy: Tensor, discounts: Tensor, options: Munchausen) -> Tensor:
    """α max(τ ln π(a|s), l₀) + discount · τ H(π(·|s′)) (Vieillard et al. 2020). `taken` is ln π(a|s), [batch]."""
    entropy = torch.special.entr(next_policy).sum(1)
    reward = options.scale * (options.temperature * taken).clamp(min=options.floor)
    return torch.addcmul(reward, discounts, entropy, value=options.temperature)
