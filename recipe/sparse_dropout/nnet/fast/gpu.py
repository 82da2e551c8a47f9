"""The MLP's and the RBM's steps as a few Triton kernels a layer, with a whole block of batches in one CUDA graph.

Weights are fp32, with a bf16 copy for the products. Everything that changes between steps is read from device memory,
so a graph is captured once.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import triton
from torch import Tensor

from ..mlp import Mlp
from ..rbm import Rbm
from ..updater import Method, block_steps
from . import kernels
from .check import Toss


def padded(size: int) -> int:
    return -(-size // 64) * 64


@dataclass(frozen=True)
class Gpu:
    processors: int = 132
    shared_memory: int = 227 * 1024

    @staticmethod
    @cache
    def of(device: torch.device) -> "Gpu":
        if device.type != "cuda":  # Triton's interpreter
            return Gpu()
        limits = triton.runtime.driver.active.utils.get_device_properties(device.index)
        return Gpu(limits["multiprocessor_count"], limits["max_shared_mem"])

    def tiling(self, m: int, n: int, k: int, large: bool, square: bool) -> dict[str, int]:
        """Small tiles fill the GPU at the paper's batch size; large ones pay when there are enough of them.

        A large tile is `square` only for a kernel that does little after its product. Random numbers or an optimiser's
        state for 128 by 128 values do not fit in the registers.
        """
        tile = 128 if large and m % 128 == n % 128 == 0 and m * n >= 128 * 128 * self.processors else 64
        width, depth = tile if square else 64, 128 if tile == 64 and k % 128 == 0 and k > 512 else 64
        # Few stages for a short product, so that several programs share a processor while they wait for memory.
        stages = min(5 if k > 512 else 2, self.shared_memory // (2 * (tile + width) * depth))
        sizes = {"M": m, "N": n, "K": k, "TILE": tile, "WIDTH": width, "DEPTH": depth}
        return {**sizes, "num_warps": tile // 16, "num_stages": stages}


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    kernel[grid](*arguments, **constants)


def _launch_product(kernel: Any, out: Tensor, depth: int, *arguments: Any, **constants: Any) -> None:
    m, n = out.shape
    is_update, draws = kernel is kernels.update, constants.get("NOISE", "none") != "none"
    tiling = Gpu.of(out.device).tiling(m, n, depth, large=depth > 512 or not is_update, square=not (is_update or draws))
    launch(kernel, (m // tiling["TILE"], n // tiling["WIDTH"]), *arguments, **constants, **tiling)


class Padded:
    """A module's parameter, moved into padded storage, with its optimiser's state."""

    def __init__(self, parameter: Tensor, adam: bool = False) -> None:
        self.corner = tuple(slice(size) for size in parameter.shape)  # the part that is not padding
        self.value = parameter.new_zeros([padded(size) for size in parameter.shape])
        self.velocity = torch.zeros_like(self.value)
        self.square = torch.zeros_like(self.value) if adam else None
        self.value[self.corner] = parameter.detach()
        parameter.data = self.value[self.corner]

    def state(self) -> list[Tensor]:
        return [tensor[self.corner] for tensor in (self.value, self.velocity, self.square) if tensor is not None]


class Layer:
    def __init__(self, weight: Tensor, bias: Tensor, method: Method) -> None:
        self.outputs, self.inputs = weight.shape
        self.weight, self.bias, self.decay = Padded(weight, method.adam), Padded(bias, method.adam), method.decay
        self.copy = torch.empty_like(self.weight.value, dtype=method.dtype)

    def apply(
        self, x: Tensor, out: Tensor, rows: int, activation: str, noise: str = "none", extra: Tensor | None = None,
        seed: Tensor | None = None, gamma: float = 0, rate: float = 0, downward_bias: Tensor | None = None,
    ) -> None:  # fmt: skip
        bias, cols = (self.bias.value, self.outputs) if downward_bias is None else (downward_bias, self.inputs)
        arguments = x, self.copy, bias, out, extra, seed, float(gamma), float(rate), rows, cols
        constants = {"ACTIVATION": activation, "NOISE": noise, "DOWNWARD": downward_bias is not None}
        _launch_product(kernels.layer, out, x.shape[1], *arguments, **constants)

    def update(self, delta: Tensor, x: Tensor, row: Tensor) -> None:
        w, b = self.weight, self.bias
        state = w.value, w.velocity, w.square, self.copy, b.value, b.velocity, b.square
        _launch_product(kernels.update, w.value, len(x), delta, x, *state, row, float(self.decay))


class GpuUpdater:
    """Fixed buffers for a block's inputs, and a CUDA graph for each length of block."""

    name = "the fused Triton step"

    def __init__(self, layers: list[Layer], batch: int, input_copies: int, losses: int) -> None:
        self.layers, self.batch = layers, batch
        self.parameters = [parameter for layer in layers for parameter in (layer.weight, layer.bias)]
        self.dtype, self.device = layers[0].copy.dtype, layers[0].copy.device
        steps, rows = block_steps(batch), padded(batch)
        self.inputs = self.buffer(steps, input_copies * rows, layers[0].inputs)
        # Rows of whole 16 bytes: Triton compiles again for each alignment it meets.
        self.labels = torch.zeros(steps, rows, dtype=torch.int64, device=self.device)
        self.seeds = torch.zeros(steps, len(layers), 4, dtype=torch.int32, device=self.device)
        self.schedule = torch.zeros(steps, 4, device=self.device)
        self.loss = torch.zeros(padded(losses), device=self.device)
        self.graphs: dict[int, torch.cuda.CUDAGraph] = {}

    def buffer(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return torch.zeros(*shape[:-1], padded(shape[-1]), dtype=dtype or self.dtype, device=self.device)

    def one_batch(self, number: int) -> None:
        raise NotImplementedError

    def state(self) -> list[Tensor]:
        return [tensor for parameter in self.parameters for tensor in parameter.state()]

    def copies(self) -> list[tuple[Tensor, Tensor]]:
        return [(layer.weight.value, layer.copy) for layer in self.layers]

    def outcomes(self) -> dict[int, Tensor]:
        """For each layer that tosses coins, which of them missed in the last step."""
        raise NotImplementedError

    def traced(self, inputs: Tensor, labels: Tensor | None, schedule: Tensor) -> tuple[Tensor, list[Toss]]:
        loss, tosses = self(inputs, labels, schedule), []
        for number, missed in self.outcomes().items():
            noise = torch.empty_like(missed, dtype=torch.float32)
            launch(kernels.noise, (noise.numel() // 4096,), self.seeds[len(inputs) - 1, number], noise, BLOCK=4096)
            corner = slice(self.batch), slice(self.layers[number].outputs)
            tosses.append(Toss(noise[corner], missed[corner]))
        return loss, tosses

    def _block(self, steps: int) -> None:
        for layer in self.layers:  # the loop may have restored or averaged the weights
            layer.copy.copy_(layer.weight.value)
        self.loss.zero_()
        for number in range(steps):
            self.one_batch(number)

    def __call__(self, inputs: Tensor, labels: Tensor | None, schedule: Tensor) -> Tensor:
        steps, batch, dim = inputs.shape
        self.inputs[:steps, :batch, :dim] = inputs
        self.schedule[:steps, :3] = schedule
        self.seeds.random_()
        if labels is not None:
            self.labels[:steps, :batch] = labels
        if steps in self.graphs:
            self.graphs[steps].replay()
            return self.loss.sum()
        self._block(steps)  # real training, which also compiles the kernels; capturing then runs nothing
        if self.device.type == "cuda":
            self.graphs[steps] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graphs[steps], capture_error_mode="thread_local"):
                self._block(steps)
        return self.loss.sum()


class GpuRbmUpdater(GpuUpdater):
    """The two phases are stacked, so that one product gives their difference."""

    def __init__(self, rbm: Rbm, method: Method) -> None:
        layer, batch = Layer(rbm.weight, rbm.bias, method), method.batch
        super().__init__([layer], batch, input_copies=2, losses=layer.inputs)
        self.visible_activation = "linear" if rbm.gaussian else "sigmoid"
        self.visible_bias = Padded(rbm.visible_bias)
        self.parameters.append(self.visible_bias)
        self.hidden = self.buffer(2 * padded(batch), layer.outputs)
        self.sample = self.buffer(padded(batch), layer.outputs)

    def outcomes(self) -> dict[int, Tensor]:
        return {0: self.sample == 0}

    def one_batch(self, number: int) -> None:
        (layer,), bias, row = self.layers, self.visible_bias, self.schedule[number]
        (data, reconstruction), (positive, negative) = self.inputs[number].chunk(2), self.hidden.chunk(2)
        layer.apply(data, positive, self.batch, "sigmoid", "sample", self.sample, self.seeds[number, 0])
        layer.apply(self.sample, reconstruction, self.batch, self.visible_activation, downward_bias=bias.value)
        layer.apply(reconstruction, negative, self.batch, "sigmoid")
        layer.update(self.hidden, self.inputs[number], row)
        m, n = data.shape
        launch(
            kernels.visible_update,
            (n // 16,),
            data,
            reconstruction,
            bias.value,
            bias.velocity,
            self.loss,
            row,
            M=m,
            N=n,
        )


class GpuMlpUpdater(GpuUpdater):
    def __init__(self, mlp: Mlp, method: Method) -> None:
        layers, rows = [Layer(linear.weight, linear.bias, method) for linear in mlp.linears], padded(method.batch)
        super().__init__(layers, method.batch, input_copies=1, losses=method.batch)
        self.rules: list = list(mlp.rules)
        self.outputs = [self.buffer(rows, layer.outputs) for layer in layers[:-1]]
        self.slopes = [self.buffer(rows, layer.outputs) for layer in layers[:-1]]
        self.deltas = [self.buffer(rows, layer.outputs) for layer in layers]
        self.logits = self.buffer(rows, layers[-1].outputs, dtype=torch.float32)

    def outcomes(self) -> dict[int, Tensor]:
        return {i: self.outputs[i] != 0 for i, rule in enumerate(self.rules) if rule.gamma or rule.rate}

    def one_batch(self, number: int) -> None:
        layers, deltas, xs = self.layers, self.deltas, [self.inputs[number], *self.outputs]
        for i, (layer, rule) in enumerate(zip(layers[:-1], self.rules, strict=True)):
            noise = "dropout" if rule.gamma or rule.rate else "none"
            dropout = noise, self.slopes[i], self.seeds[number, i], rule.gamma, rule.rate
            layer.apply(xs[i], xs[i + 1], self.batch, rule.activation, *dropout)
        layers[-1].apply(xs[-1], self.logits, self.batch, "linear")
        width = self.logits.shape[1]
        block = triton.next_power_of_2(width)
        arguments = self.logits, self.labels[number], deltas[-1], self.loss, layers[-1].outputs
        launch(
            kernels.cross_entropy, (self.batch,), *arguments, N=width, BLOCK=block, num_warps=4 if block < 2048 else 8
        )
        for i, layer in reversed(list(enumerate(layers))):
            if i:  # before the update changes the weights
                below = deltas[i - 1]
                _launch_product(
                    kernels.backward, below, deltas[i].shape[1], deltas[i], layer.copy, self.slopes[i - 1], below
                )
            layer.update(deltas[i], xs[i], self.schedule[number])
