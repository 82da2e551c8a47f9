"""The acoustic model: a normaliser, an encoder and the states' priors."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, pad

from ..core.code import Code, class_name
from ..core.config import Config, per_layer
from ..core.errors import Error
from .dropout import SparseDropout
from .encoder import Encoder
from .frames import FrameBuffer, window_offsets
from .lstm import Lstm
from .mlp import Mlp
from .tdnn import Tdnn

ENCODERS: dict[str, type[Encoder]] = {"mlp": Mlp, "tdnn": Tdnn, "lstm": Lstm}
FORWARD_FRAMES = {"cpu": 512, "cuda": 8192}  # frames at a time: what fits a CPU's cache, and what fills a GPU
# In bf16 a CPU compiles and keeps a kernel for each new size of product, which costs more than a few spare frames do.
BF16_LENGTH_STEP = 64


def encoder_class(config: Config, code: Mapping[str, Code]) -> type[Encoder]:
    kind = config.network.kind
    return ENCODERS.get(kind) or code["network.kind"].load_class(class_name(kind), Encoder)


def dropout_rules(config: Config, code: Mapping[str, Code]) -> list[SparseDropout]:
    dropout, shape, rule = config.dropout.effective, config.network, SparseDropout
    if dropout.rule:
        rule = code["dropout.rule"].load_class(class_name(dropout.rule), SparseDropout)
    return [rule(gamma, dropout.rate, shape.activation) for gamma in per_layer(dropout.gamma, shape.hidden_layers)]


class Network(nn.Module):
    """Maps one utterance's features, after its Kaldi pipeline, to log-posteriors: (frames, dim) to (frames, pdfs)."""

    mean: Tensor
    std: Tensor
    log_priors: Tensor
    offsets: Tensor

    def __init__(self, config: Config, dim: int, pdfs: int, code: Mapping[str, Code] | None = None) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("std", torch.ones(dim))
        self.register_buffer("log_priors", torch.zeros(pdfs))
        self.register_buffer("offsets", window_offsets(config.network), persistent=False)
        self.encoder = encoder_class(config, code or {})(config.network, dropout_rules(config, code or {}), dim, pdfs)

    @property
    def framewise(self) -> Mlp | None:
        """The encoder, if it sees each frame's window alone. Frames can then be shuffled, and run in any grouping."""
        encoder = self.encoder
        return encoder if isinstance(encoder, Mlp) and type(encoder).forward is Mlp.forward else None

    def set_priors(self, counts: Tensor, scale: float = 1.0) -> None:
        counts = (counts.double() + 0.5) ** scale  # a pdf that was never seen still needs a finite prior
        self.log_priors.copy_((counts / counts.sum()).log())

    def logits(self, x: Tensor) -> Tensor:
        """A row for each frame of `x`: windows if `framewise`, and otherwise stretches with their context."""
        if mlp := self.framewise:
            return mlp.logits(x)
        logits, context = self.encoder(x), self.encoder.context
        batch, frames, pdfs = len(x), x.shape[1] - 2 * context, len(self.log_priors)
        if logits.shape == (batch, x.shape[1], pdfs):
            logits = logits[:, context : context + frames]
        if logits.shape != (batch, frames, pdfs):
            raise Error(
                f"{type(self.encoder).__name__} turned an input of shape {tuple(x.shape)} into {tuple(logits.shape)}; "
                f"with a context of {context}, it should give {(batch, frames, pdfs)}"
            )
        return logits.flatten(0, 1)

    def loss(self, inputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """What training minimises and what it reports, which are the same: cross-entropy, summed over the batch."""
        loss = cross_entropy(self.logits(inputs).float(), labels.flatten(), reduction="sum")
        return loss, loss

    def log_posteriors(self, buffer: FrameBuffer) -> Iterator[tuple[Tensor, Tensor]]:
        """Frame numbers and their log-posteriors, a block or an utterance at a time to bound memory."""
        # Other networks, such as an LSTM, would carry the spare frames back into the real ones.
        may_pad = self.framewise or type(self.encoder) is Tdnn
        step = BF16_LENGTH_STEP if may_pad and torch.is_autocast_enabled("cpu") else 1
        for frames, inputs in self._inputs(buffer, step):
            yield frames, self.logits(inputs)[: len(frames)].float().log_softmax(1)

    def _inputs(self, buffer: FrameBuffer, step: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
        """Frame numbers and what `logits` needs for them, with spare frames at the end up to a multiple of `step`."""
        device, context = self.mean.device, self.encoder.context
        sizes = FORWARD_FRAMES.get(device.type, 512) if self.framewise else list(buffer.lengths)
        for frames in torch.arange(len(buffer), device=device).split(sizes):
            spare = -len(frames) % step
            if self.framewise:
                yield frames, buffer.windows(pad(frames, (0, spare)), self.offsets).flatten(1)
            else:
                offsets = torch.arange(-context, len(frames) + spare + context, device=device)
                yield frames, buffer.windows(frames[:1], offsets)

    def hidden_outputs(self, buffer: FrameBuffer) -> list[Tensor]:
        """Each hidden layer's outputs (frames, units), before dropout or its scaling: what Figure 2 counts."""
        seen: dict[nn.Module, list[Tensor]] = {}

        def note(rule: Any, inputs: tuple[Tensor, ...]) -> None:
            seen.setdefault(rule, []).append(rule.activate(inputs[0]).flatten(0, -2))

        with ExitStack() as hooks:
            for module in self.encoder.modules():
                if isinstance(module, SparseDropout):
                    hooks.enter_context(module.register_forward_pre_hook(note))
            for _, inputs in self._inputs(buffer):
                self.logits(inputs)
        if self.framewise:
            return [torch.cat(blocks) for blocks in seen.values()]
        return [torch.cat(list(map(self.encoder.for_each_frame, each, buffer.lengths))) for each in seen.values()]

    def normalised(self, features: Tensor | np.ndarray, lengths: list[int] | None = None) -> FrameBuffer:
        """With `lengths`, `features` is several utterances end to end."""
        wanted = f"the model takes one utterance's features as a tensor or array of shape (frames, {len(self.mean)})"
        if not isinstance(features, Tensor | np.ndarray):
            raise TypeError(f"{wanted}, not a {type(features).__name__}")
        if features.ndim != 2 or features.shape[1] != len(self.mean) or not len(features):
            raise ValueError(f"{wanted}, not {tuple(features.shape)}")
        if isinstance(features, np.ndarray):
            features = torch.from_numpy(features.astype(np.float32))
        return FrameBuffer.of((features.to(self.mean) - self.mean) / self.std, lengths or [len(features)])

    def forward(self, features: Tensor | np.ndarray, lengths: list[int] | None = None) -> Tensor:
        return torch.cat([scores for _, scores in self.log_posteriors(self.normalised(features, lengths))])

    def log_likelihoods(self, features: Tensor | np.ndarray, lengths: list[int] | None = None) -> Tensor:
        """Log-posteriors less log-priors: what Kaldi decodes."""
        return self(features, lengths) - self.log_priors
