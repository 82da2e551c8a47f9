"""A restricted Boltzmann machine, and contrastive divergence."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, softplus

from .coin import Coin


class Rbm(nn.Module):
    """Binary hidden units over Gaussian (unit variance) or binary visible ones."""

    def __init__(self, visible: int, hidden: int, gaussian: bool) -> None:
        super().__init__()
        self.gaussian = gaussian
        self.weight = nn.Parameter(torch.empty(hidden, visible).normal_(0, 0.01))
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.visible_bias = nn.Parameter(torch.zeros(visible))
        self.coin = Coin()

    @torch.no_grad()
    def reconstruct(self, data: Tensor) -> Tensor:
        """Sample the hidden units, and return the mean of the visible ones."""
        p = linear(data, self.weight, self.bias).sigmoid()
        sample = 1 - self.coin.misses(p, like=p)
        z = linear(sample, self.weight.T, self.visible_bias)
        return z if self.gaussian else z.sigmoid()

    def free_energy(self, visible: Tensor) -> Tensor:
        """Less a term that no parameter affects."""
        return -(visible * self.visible_bias).sum(1) - softplus(linear(visible, self.weight, self.bias)).sum(1)

    def loss(self, data: Tensor, _labels: None = None) -> tuple[Tensor, Tensor]:
        """The difference of free energies, whose gradient is CD-1's; and to report, the reconstruction's error."""
        reconstruction = self.reconstruct(data).to(data.dtype)
        of_data, of_reconstruction = self.free_energy(torch.cat([data, reconstruction])).chunk(2)
        return (of_data - of_reconstruction).sum(), (reconstruction.float() - data).square().sum()
