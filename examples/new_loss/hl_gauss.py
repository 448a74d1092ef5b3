import torch

import qflock


class HLGauss(qflock.Loss):
    """Regression as classification: each target becomes a Gaussian over bins (Imani and White 2018)."""

    def __init__(self, atoms=51, low=-10.0, high=110.0, spread=0.75):
        super().__init__()
        self.atoms, self.sigma = atoms, spread * (high - low) / atoms
        self.register_buffer("edges", torch.linspace(low, high, atoms + 1))

    def distribution(self, outputs):
        return ((self.edges[1:] + self.edges[:-1]) / 2).expand_as(outputs), outputs.softmax(-1)

    def values(self, outputs):
        returns, chances = self.distribution(outputs)
        return (returns * chances).sum(-1)

    def forward(self, batch):
        targets = batch.returns + batch.discounts * batch.at_next_action(self.values(batch.next_outputs))
        below = torch.special.ndtr((self.edges - targets.clamp(self.edges[0], self.edges[-1])[:, None]) / self.sigma)
        return torch.nn.functional.cross_entropy(batch.taken, below.diff() / below[:, [0, -1]].diff(), reduction="none")

    def priorities(self, batch, losses):
        return losses
