"""Fine-tuning: its batches, its schedule, its checks, and what it measures on held-out frames."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.config import PAPER_UNITS, Config, Finetune
from .devices import product_type, products_in
from .fast.choice import choose_updater
from .frames import FrameBuffer, Frames
from .loop import Record
from .network import Network
from .noise import EXAMPLES_PER_VOICE, disturbed, stretched
from .updater import Method

SAMPLED_UTTERANCES = 16
STEPS_TO_START_LEARNING = 2000
FEWEST_EPOCHS = 2


def epochs_for(settings: Finetune, frames: int) -> int:
    """max_epochs, or fewer where the corpus is so large that they would exceed max_frames."""
    if not settings.max_frames:
        return settings.max_epochs
    needed = max(FEWEST_EPOCHS, max(settings.realign_after, default=0) + 1)
    return min(settings.max_epochs, max(needed, round(settings.max_frames / frames)))


class FinetuneTask:
    def __init__(
        self, name: str, network: Network, config: Config, frames: int, held_out: Frames, cepstra: int
    ) -> None:
        self.name, self.module, self.held_out, self.cepstra = name, network, held_out, cepstra
        self.settings, self.noise, self.widest = config.finetune, config.noise, max(config.network.units)
        self.epochs = epochs_for(self.settings, frames)
        self.example_frames = 1 if network.framewise else min(self.settings.stretch_frames, self.settings.batch_size)
        self.method = Method(
            batch=self.settings.batch_size // self.example_frames,
            dtype=product_type(config.precision, network.mean.device),
            adam=self.settings.optimizer == "adamw",
            decay=self.settings.weight_decay,
        )
        self.updater = choose_updater(network, self.method)
        # The losses of a network that ignores its input, and of one as it starts: only an MLP starts at the priors.
        self.prior_loss = -float(network.log_priors.exp() @ network.log_priors)
        self.first_loss = self.prior_loss if network.framewise else math.log(len(network.log_priors))

    def examples(self, buffer: FrameBuffer, starts: Tensor) -> tuple[Tensor, Tensor | None]:
        assert buffer.labels is not None
        if self.module.framewise:
            windows = buffer.windows(starts, stretched(self.module.offsets, len(starts), self.noise))
            return disturbed(windows, self.noise, self.cepstra, EXAMPLES_PER_VOICE).flatten(1), buffer.labels[starts]
        # A stretch runs on from one utterance into the next, so that none needs padding.
        context, length = self.module.encoder.context, self.example_frames
        offsets = torch.arange(-context, length + context, device=starts.device)
        shift = torch.randint(length, (len(starts), 1), device=starts.device)  # other cuts in each epoch
        index = (starts[:, None] + shift + stretched(offsets, len(starts), self.noise)) % len(buffer)
        inputs = disturbed(buffer.gather(index), self.noise, self.cepstra)
        return inputs, buffer.labels[index[:, context : context + length]]

    def schedule(self, history: list[Record], position: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        settings = self.settings
        # The curvature grows with the width, so a rate that suits the paper's network is too much for a wider one.
        rates = np.full_like(position, settings.learning_rate * min(1, PAPER_UNITS / self.widest))
        if settings.optimizer == "sgd":  # a stretch's frames pull the same way, so each stretch counts as one example
            rates /= self.example_frames
        if settings.warmup_epochs:
            # SGD survives its full rate only once units have had time to turn off. The wider the layer, the more steps
            # that takes, and a small corpus has too few in one epoch.
            shortest = self.widest / steps if settings.optimizer == "sgd" else 0
            rates *= np.minimum(1, position / max(settings.warmup_epochs, shortest))
        if settings.schedule == "linear":
            rates *= 1 - position / self.epochs
        else:
            gains = (new["accuracy"] - old["accuracy"] for old, new in pairwise(history))
            rates *= settings.plateau_factor ** sum(gain < settings.plateau_gain for gain in gains)
        return rates, np.full_like(position, settings.momentum)

    def fault(self, loss: float, history: list[Record], steps: int, final: bool) -> str | None:
        if not loss < 1.1 * self.first_loss + 0.1:
            return "blew up"
        learnt = 0.9 * self.prior_loss
        due = final or steps > STEPS_TO_START_LEARNING or any(record["loss"] < learnt for record in history)
        if due and loss > learnt:
            held_out = self.evaluate()  # a second opinion: the training loss lags, and includes dropout's noise
            guessing = 100 * float(self.module.log_priors.max().exp())
            if not (held_out["held_out_loss"] < 0.98 * self.prior_loss and held_out["accuracy"] > guessing):
                return "did no better than the priors"
        return None

    @torch.no_grad()
    def evaluate(self) -> Record:
        totals = torch.zeros(2, dtype=torch.float64, device=self.held_out.device)
        for buffer in self.held_out.buffers(self.held_out.plan()):
            assert buffer.labels is not None
            with products_in(self.method.dtype, self.held_out.device):
                for frames, scores in self.module.log_posteriors(buffer):
                    labels = buffer.labels[frames]
                    totals[0] -= scores.gather(1, labels[:, None]).sum()
                    totals[1] += (scores.argmax(1) == labels).sum()
        loss, accuracy = (totals / self.held_out.count).tolist()
        return {"held_out_loss": loss, "accuracy": 100 * accuracy}


@torch.no_grad()
def hidden_statistics(network: Network, frames: Frames) -> dict[str, Any]:
    """The paper's Figure 2, over all hidden layers and evenly spaced utterances. The end bins take all beyond them."""
    keys = list(frames.spans)
    layers = network.hidden_outputs(frames.load(keys[:: math.ceil(len(keys) / SAMPLED_UTTERANCES)]))
    if not layers:  # a network of the user's that has no dropout rule in it
        return {}
    y = torch.cat([layer.flatten() for layer in layers])
    shares = torch.bincount((y * 10).clamp(0, 9).to(torch.uint8), minlength=10) / len(y)
    return {"mean": y.mean().item(), "variance": y.var().item(), "histogram": shares.tolist()}
