"""The training step: autograd and torch.optim on the module itself. fast/ has accelerators of it."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from .devices import products_in
from .network import Network
from .rbm import Rbm

ADAM_BETA2 = 0.999
ADAM_EPSILON = 1e-8
BLOCK_FRAMES = 8192  # gathered at once, trained on batch by batch, then averaged between processes


def block_steps(batch_frames: int) -> int:
    return max(1, BLOCK_FRAMES // batch_frames)


@dataclass(frozen=True)
class Method:
    """How weights are updated."""

    batch: int
    dtype: torch.dtype = torch.float32  # of the matrix products; weights are always fp32
    adam: bool = False  # AdamW, or else SGD with momentum
    decay: float = 0.0  # of matrices; biases have none


class Updater(Protocol):
    name: str

    def __call__(self, inputs: Tensor, labels: Tensor | None, schedule: Tensor) -> Tensor:
        """Train on a block of batches, and return the summed loss.

        The first dimension of each argument counts the steps. A row of `schedule` is the learning rate, the momentum,
        and the number of the step since training began.
        """

    def state(self) -> list[Tensor]:
        """The live tensors that a checkpoint holds: each parameter, its momentum and, for AdamW, its mean square."""


class AutogradUpdater:
    name = "autograd"

    def __init__(self, module: Network | Rbm, method: Method) -> None:
        self.module, self.method = module, method
        self.parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        self.matrices = [parameter for parameter in self.parameters if parameter.ndim > 1]
        self.optimizer: torch.optim.Optimizer
        # The optimiser's state is made now, not at the first step, so that a checkpoint can be copied into it.
        if method.adam:
            self.optimizer = torch.optim.AdamW(self.parameters, eps=ADAM_EPSILON, weight_decay=0, fused=True)
            self.moments = ["exp_avg", "exp_avg_sq"]
        else:
            self.optimizer = torch.optim.SGD(self.parameters, momentum=0.5)
            self.moments = ["momentum_buffer"]
        for parameter in self.parameters:
            self.optimizer.state[parameter] = {name: torch.zeros_like(parameter) for name in self.moments}

    def __call__(self, inputs: Tensor, labels: Tensor | None, schedule: Tensor) -> Tensor:
        self.module.train()
        total = torch.zeros((), device=inputs.device)
        for step, (rate, momentum, number) in enumerate(schedule.tolist()):
            with torch.enable_grad(), products_in(self.method.dtype, inputs.device):
                objective, loss = self.module.loss(inputs[step], None if labels is None else labels[step])  # type: ignore[arg-type]
            objective.backward()
            self._prepare(rate, momentum, number)
            self.optimizer.step()
            self.optimizer.zero_grad()
            total += loss.detach()
        self.module.eval()
        return total

    @torch.no_grad()
    def _prepare(self, rate: float, momentum: float, number: float) -> None:
        self.optimizer.param_groups[0].update(lr=rate, momentum=momentum, betas=(momentum, ADAM_BETA2))
        if self.method.adam:
            for parameter in self.parameters:
                self.optimizer.state[parameter]["step"] = torch.full((), number - 1, device=parameter.device)
        if self.method.decay:  # apart from the gradient, as in AdamW, for SGD too
            for matrix in self.matrices:
                matrix.mul_(1 - rate * self.method.decay)

    def state(self) -> list[Tensor]:
        tensors = []
        for parameter in self.parameters:
            tensors += [parameter.detach(), *(self.optimizer.state[parameter][name] for name in self.moments)]
        if isinstance(self.module, Network):
            tensors += self.module.encoder.buffers()  # such as the statistics of a batch norm
        return tensors
