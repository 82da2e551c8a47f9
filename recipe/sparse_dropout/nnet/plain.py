"""One training step in plain PyTorch, for an RBM and for fine-tuning. fused.py is the same in Triton.

A step takes a block of batches: inputs (steps, batch, dim), labels (steps, batch), and a schedule with a row of
(learning rate, momentum, step number) for each. It returns the summed loss. Gradients are sums over the batch.
Backward is written out, so that a gradient goes straight into its momentum without being stored.
"""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor, nn

from .frames import uniform
from .network import Network

ADAM_BETA2 = 0.999
ADAM_EPSILON = 1e-8
BLOCK_FRAMES = 8192  # gathered at once, run as one CUDA graph, then averaged between processes


def block_steps(batch: int) -> int:
    return max(1, BLOCK_FRAMES // batch)


def _times(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """x @ matrix + bias, computed transposed: with the large matrix on the left, a CPU is a quarter faster."""
    return (matrix.T @ x.T if bias is None else torch.addmm(bias[:, None], matrix.T, x.T)).T


class TrainStep(Protocol):
    dtype: torch.dtype  # of the products
    parameters: list["Parameter"]

    def __call__(self, inputs: Tensor, labels: Tensor | None, schedule: Tensor) -> Tensor: ...


@dataclass
class Parameter:
    """A tensor with its optimiser state: SGD with momentum, or AdamW if it has a `square`."""

    value: Tensor
    velocity: Tensor
    square: Tensor | None
    decay: float

    @classmethod
    def of(cls, value: Tensor, adam: bool = False, decay: float = 0.0) -> "Parameter":
        return cls(value.detach(), torch.zeros_like(value), torch.zeros_like(value) if adam else None, decay)

    def tensors(self) -> list[Tensor]:
        return [tensor for tensor in (self.value, self.velocity, self.square) if tensor is not None]

    def descend(self, delta: Tensor, inputs: Tensor | None, rate: float, momentum: float, number: float) -> None:
        """The gradient is delta.T @ inputs, or for a bias the sum of delta."""
        if self.decay:
            self.value.mul_(1 - rate * self.decay)
        if self.square is not None:
            gradient = delta.sum(0) if inputs is None else delta.T @ inputs
            self.velocity.lerp_(gradient, 1 - momentum)
            self.square.mul_(ADAM_BETA2).addcmul_(gradient, gradient, value=1 - ADAM_BETA2)
            spread = torch.div(self.square, 1 - ADAM_BETA2**number, out=gradient).sqrt_().add_(ADAM_EPSILON)
            self.value.addcdiv_(self.velocity, spread, value=-rate / (1 - momentum**number))
            return
        if inputs is None:
            self.velocity.mul_(momentum).add_(delta.sum(0))
        else:
            self.velocity.addmm_(delta.T, inputs, beta=momentum)
        self.value.add_(self.velocity, alpha=-rate)


class Rbm(nn.Module):
    """Binary hidden units over Gaussian (unit variance) or binary visible ones."""

    def __init__(self, visible: int, hidden: int, gaussian: bool, generator: torch.Generator) -> None:
        super().__init__()
        self.gaussian = gaussian
        self.weight = nn.Parameter(torch.empty(hidden, visible).normal_(0, 0.01, generator=generator))
        self.bias = nn.Parameter(torch.zeros(hidden))
        self.visible_bias = nn.Parameter(torch.zeros(visible))


class RbmStep:
    """CD-1. The loss is the squared error of the reconstruction."""

    dtype = torch.float32

    def __init__(self, rbm: Rbm) -> None:
        self.gaussian = rbm.gaussian
        self.parameters = [Parameter.of(tensor) for tensor in (rbm.weight, rbm.bias, rbm.visible_bias)]

    def __call__(self, inputs: Tensor, labels: Tensor | None, schedule: Tensor) -> Tensor:
        weight, bias, visible_bias = self.parameters
        loss = inputs.new_zeros(())
        for data, row in zip(inputs, schedule.tolist(), strict=True):
            positive = _times(data, weight.value.T, bias.value).sigmoid_()
            sample = uniform(positive).lt_(positive)
            dream = _times(sample, weight.value, visible_bias.value)
            if not self.gaussian:
                dream.sigmoid_()
            negative = _times(dream, weight.value.T, bias.value).sigmoid_()
            hidden, error = torch.cat([positive.neg_().T, negative.T], 1).T, dream - data
            weight.descend(hidden, torch.cat([data, dream]), *row)
            bias.descend(hidden, None, *row)
            visible_bias.descend(error, None, *row)
            loss += error.square_().sum()
        return loss


class FinetuneStep:
    """Back-propagation of the cross-entropy, with the dropout mask held constant."""

    dtype = torch.float32

    def __init__(self, network: Network, adam: bool, decay: float) -> None:
        self.rule = network.rule
        self.layers = [(Parameter.of(x.weight, adam, decay), Parameter.of(x.bias, adam)) for x in network.linears]
        self.parameters = [parameter for layer in self.layers for parameter in layer]

    def __call__(self, inputs: Tensor, labels: Tensor | None, schedule: Tensor) -> Tensor:
        assert labels is not None
        loss = inputs.new_zeros(())
        for batch, targets, row in zip(inputs, labels[:, :, None], schedule.tolist(), strict=True):
            outputs = [batch]
            for weight, bias in self.layers[:-1]:
                z = _times(outputs[-1], weight.value.T, bias.value)
                y = self.rule.activate(z)
                if self.rule.gamma or self.rule.rate:
                    y *= uniform(y).ge_(self.rule.probability(z, y))
                outputs.append(y)
            weight, bias = self.layers[-1]
            scores = _times(outputs[-1], weight.value.T, bias.value).T.log_softmax(0).T  # as it lies: no copy
            loss -= scores.gather(1, targets).sum()
            delta = scores.exp_().scatter_add_(1, targets, scores.new_full(targets.shape, -1))
            for (weight, bias), x in zip(reversed(self.layers), reversed(outputs), strict=True):
                below = delta if x is batch else self._through_units(_times(delta, weight.value), x)
                weight.descend(delta, x, *row)
                bias.descend(delta, None, *row)
                delta = below
        return loss

    def _through_units(self, delta: Tensor, y: Tensor) -> Tensor:
        # A dropped unit's y is 0, where both slopes are 0: the mask needs no storing.
        if self.rule.activation == "sigmoid":
            return torch.ops.aten.sigmoid_backward(delta, y)  # delta * y * (1 - y)
        return torch.ops.aten.threshold_backward(delta, y, 0)  # delta where y > 0
