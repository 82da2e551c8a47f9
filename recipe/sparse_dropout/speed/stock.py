"""The peers that are written in PyTorch: the best stock training step, and the matrix products with nothing else."""

import time
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import nn

from ..nnet.dropout import SparseDropout
from ..nnet.network import Network
from ..nnet.updater import Method

SECONDS = 3


def frames_per_second(step: Callable[[], object], batch: int, device: torch.device) -> float:
    """On a GPU the step runs as a CUDA graph."""
    if device.type == "cuda":
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):
                step()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph):
            step()
        step = graph.replay
    step()
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        for _ in range(10):
            step()
        count += 10
        if device.type == "cuda":
            torch.cuda.synchronize()
    return count * batch / (time.perf_counter() - start)


def finetuning(sizes: Sequence[int], method: Method, device: torch.device) -> float:
    """Autocast and fused SGD; compiled on a GPU. Its batch is ready-made, which favours it."""
    gpu, batch = device.type == "cuda", method.batch
    layers = [module for a, b in pairwise(sizes) for module in (nn.Linear(a, b), SparseDropout())]
    network = nn.Sequential(*layers[:-1]).to(device)
    optimizer = torch.optim.SGD(network.parameters(), 1e-4, momentum=0.2, fused=True)
    x, labels = torch.randn(batch, sizes[0], device=device), torch.randint(sizes[-1], (batch,), device=device)

    def loss() -> torch.Tensor:
        return nn.functional.cross_entropy(network(x), labels, reduction="sum")

    return frames_per_second(_step(loss, optimizer, method, device, compiled=gpu), batch, device)


def same_module(network: Network, batch: Sequence[torch.Tensor], method: Method, compiled: bool) -> float:
    """Any network of ours under autocast and fused AdamW, on one ready-made batch of inputs and labels."""
    (inputs, labels), device = batch, network.mean.device
    optimizer = torch.optim.AdamW(network.train().parameters(), 1e-5, fused=True, capturable=device.type == "cuda")
    step = _step(lambda: network.loss(inputs, labels)[0], optimizer, method, device, compiled)
    return frames_per_second(step, labels.numel(), device)


def _step(
    loss: Callable[[], torch.Tensor], optimizer: torch.optim.Optimizer, method: Method, device: torch.device,
    compiled: bool,
) -> Callable[[], None]:  # fmt: skip
    @torch.compile(disable=not compiled)
    def forward() -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=method.dtype == torch.bfloat16, cache_enabled=False):
            return loss()

    def step() -> None:
        optimizer.zero_grad()
        forward().backward()
        optimizer.step()

    return step


def _products(shapes: Sequence[tuple[int, int, int]], method: Method, device: torch.device) -> float:
    """Each with the weights on the left, which is the faster way round."""
    dtype, batch = method.dtype, method.batch
    triples = [[torch.randn(s, device=device, dtype=dtype) for s in ((m, k), (k, n), (m, n))] for m, k, n in shapes]
    return frames_per_second(lambda: [torch.mm(a, b, out=c) for a, b, c in triples], batch, device)


def finetuning_limit(sizes: Sequence[int], method: Method, device: torch.device) -> float:
    batch = method.batch
    shapes = [shape for a, b in pairwise(sizes) for shape in ((a, b, batch), (b, a, batch), (b, batch, a))]
    return _products(shapes[1:], method, device)  # no gradient goes back to the input


def rbm_limit(inputs: int, units: int, method: Method, device: torch.device) -> float:
    """With the layer below, which gives it its data."""
    batch = method.batch
    return _products([(units, inputs, batch), *[(units, units, batch)] * 3, (units, 2 * batch, units)], method, device)
