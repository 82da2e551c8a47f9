"""The TDNN with a bidirectional LSTM among its blocks, so that each frame can draw on the whole utterance."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..core.config import Shape
from .dropout import SparseDropout
from .tdnn import Tdnn, normalise


class Recurrence(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, (width + 1) // 2, batch_first=True, bidirectional=True)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):  # not every device has an LSTM in bf16
            return x + self.lstm(normalise(x))[0][..., : x.shape[2]]


class Lstm(Tdnn):
    def __init__(self, shape: Shape, rules: Sequence[SparseDropout], dim: int, pdfs: int) -> None:
        super().__init__(shape, rules, dim, pdfs)
        self.blocks.insert(len(self.blocks) // 2, Recurrence(self.first.out_features))
