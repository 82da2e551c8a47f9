"""The DBN: a stack of RBMs, each trained on the hidden probabilities of those below."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core.config import PAPER_UNITS, Config
from .devices import product_type
from .fast.choice import choose_updater
from .frames import FrameBuffer, Frames, window_offsets
from .loop import Record, train
from .mlp import Mlp
from .rbm import Rbm
from .updater import Method

# A Gaussian RBM diverges near a rate of 8 (1 + momentum) / hidden units. This is 0.004 at the paper's 2,048.
GAUSSIAN_RATE_TIMES_UNITS = 8.192
# A new binary RBM, with every unit at one half, overshoots above this and turns them all off. It bears more as they
# grow sparse, so the limit rises by as much again every so many steps.
BINARY_RATE_TIMES_UNITS, BINARY_RAMP_STEPS = 40.96, 300


class RbmTask:
    example_frames = 1

    def __init__(self, rbm: Rbm, below: list[Rbm], config: Config) -> None:
        self.name, self.module = f"RBM {len(below) + 1}/{config.network.hidden_layers}", rbm
        self.settings = settings = config.pretrain
        self.epochs = settings.gaussian_epochs if rbm.gaussian else settings.binary_epochs
        self.method = Method(settings.batch_size, product_type(config.precision, rbm.weight.device))
        self.updater = choose_updater(rbm, self.method)
        self.below = [[tensor.detach().to(self.method.dtype) for tensor in (r.weight, r.bias)] for r in below]
        self.offsets = window_offsets(config.network).to(rbm.weight.device)
        self.hidden, self.visible = rbm.weight.shape
        if rbm.gaussian:
            self.first_rate = min(settings.gaussian_learning_rate, GAUSSIAN_RATE_TIMES_UNITS / self.hidden)
        else:
            self.first_rate = settings.learning_rate * min(1, PAPER_UNITS / max(rbm.weight.shape))

    def examples(self, buffer: FrameBuffer, starts: Tensor) -> tuple[Tensor, Tensor | None]:
        x = buffer.windows(starts, self.offsets).flatten(1).to(self.method.dtype)
        for weight, bias in self.below:
            x = torch.addmm(bias, x, weight.T).sigmoid_()
        return x, None

    def schedule(self, history: list[Record], position: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        settings, span = self.settings, [0, self.epochs]
        last_rate = self.first_rate * settings.final_learning_rate / settings.learning_rate
        rates = np.interp(position, span, [self.first_rate, last_rate])
        if not self.module.gaussian:
            ramp = 1 + position * steps / BINARY_RAMP_STEPS
            rates = np.minimum(rates, BINARY_RATE_TIMES_UNITS / max(self.hidden, self.visible) * ramp)
        rates /= self.method.batch  # they apply to the mean gradient
        return rates, np.interp(position, span, [settings.momentum, settings.final_momentum])

    def fault(self, loss: float, history: list[Record], steps: int, final: bool) -> str | None:
        # Reconstructing every input as 0 would cost at most 1 each.
        return None if loss < 2 * self.visible else "blew up"

    def evaluate(self) -> Record:
        return {}


def pretrain(
    frames: Frames, config: Config, checkpoints: Path, board: Path | None = None
) -> tuple[dict[str, Tensor], list[list[Record]]]:
    """The DBN's tensors, and each layer's history."""
    visible = frames.dim * len(window_offsets(config.network))
    stack: list[Rbm] = []
    tensors, histories = {"mean": frames.mean, "std": frames.std}, []
    for layer, hidden in enumerate(config.network.units):
        torch.manual_seed(config.seed * 64 + layer)
        rbm = Rbm(visible, hidden, gaussian=layer == 0).to(frames.device)
        task = RbmTask(rbm, stack, config)
        name, seed = f"rbm{layer + 1}", [config.seed, layer + 1]
        histories.append(train(task, frames, seed, checkpoints / f"{name}.safetensors", board=board and board / name))
        stack.append(rbm)
        tensors |= rbm.state_dict(prefix=f"layers.{layer}.")
        visible = hidden
    return tensors, histories


def start_from_dbn(mlp: Mlp, dbn: dict[str, Tensor]) -> None:
    """Each RBM becomes a hidden layer. Its visible biases have no further use."""
    for number, layer in enumerate(mlp.linears[:-1]):
        layer.load_state_dict({name: dbn[f"layers.{number}.{name}"] for name in ("weight", "bias")})
