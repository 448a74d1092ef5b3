"""Losses that learn the distribution of the return, and not only its mean."""

import torch
from torch import Tensor
from torch.nn import functional

from qflock.methods.deep.losses import Batch, Loss

_MOST_ATOMS = 1000
_BIAS = 0.01  # of a bound: what clipping may take from the values before that bound is moved


def _counted(atoms: int) -> int:
    if type(atoms) is not int or not 2 <= atoms <= _MOST_ATOMS:
        raise ValueError(f"atoms must be a whole number from 2 to {_MOST_ATOMS:,}")
    return atoms


def project(returns: Tensor, chances: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Share each return's chance between the two nearest of evenly spaced atoms. All three are [batch, atoms]."""
    last = returns.shape[1] - 1
    places = ((returns - low) * (last / (high - low))).clamp(0, last)
    below = places.nan_to_num().long().clamp(max=last - 1)
    upper = chances * (places - below)
    return torch.zeros_like(chances).scatter_add_(1, below, chances - upper).scatter_add_(1, below + 1, upper)


class C51(Loss):
    """KL(projected target ‖ prediction), on evenly spaced returns (Bellemare et al. 2017). Outputs are logits.

    A bound that is left out starts at 1 from zero, or from the other, and doubles whenever it clips the targets.
    """

    bounds: Tensor
    _grows: Tensor
    _shares: Tensor

    def __init__(self, atoms: int = 51, low: float | None = None, high: float | None = None) -> None:
        super().__init__()
        self.atoms = _counted(atoms)
        bounds = [min(high or 0, 0) - 1.0 if low is None else low, max(low or 0, 0) + 1.0 if high is None else high]
        if not -torch.inf < bounds[0] < bounds[1] < torch.inf:
            raise ValueError("low must be below high, and both finite")
        self._fixed = low is not None and high is not None
        self.register_buffer("bounds", torch.tensor(bounds, dtype=torch.float32))
        self.register_buffer("_grows", torch.tensor([low is None, high is None]), persistent=False)
        self.register_buffer("_shares", torch.linspace(0, 1, atoms), persistent=False)

    def support(self) -> Tensor:
        return self.bounds[0] + (self.bounds[1] - self.bounds[0]) * self._shares

    def values(self, outputs: Tensor) -> Tensor:
        return outputs.softmax(-1) @ self.support()

    def distribution(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.support().expand_as(outputs), outputs.softmax(-1)

    def forward(self, batch: Batch) -> Tensor:
        frozen = batch.target.loss  # It keeps the bounds that its outputs were learned on.
        assert isinstance(frozen, C51)
        returns = torch.addr(batch.returns[:, None], batch.discounts, frozen.support())
        chances = batch.at_next_action(batch.next_outputs.softmax(-1))
        if not self._fixed:
            self._widen(returns, chances, batch.discounts)
        wanted = project(returns, chances, *self.bounds)
        return functional.kl_div(batch.taken.log_softmax(-1), wanted, reduction="none").sum(1)

    def _widen(self, returns: Tensor, chances: Tensor, discounts: Tensor) -> None:
        """What is clipped from each target adds up, over the horizon, to a bias in the values."""
        beyond = torch.stack([self.bounds[0] - returns, returns - self.bounds[1]]).clamp(min=0)
        bias = (beyond * chances).sum(2).mean(1) / (1 - discounts.mean()).clamp(min=0.01)
        self.bounds *= 1 + (self._grows & (bias > _BIAS * self.bounds.abs()))

    def priorities(self, batch: Batch, losses: Tensor) -> Tensor:
        return losses


class Quantile(Loss):
    """Σᵢ meanⱼ |τᵢ − 1{δᵢⱼ < 0}| · |δᵢⱼ|, with τᵢ = (i + ½) / N (Dabney et al. 2018). Outputs are quantiles.

    With a `width`, |δ| is rounded off as in the Huber loss. That pulls the quantiles in by up to that much.
    """

    _levels: Tensor

    def __init__(self, atoms: int = 32, width: float = 0.0) -> None:
        super().__init__()
        if not width >= 0:
            raise ValueError("width must be at least 0")
        self.atoms, self.width = _counted(atoms), width
        self.register_buffer("_levels", (torch.arange(atoms)[:, None] + 0.5) / atoms, persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        ours, wanted = torch.broadcast_tensors(batch.taken[:, :, None], batch.targets[:, None])
        sizes = functional.smooth_l1_loss(ours, wanted, reduction="none", beta=self.width)
        return (torch.where(wanted < ours, 1 - self._levels, self._levels) * sizes).mean(2).sum(1)
