"""The MLP's and the RBM's steps with back-propagation written out, for a CPU.

They gain on autograd in three ways. A gradient goes straight into its momentum, without being stored. The bf16 copy of
the weights is made once a step. And activations are held as (units, batch), which puts the weights on the left of each
product, where a CPU multiplies them fastest.
"""

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from ..coin import Coin, uniform
from ..mlp import Mlp
from ..rbm import Rbm
from ..updater import ADAM_BETA2, ADAM_EPSILON, Method
from .check import Toss


class Weights:
    """A matrix or a bias with its optimiser's state, and a copy of it in the type of the products."""

    def __init__(self, parameter: Tensor, method: Method) -> None:
        self.value, is_matrix = parameter.detach(), parameter.ndim > 1
        self.copy = self.value.to(method.dtype)
        self.decay = method.decay if is_matrix else 0.0
        # A product can be added in place only to a matrix of its own type.
        self.velocity = torch.zeros_like(self.copy if is_matrix and not method.adam else self.value)
        self.square = torch.zeros_like(self.value) if method.adam else None

    def state(self) -> list[Tensor]:
        return [tensor for tensor in (self.value, self.velocity, self.square) if tensor is not None]

    def descend(self, delta: Tensor, inputs: Tensor | None, rate: float, momentum: float, number: float) -> None:
        """The gradient is delta @ inputs.T, or for a bias the sum of delta."""
        if self.square is not None:
            gradient = delta.sum(1) if inputs is None else delta @ inputs.T
            adamw(
                [self.value], [gradient.float()], [self.velocity], [self.square], [], [torch.tensor(number - 1)],
                fused=True, amsgrad=False, maximize=False,
                lr=rate, beta1=momentum, beta2=ADAM_BETA2, eps=ADAM_EPSILON, weight_decay=self.decay,
            )  # fmt: skip
        else:
            # Not by addmm's beta: in bf16, each new value of that compiles and keeps a kernel of its own.
            self.velocity.mul_(momentum)
            if inputs is None:
                self.velocity.add_(delta.sum(1))
            else:
                self.velocity.addmm_(delta, inputs.T)
            if self.decay:
                self.value.mul_(1 - rate * self.decay)
            self.value.add_(self.velocity, alpha=-rate)
        self.copy.copy_(self.value)


class CpuUpdater:
    name = "the hand-written CPU step"

    def __init__(self, parameters: list[Tensor], method: Method) -> None:
        self.weights = [Weights(parameter, method) for parameter in parameters]
        self.dtype = method.dtype
        self.coin = Coin()

    def one_batch(self, x: Tensor, labels: Tensor | None, row: list[float]) -> Tensor:
        raise NotImplementedError

    @torch.no_grad()
    def __call__(self, inputs: Tensor, labels: Tensor | None, schedule: Tensor) -> Tensor:
        for weights in self.weights:  # the loop may have restored or averaged them
            weights.copy.copy_(weights.value)
        loss = torch.zeros(())
        for step, row in enumerate(schedule.tolist()):
            loss += self.one_batch(inputs[step].to(self.dtype).T, None if labels is None else labels[step], row)
        return loss

    def state(self) -> list[Tensor]:
        return [tensor for weights in self.weights for tensor in weights.state()]

    def copies(self) -> list[tuple[Tensor, Tensor]]:
        return [(weights.value, weights.copy) for weights in self.weights]

    def traced(self, inputs: Tensor, labels: Tensor | None, schedule: Tensor) -> tuple[Tensor, list[Toss]]:
        tosses = []

        class RecordingCoin(Coin):
            def misses(self, p: Tensor | float, like: Tensor) -> Tensor:
                noise = uniform(like)
                tosses.append(Toss(noise.T, (noise >= p).T))
                return (noise >= p).to(like.dtype)

        self.coin = RecordingCoin()
        return self(inputs, labels, schedule), tosses


class CpuRbmUpdater(CpuUpdater):
    def __init__(self, rbm: Rbm, method: Method) -> None:
        super().__init__([rbm.weight, rbm.bias, rbm.visible_bias], method)
        self.gaussian = rbm.gaussian

    def one_batch(self, x: Tensor, labels: Tensor | None, row: list[float]) -> Tensor:
        weight, bias, visible_bias = self.weights
        x = x.contiguous()
        positive = torch.addmm(bias.copy[:, None], weight.copy, x).sigmoid_()
        sample = 1 - self.coin.misses(positive, like=positive)
        reconstruction = torch.addmm(visible_bias.copy[:, None], weight.copy.T, sample)
        if not self.gaussian:
            reconstruction.sigmoid_()
        negative = torch.addmm(bias.copy[:, None], weight.copy, reconstruction).sigmoid_()
        # With the two phases side by side, one product gives their difference.
        hidden, error = torch.cat([positive.neg_(), negative], 1), reconstruction.float().sub(x)
        weight.descend(hidden, torch.cat([x, reconstruction], 1), *row)
        bias.descend(hidden, None, *row)
        visible_bias.descend(error, None, *row)
        return error.square_().sum()


class CpuMlpUpdater(CpuUpdater):
    def __init__(self, mlp: Mlp, method: Method) -> None:
        super().__init__([tensor for layer in mlp.linears for tensor in (layer.weight, layer.bias)], method)
        self.layers = list(zip(self.weights[::2], self.weights[1::2], strict=True))
        self.rules: list = list(mlp.rules)
        self.is_sigmoid = mlp.shape.activation == "sigmoid"

    def one_batch(self, x: Tensor, labels: Tensor | None, row: list[float]) -> Tensor:
        assert labels is not None
        outputs = [x]
        for (weight, bias), rule in zip(self.layers[:-1], self.rules, strict=True):
            z = torch.addmm(bias.copy[:, None], weight.copy, outputs[-1])
            y = rule.activate(z)
            if rule.gamma or rule.rate:
                y *= self.coin.misses(rule.probability(z, y), like=y)
            outputs.append(y)
        weight, bias = self.layers[-1]
        scores = torch.addmm(bias.copy[:, None], weight.copy, outputs[-1]).log_softmax(0, dtype=torch.float32)
        targets = labels.view(1, -1)
        loss = -scores.gather(0, targets).sum()
        delta = scores.exp_().scatter_add_(0, targets, scores.new_full(targets.shape, -1)).to(self.dtype)
        for (weight, bias), below in zip(reversed(self.layers), reversed(outputs), strict=True):
            passed_down = delta if below is x else self._through_units(weight.copy.T @ delta, below)
            weight.descend(delta, below, *row)
            bias.descend(delta, None, *row)
            delta = passed_down
        return loss

    def _through_units(self, delta: Tensor, y: Tensor) -> Tensor:
        # A dropped unit's y is 0, where both slopes are 0, so the mask need not be stored.
        if self.is_sigmoid:
            return torch.ops.aten.sigmoid_backward(delta, y)  # delta * y * (1 - y)
        return torch.ops.aten.threshold_backward(delta, y, 0)  # delta where y > 0
