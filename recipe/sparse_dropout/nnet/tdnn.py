"""A time-delay network: residual blocks, each of which looks a little further along the utterance."""

import math
from collections.abc import Sequence
from itertools import cycle

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad

from ..core.config import Shape
from .dropout import SparseDropout
from .encoder import Encoder

DILATIONS = 1, 1, 2, 1, 2, 3  # repeated in a deeper network
FRAME_UNITS = 256  # under the output layer, which with thousands of pdfs would otherwise be most of the work


def normalise(x: Tensor) -> Tensor:
    """With no gain or bias, since a linear layer always follows."""
    return layer_norm(x, x.shape[-1:], eps=1e-8)


class Block(nn.Module):
    """Shortens its input by `dilation` steps at each end."""

    def __init__(self, width: int, units: int, dilation: int, rule: SparseDropout) -> None:
        super().__init__()
        self.dilation, self.rule = dilation, rule
        self.expand, self.project = nn.Linear(3 * width, units), nn.Linear(units, width)

    def forward(self, x: Tensor) -> Tensor:
        h, d = normalise(x), self.dilation
        # A convolution, written as a splice and a product because a CPU does those much faster.
        spliced = torch.cat([h[:, : -2 * d], h[:, d:-d], h[:, 2 * d :]], dim=2)
        return x[:, d:-d] + self.project(self.rule(self.expand(spliced)))


class Tdnn(Encoder):
    """The blocks take one step for every `stride` frames. `spread` then gives each of those frames its own units."""

    def __init__(self, shape: Shape, rules: Sequence[SparseDropout], dim: int, pdfs: int) -> None:
        super().__init__(shape, rules, dim, pdfs)
        width, self.window = shape.units[0], shape.stride + 2 * shape.context
        blocks = [Block(width, units, d, rule) for units, d, rule in zip(shape.units, cycle(DILATIONS), rules)]
        self.context = shape.context + shape.stride * sum(block.dilation for block in blocks)
        self.first = nn.Linear(self.window * dim, width)
        self.blocks = nn.Sequential(*blocks)
        self.spread = nn.Linear(width, shape.stride * min(width, FRAME_UNITS))
        self.output = nn.Linear(min(width, FRAME_UNITS), pdfs)

    @torch.no_grad()
    def initialise(self, log_priors: Tensor) -> None:
        self.output.bias.copy_(log_priors)

    def forward(self, x: Tensor) -> Tensor:
        frames, stride = x.shape[1] - 2 * self.context, self.shape.stride
        if short := -frames % stride:
            x = pad(x, (0, 0, 0, short), mode="replicate")
        windows = x.unfold(1, self.window, stride).transpose(2, 3).flatten(2)
        steps = self.blocks(self.first(windows).float())  # the blocks' sum stays in fp32 under autocast
        units = self.spread(normalise(steps)).relu().view(len(x), -1, self.output.in_features)
        return self.output(units[:, :frames])

    def for_each_frame(self, hidden: Tensor, frames: int) -> Tensor:
        steps = super().for_each_frame(hidden, math.ceil(frames / self.shape.stride))
        return steps.repeat_interleave(self.shape.stride, dim=0)[:frames]
