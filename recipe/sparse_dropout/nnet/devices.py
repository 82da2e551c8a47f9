"""Where to compute: the device, and under torchrun the other processes."""

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import Error

T = TypeVar("T")


def _tune_cpu() -> None:
    torch.set_flush_denormal(True)  # saturated sigmoids make denormals, which slow a CPU many times over
    # By default glibc hands each freed activation back to the system, and faults it in again in the next step.
    libc, m_trim_threshold, m_mmap_threshold = ctypes.CDLL(None), -1, -3
    libc.mallopt(m_trim_threshold, 2**28)
    libc.mallopt(m_mmap_threshold, 2**25)


def choose_device(name: str) -> torch.device:
    _tune_cpu()
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or os.environ.get("LOCAL_RANK", "0"))
    if index >= torch.cuda.device_count():
        raise Error(f"--device {name}: PyTorch sees {torch.cuda.device_count()} GPUs here; try --device cpu")
    torch.cuda.set_device(index)
    torch.set_float32_matmul_precision("high")
    return torch.device("cuda", index)


def describe(device: torch.device) -> str:
    return (
        torch.cuda.get_device_name(device) if device.type == "cuda" else f"the CPU (threads: {torch.get_num_threads()})"
    )


def memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


@contextmanager
def enough_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise Error("the GPU is out of memory; free it, or lower data.memory_gib or network.hidden_units") from None


@contextmanager
def team(device: torch.device) -> Iterator[None]:
    """Join torchrun's processes."""
    # The others wait while the first realigns or writes, which takes long on a large corpus.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=12))
    try:
        yield
    finally:
        dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def team_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def from_first(compute: Callable[[], T]) -> T:
    """Run in the first process only, and give all of them the result."""
    box: list[Any] = [compute() if rank() == 0 else None]
    if team_size() > 1:
        dist.broadcast_object_list(box)
    return box[0]


def average(tensors: Sequence[Tensor]) -> None:
    """In place. torch's PeriodicModelAverager rebinds parameters, which would detach them from a CUDA graph."""
    if team_size() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, part in zip(tensors, (flat / team_size()).split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))
