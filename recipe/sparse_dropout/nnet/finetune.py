"""Fine-tuning: its schedule, its checks, and what it measures on held-out frames."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..config import PAPER_UNITS, Config
from .choice import finetune_step
from .frames import Chunk, Frames
from .loop import Record
from .network import Network

SAMPLED_FRAMES = 4096
STEPS_TO_START_LEARNING = 2000


class FinetuneCourse:
    def __init__(self, name: str, network: Network, held_out: Frames, config: Config, cepstra: int) -> None:
        self.name, self.network, self.held_out, self.cepstra = name, network, held_out, cepstra
        self.settings, self.noise = config.finetune, config.noise
        self.epochs, self.batch_size = self.settings.max_epochs, self.settings.batch_size
        self.step = finetune_step(network, self.settings)
        # The loss of a network that ignores its input.
        self.prior_loss = -float(network.log_priors.exp() @ network.log_priors)

    def inputs(self, chunk: Chunk, frames: Tensor) -> Tensor:
        return chunk.noisy_windows(frames, self.network.offsets, self.noise, self.cepstra)

    def schedule(self, history: list[Record], position: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        settings, units = self.settings, self.network.shape.hidden_units
        # The curvature grows with the width, so a rate that suits the paper's network is too much for a wider one.
        rates = np.full_like(position, settings.learning_rate * min(1, PAPER_UNITS / units))
        if settings.warmup_epochs:
            # SGD survives its full rate only once units have had time to turn off. The wider the layer, the more steps
            # that takes, and a small corpus has too few in one epoch.
            shortest = units / steps if settings.optimizer == "sgd" else 0
            rates *= np.minimum(1, position / max(settings.warmup_epochs, shortest))
        if settings.schedule == "linear":
            rates *= 1 - position / self.epochs
        else:
            gains = (new["accuracy"] - old["accuracy"] for old, new in pairwise(history))
            rates *= settings.plateau_factor ** sum(gain < settings.plateau_gain for gain in gains)
        return rates, np.full_like(position, settings.momentum)

    def fault(self, loss: float, history: list[Record], steps: int, final: bool) -> str | None:
        if not loss < 1.1 * self.prior_loss + 0.1:  # the network starts at the priors
            return "blew up"
        learnt = 0.9 * self.prior_loss
        due = final or steps > STEPS_TO_START_LEARNING or any(record["loss"] < learnt for record in history)
        if due and loss > learnt:
            held_out = self.evaluate()  # a second opinion: the training loss lags, and includes dropout's noise
            guessing = 100 * float(self.network.log_priors.max().exp())
            if not (held_out["held_out_loss"] < 0.98 * self.prior_loss and held_out["accuracy"] > guessing):
                return "did no better than the priors"
        return None

    def evaluate(self) -> Record:
        totals = torch.zeros(2, dtype=torch.float64, device=self.held_out.device)
        for chunk in self.held_out.chunks(self.held_out.plan()):
            assert chunk.labels is not None
            for frames, scores in self.network.log_posteriors(chunk):
                labels = chunk.labels[frames]
                totals[0] -= scores.gather(1, labels[:, None]).sum()
                totals[1] += (scores.argmax(1) == labels).sum()
        loss, accuracy = (totals / self.held_out.count).tolist()
        return {"held_out_loss": loss, "accuracy": 100 * accuracy}


def hidden_statistics(network: Network, frames: Frames) -> dict[str, Any]:
    """The paper's Figure 2, over all hidden layers and evenly spaced frames. Outputs above 1 fall in the last bin."""
    chunk = next(frames.chunks(frames.plan()))
    index = torch.arange(0, len(chunk), math.ceil(len(chunk) / SAMPLED_FRAMES), device=frames.device)
    y = torch.cat(list(network.hidden_outputs(chunk.windows(index, network.offsets).flatten(1))))
    shares = torch.bincount((y * 10).clamp(max=9).to(torch.uint8).flatten(), minlength=10) / y.numel()
    return {"mean": y.mean().item(), "variance": y.var().item(), "histogram": shares.tolist()}
