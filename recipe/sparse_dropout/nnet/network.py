"""The acoustic model: equation 1 of the paper, layer upon layer."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn

from ..config import Dropout, Shape
from .dropout import SparseDropout
from .frames import Chunk, window_offsets

FORWARD_FRAMES = {"cpu": 512, "cuda": 8192}  # what stays in the cache; what fills a GPU


class Network(nn.Module):
    """Maps one utterance's features, after its Kaldi pipeline, to log-posteriors: (frames, dim) to (frames, pdfs)."""

    mean: Tensor
    std: Tensor
    log_priors: Tensor
    offsets: Tensor

    def __init__(self, shape: Shape, dropout: Dropout, dim: int, pdfs: int) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("std", torch.ones(dim))
        self.register_buffer("log_priors", torch.zeros(pdfs))
        self.register_buffer("offsets", window_offsets(shape), persistent=False)
        self.rule = SparseDropout(dropout.rule.gamma, dropout.rule.rate, shape.activation)
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(shape.sizes(dim, pdfs)))

    @property
    def linears(self) -> list[nn.Linear]:
        return [layer for layer in self.layers if isinstance(layer, nn.Linear)]

    @torch.no_grad()
    def randomise(self, generator: torch.Generator) -> None:
        *hidden, output = self.linears
        for layer in hidden:
            if self.shape.activation == "relu":
                nn.init.kaiming_normal_(layer.weight, generator=generator)
                layer.bias.zero_()
            else:  # mostly off, as after pretraining: sigmoids that sit at one half make a summed gradient unstable
                nn.init.xavier_normal_(layer.weight, gain=3.5, generator=generator)
                layer.bias.uniform_(-4, 0, generator=generator)
        output.weight.normal_(0, 0.01, generator=generator)
        output.bias.copy_(self.log_priors)

    def set_priors(self, counts: Tensor, scale: float = 1.0) -> None:
        counts = (counts.double() + 0.5) ** scale  # a pdf that was never seen still needs a finite prior
        self.log_priors.copy_((counts / counts.sum()).log())

    def logits(self, windows: Tensor) -> Tensor:
        *hidden, output = self.linears
        for layer in hidden:
            windows = self.rule(layer(windows))
        return output(windows)

    def hidden_outputs(self, windows: Tensor) -> Iterator[Tensor]:
        """Each layer's outputs before dropout or its scaling: what the paper's Figure 2 counts."""
        for layer in self.linears[:-1]:
            z = layer(windows)
            yield self.rule.activate(z)
            windows = self.rule(z)

    def log_posteriors(self, chunk: Chunk) -> Iterator[tuple[Tensor, Tensor]]:
        """Frame numbers and their log-posteriors, a block at a time to bound memory."""
        for frames in torch.arange(len(chunk), device=self.mean.device).split(
            FORWARD_FRAMES.get(self.mean.device.type, 512)
        ):
            yield frames, self.logits(chunk.windows(frames, self.offsets).flatten(1)).log_softmax(1)

    def forward(self, features: Tensor, lengths: list[int] | None = None) -> Tensor:
        """With `lengths`, `features` is several utterances end to end."""
        chunk = Chunk.of((features - self.mean) / self.std, lengths or [len(features)])
        return torch.cat([scores for _, scores in self.log_posteriors(chunk)])

    def log_likelihoods(self, features: Tensor, lengths: list[int] | None = None) -> Tensor:
        """Log-posteriors less log-priors: what Kaldi decodes."""
        return self(features, lengths) - self.log_priors
