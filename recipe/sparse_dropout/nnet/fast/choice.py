"""Choosing the fastest step that gives autograd's results."""

from dataclasses import replace
from typing import Any

import torch

from ...core.errors import warn
from ..dropout import SparseDropout
from ..mlp import Mlp
from ..network import Network
from ..rbm import Rbm
from ..updater import AutogradUpdater, Method, Updater
from .check import FastUpdater, compare
from .cpu import CpuMlpUpdater, CpuRbmUpdater


def is_supported(module: Network | Rbm) -> bool:
    """By exact type: a subclass may compute anything."""
    if isinstance(module, Rbm):
        return type(module) is Rbm
    return type(module.encoder) is Mlp and all(type(rule) is SparseDropout for rule in module.encoder.rules)


def cpu_updater(module: Any, method: Method) -> FastUpdater:
    return CpuRbmUpdater(module, method) if isinstance(module, Rbm) else CpuMlpUpdater(module.encoder, method)


def gpu_updater(module: Any, method: Method) -> FastUpdater:
    from .gpu import GpuMlpUpdater, GpuRbmUpdater  # needs Triton

    return GpuRbmUpdater(module, method) if isinstance(module, Rbm) else GpuMlpUpdater(module.encoder, method)


def check_fast_step(module: Network | Rbm, method: Method, kernels: bool) -> float:
    """Its difference from autograd, or an exception."""
    if kernels:
        return compare(module, method, gpu_updater, kernels=True)
    if method.dtype != torch.float32:  # fp32 shows changes to the method that would hide in bf16's rounding
        compare(module, replace(method, dtype=torch.float32), cpu_updater, kernels=False)
    return compare(module, method, cpu_updater, kernels=False)


def choose_updater(module: Network | Rbm, method: Method, kernels: bool | None = None) -> Updater:
    """`kernels` asks for Triton's, which is the default on a GPU."""
    on_gpu = next(module.parameters()).is_cuda
    kernels = on_gpu if kernels is None else kernels
    if is_supported(module) and not (on_gpu and method.dtype == torch.float32):
        try:
            check_fast_step(module, method, kernels)
        except Exception as error:  # also a missing compiler, header or library, for which Triton raises many kinds
            warn(f"the fast step cannot stand in for autograd here ({str(error)[:200]}), so training is slower")
        else:
            return (gpu_updater if kernels else cpu_updater)(module, method)
    return AutogradUpdater(module, method)
