"""The paper's network: equation 1, layer upon layer, over a window of frames."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from ..core.config import Shape
from .dropout import SparseDropout
from .encoder import Encoder


class Mlp(Encoder):
    """A subclass that overrides `logits` still starts from the DBN and trains on shuffled frames."""

    def __init__(self, shape: Shape, rules: Sequence[SparseDropout], dim: int, pdfs: int) -> None:
        super().__init__(shape, rules, dim, pdfs)
        self.context = shape.context * shape.stride
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(shape.sizes(dim, pdfs)))

    def logits(self, x: Tensor) -> Tensor:
        """From each frame's window, flattened, to its logits."""
        for layer, rule in zip(self.layers[:-1], self.rules, strict=True):
            x = rule(layer(x))
        return self.layers[-1](x)

    def forward(self, x: Tensor) -> Tensor:
        windows = x.unfold(1, 2 * self.context + 1, 1)[..., :: self.shape.stride]
        return self.logits(windows.transpose(2, 3).flatten(2))

    @property
    def linears(self) -> list[nn.Linear]:
        return [layer for layer in self.layers if isinstance(layer, nn.Linear)]

    @torch.no_grad()
    def initialise(self, log_priors: Tensor) -> None:
        *hidden, output = self.linears
        for layer in hidden:
            if self.shape.activation == "relu":
                nn.init.kaiming_normal_(layer.weight)
                layer.bias.zero_()
            else:  # mostly off, as after pretraining: sigmoids that sit at one half make a summed gradient unstable
                nn.init.xavier_normal_(layer.weight, gain=3.5)
                layer.bias.uniform_(-4, 0)
        output.weight.normal_(0, 0.01)
        output.bias.copy_(log_priors)
