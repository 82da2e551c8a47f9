"""Where to compute, and in what precision."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch

from ..core.errors import Error, warn
from ..core.gpus import Gpu, installed_gpus


def _tune_cpu() -> None:
    torch.set_flush_denormal(True)  # saturated sigmoids make denormals, which slow a CPU many times over
    # By default glibc hands each freed activation back to the system, and faults it in again in the next step.
    libc, m_trim_threshold, m_mmap_threshold = ctypes.CDLL(None), -1, -3
    libc.mallopt(m_trim_threshold, 2**28)
    libc.mallopt(m_mmap_threshold, 2**25)


@cache
def choose_device(name: str) -> torch.device:
    """The device for --device. `auto` is the GPU with the most free memory, or else the CPU."""
    _tune_cpu()
    if name == "cpu":
        return torch.device("cpu")
    if ":" in name and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
        raise Error(f"--device {name} would put every process on one GPU; choose GPUs with CUDA_VISIBLE_DEVICES")
    try:
        device = _working_gpu(name.partition(":")[2] or os.environ.get("LOCAL_RANK"))
    except Error as error:
        if name != "auto":
            raise Error(f"--device {name}: {error}; or try --device cpu") from None
        if installed_gpus():
            warn(f"using the CPU, because {error}")
        return torch.device("cpu")
    torch.cuda.set_device(device)
    return device


def _working_gpu(number: str | None) -> torch.device:
    gpus, count = installed_gpus(), torch.cuda.device_count() if torch.cuda.is_available() else 0
    reinstall = "To mend that, run: uv pip install --reinstall-package torch --torch-backend=auto torch"
    if not count and gpus:
        build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "a CPU build"
        raise Error(
            f"this PyTorch is {build}, and cannot use the {gpus[0].name} (driver {gpus[0].driver}). {reinstall}"
        )
    if int(number or 0) >= count:
        raise Error(f"PyTorch sees {count} GPUs here")
    device = torch.device("cuda", int(number) if number else _freest(count, gpus))
    try:
        torch.ones(1, device=device).add_(1).item()
    except RuntimeError as error:
        cause = str(error).splitlines()[0]
        remedy = "Free it, or choose another" if "memory" in cause or "busy" in cause else reinstall
        raise Error(f"PyTorch cannot run on the {torch.cuda.get_device_name(device)} ({cause}). {remedy}") from None
    return device


def _freest(count: int, gpus: list[Gpu]) -> int:
    # By the driver's figures: asking through PyTorch would take memory on every GPU.
    free = {gpu.uuid: gpu.free_mib for gpu in gpus}
    return max(range(count), key=lambda index: free.get(f"GPU-{torch.cuda.get_device_properties(index).uuid}", 0))


def has_bf16(device: torch.device) -> bool:
    """In hardware. Emulated, it is several times slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool({"amx_bf16", "avx512_bf16"} & set(Path("/proc/cpuinfo").read_text().split()))


def product_type(precision: str, device: torch.device) -> torch.dtype:
    """The type of the matrix products, for the `precision` setting."""
    return torch.bfloat16 if precision == "bf16" or (precision == "auto" and has_bf16(device)) else torch.float32


def products_in(dtype: torch.dtype, device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=dtype == torch.bfloat16)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"the CPU (threads: {torch.get_num_threads()})"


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
