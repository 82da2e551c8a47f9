"""The DBN: a stack of RBMs, each trained on the hidden probabilities of those below."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..config import PAPER_UNITS, Config
from .choice import rbm_step
from .frames import Chunk, Frames, window_offsets
from .loop import Record, train
from .plain import Rbm

# A Gaussian RBM diverges near a rate of 8 (1 + momentum) / hidden units. This is 0.004 at the paper's 2,048.
GAUSSIAN_RATE_TIMES_UNITS = 8.192
# A new binary RBM, with every unit at one half, overshoots above this and turns them all off. It bears more as they
# grow sparse, so the limit rises by as much again every so many steps.
BINARY_RATE_TIMES_UNITS, BINARY_RAMP_STEPS = 40.96, 300


class RbmCourse:
    def __init__(self, rbm: Rbm, below: list[Rbm], config: Config) -> None:
        self.name = f"RBM {len(below) + 1}/{config.network.hidden_layers}"
        self.settings = settings = config.pretrain
        self.epochs = settings.gaussian_epochs if rbm.gaussian else settings.binary_epochs
        self.batch_size = settings.batch_size
        self.step = rbm_step(rbm, self.batch_size)
        self.below = [(layer.weight.to(self.step.dtype), layer.bias.to(self.step.dtype)) for layer in below]
        self.offsets = window_offsets(config.network).to(rbm.weight.device)
        (self.hidden, self.visible), self.gaussian = rbm.weight.shape, rbm.gaussian
        self.first_rate = settings.learning_rate * min(1, PAPER_UNITS / self.hidden)
        if rbm.gaussian:
            self.first_rate = min(settings.gaussian_learning_rate, GAUSSIAN_RATE_TIMES_UNITS / self.hidden)

    def inputs(self, chunk: Chunk, frames: Tensor) -> Tensor:
        x = chunk.windows(frames, self.offsets).flatten(1).to(self.step.dtype)
        for weight, bias in self.below:
            x = torch.addmm(bias, x, weight.T).sigmoid_()
        return x

    def schedule(self, history: list[Record], position: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        settings, span = self.settings, [0, self.epochs]
        last_rate = self.first_rate * settings.final_learning_rate / settings.learning_rate
        rates = np.interp(position, span, [self.first_rate, last_rate])
        if not self.gaussian:
            rates = np.minimum(
                rates, BINARY_RATE_TIMES_UNITS / self.hidden * (1 + position * steps / BINARY_RAMP_STEPS)
            )
        rates /= self.batch_size  # they apply to the mean gradient
        return rates, np.interp(position, span, [settings.momentum, settings.final_momentum])

    def fault(self, loss: float, history: list[Record], steps: int, final: bool) -> str | None:
        # Reconstructing every input as 0 would cost at most 1 each.
        return None if loss < 2 * self.visible else "blew up"

    def evaluate(self) -> Record:
        return {}


def pretrain(frames: Frames, config: Config, checkpoints: Path) -> tuple[dict[str, Tensor], list[list[Record]]]:
    """The DBN's tensors, named as a Network's are, and each layer's history."""
    generator = torch.Generator().manual_seed(config.seed)
    visible, hidden = frames.dim * len(window_offsets(config.network)), config.network.hidden_units
    stack: list[Rbm] = []
    tensors, histories = {"mean": frames.mean, "std": frames.std}, []
    for layer in range(config.network.hidden_layers):
        rbm = Rbm(hidden if stack else visible, hidden, not stack, generator).requires_grad_(False).to(frames.device)
        course = RbmCourse(rbm, stack, config)
        histories.append(train(course, frames, [config.seed, layer + 1], checkpoints / f"rbm{layer + 1}.safetensors"))
        stack.append(rbm)
        tensors |= rbm.state_dict(prefix=f"layers.{layer}.")
    return tensors, histories
