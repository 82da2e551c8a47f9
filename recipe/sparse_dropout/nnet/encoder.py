"""What every kind of network has in common."""

from collections.abc import Sequence

from torch import Tensor, nn

from ..core.config import Shape
from .dropout import SparseDropout


class Encoder(nn.Module):
    """Maps normalised features (batch, time, dim) to logits (batch, time, pdfs). Derive your own network from it.

    `rules` holds one activation with its dropout for each hidden layer, as the settings ask.

    Set `context` to the number of frames that an output needs on each side. The input then has that many more at each
    end, and `forward` may return outputs for them or leave them out.
    """

    context = 0

    def __init__(self, shape: Shape, rules: Sequence[SparseDropout], dim: int, pdfs: int) -> None:
        super().__init__()
        self.shape = shape
        self.rules = nn.ModuleList(rules)

    def initialise(self, log_priors: Tensor) -> None:
        """Set the weights for the start of training, if PyTorch's defaults will not do."""

    def forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def for_each_frame(self, hidden: Tensor, frames: int) -> Tensor:
        """A hidden layer's outputs for one utterance, less those that it has for the context at either end."""
        return hidden[max(0, len(hidden) - frames) // 2 :][:frames]
