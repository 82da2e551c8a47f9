"""Choosing between the fused step and the plain one."""

import copy
from functools import cache

import torch

from ..config import Dropout, Finetune, Shape
from ..errors import warn
from .network import Network
from .plain import FinetuneStep, Rbm, RbmStep, TrainStep


def rbm_step(rbm: Rbm, batch: int) -> TrainStep:
    if not can_fuse(rbm.weight.device):
        return RbmStep(rbm)
    from .fused import FusedRbmStep

    return FusedRbmStep(rbm, batch)


def finetune_step(network: Network, settings: Finetune) -> TrainStep:
    adam = settings.optimizer == "adamw"
    if not can_fuse(network.mean.device):
        return FinetuneStep(network, adam, settings.weight_decay)
    from .fused import FusedFinetuneStep

    return FusedFinetuneStep(network, adam, settings.weight_decay, settings.batch_size)


@cache
def can_fuse(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        warn("this GPU has no bf16, so it trains with the plain PyTorch step, which is slower")
        return False
    return passes_trial(device, torch.bfloat16)


def passes_trial(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether the kernels build here and, run directly and then as a graph, move weights as the plain step does."""
    generator = torch.Generator().manual_seed(0)
    start = Network(Shape(2, 128, context=0), Dropout(0.0), 100, 10).requires_grad_(False)
    start.randomise(generator)
    inputs = torch.randn(2, 64, 100, generator=generator).to(device)
    labels = torch.randint(10, (2, 64), generator=generator).to(device)
    schedule = torch.tensor([[0.002, 0.2, 1]] * 2, device=device)
    plain, fused = copy.deepcopy(start.to(device)), copy.deepcopy(start)
    try:
        from .fused import FusedFinetuneStep

        steps: list[TrainStep] = [FinetuneStep(plain, False, 0), FusedFinetuneStep(fused, False, 0, 64, dtype)]
        for step in steps * 2:
            step(inputs, labels, schedule)
        for old, right, ours in zip(start.parameters(), plain.parameters(), fused.parameters(), strict=True):
            if not (ours - right).norm() < 0.1 * (right - old).norm():
                raise ArithmeticError("its results differ from PyTorch's")
    except Exception as error:  # a missing compiler, header or library: Triton raises many kinds
        warn(
            f"Triton cannot run the fused step here ({str(error)[:200]}); using the plain PyTorch step, which is slower"
        )
        return False
    return True
