"""Training in several processes, under torchrun."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    # The others wait while rank 0 realigns or writes, which takes long on a large corpus.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=12))
    try:
        yield
    finally:
        dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def on_rank0(compute: Callable[[], T]) -> T:
    """Run in the first process only, and give all of them the result."""
    box: list[Any] = [compute() if rank() == 0 else None]
    if world_size() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def average(tensors: Sequence[Tensor]) -> None:
    """In place. torch's PeriodicModelAverager rebinds parameters, which would detach them from a CUDA graph."""
    if world_size() > 1:
        tensors = [tensor for tensor in tensors if tensor.is_floating_point()]
        flat = torch.cat([tensor.flatten().float() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, part in zip(tensors, (flat / world_size()).split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))
