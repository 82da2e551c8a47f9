"""Comparing a fast step with the autograd step: on the same module, batch and optimiser, with the same tosses."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from ..coin import Coin
from ..network import Network
from ..rbm import Rbm
from ..updater import AutogradUpdater, Method, Updater

# The largest relative differences that rounding explains: of the loss, and of any tensor's change.
LIMITS = {torch.float32: (1e-4, 0.01), torch.bfloat16: (2e-3, 0.08)}
MOST_TOSSES_ASTRAY = 0.003  # rounding moves p a little, and so turns a few tosses
RATE, MOMENTUM = 1e-3, 0.5


@dataclass(frozen=True)
class Toss:
    """One layer's random numbers (batch, units), and whether each one missed its probability."""

    noise: Tensor
    missed: Tensor


class FastUpdater(Updater, Protocol):
    def traced(self, inputs: Tensor, labels: Tensor | None, schedule: Tensor) -> tuple[Tensor, list[Toss]]:
        """Take one step, and return its loss and its tosses."""

    def copies(self) -> list[tuple[Tensor, Tensor]]:
        """Each weight with the copy that the products read."""


class Mismatch(Exception):
    pass


class RepeatingCoin(Coin):
    """Gives autograd the fast step's outcomes, once it has seen that they follow from autograd's own probabilities."""

    def __init__(self, tosses: Sequence[Toss]) -> None:
        self.left = list(tosses)

    def misses(self, p: Tensor | float, like: Tensor) -> Tensor:
        if not self.left or self.left[0].noise.shape != like.shape:
            raise Mismatch("it makes other random choices")
        toss = self.left.pop(0)
        astray = ((toss.noise >= p) != toss.missed) & (like != 0)
        if astray.sum() > 2 + MOST_TOSSES_ASTRAY * astray.numel():
            raise Mismatch("it drops units with another probability")
        return toss.missed.to(like.dtype)


class KernelRounding(TorchFunctionMode):
    """Round as the GPU's kernels do: the factors of every product, forward and backward, and nothing else."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def _rounded(self, x: Tensor) -> Tensor:
        return x + (x.to(self.dtype).float() - x).detach()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not linear:
            return func(*args, **(kwargs or {}))
        x, weight, bias = args
        z = linear(self._rounded(x), self._rounded(weight), bias)
        if z.requires_grad:
            z.register_hook(self._rounded)
        return z


def _random_batch(module: Network | Rbm, method: Method, device: torch.device) -> tuple[Tensor, Tensor | None]:
    if isinstance(module, Rbm):
        draw = torch.randn if module.gaussian else torch.rand
        return draw(1, method.batch, len(module.visible_bias), device=device).to(method.dtype).float(), None
    inputs = torch.randn(1, method.batch, len(module.mean) * len(module.offsets), device=device)
    return inputs, torch.randint(len(module.log_priors), (1, method.batch), device=device)


def compare(module: Any, method: Method, make: Callable[[Any, Method], FastUpdater], kernels: bool) -> float:
    """The worst relative difference from autograd, or Mismatch if rounding cannot explain it. `module` is untouched."""
    device, theirs = next(module.parameters()).device, copy.deepcopy(module).requires_grad_()
    fast = make(copy.deepcopy(module), method)
    # On a CPU, autocast already rounds where the hand-written step does.
    reference = AutogradUpdater(theirs, replace(method, dtype=torch.float32) if kernels else method)
    rounding = KernelRounding(method.dtype) if kernels else nullcontext()
    loss_limit, limit = LIMITS[method.dtype]
    schedules = torch.tensor([[[RATE, MOMENTUM, number]] for number in (1, 2, 3)], device=device)
    if isinstance(module, Rbm):
        schedules[:, :, 0] /= method.batch / 32

    torch.manual_seed(0)
    reference(*_random_batch(module, method, device), schedules[0])  # so that there is momentum to carry on
    worst = 0.0
    for schedule in schedules[1:]:  # twice, because a GPU runs a step directly at first and as a graph thereafter
        for mine, right in zip(fast.state(), reference.state(), strict=True):
            right.copy_(mine.copy_(right))
        before, batch = [tensor.clone() for tensor in reference.state()], _random_batch(module, method, device)
        loss, tosses = fast.traced(*batch, schedule)
        coin = RepeatingCoin(tosses)
        for part in theirs.modules():
            if hasattr(part, "coin"):
                part.coin = coin
        with rounding:
            right_loss = reference(*batch, schedule)
        if coin.left:
            raise Mismatch("it makes other random choices")
        if not abs(loss - right_loss) <= loss_limit * right_loss:
            raise Mismatch(f"its loss is {loss:.6g}, not {right_loss:.6g}")
        for old, mine, right in zip(before, fast.state(), reference.state(), strict=True):
            # The second term is for a change too small for fp32 to show.
            difference = float((mine - right).norm() / ((right - old).norm() + 1e-5 * right.norm() + 1e-30))
            if not difference <= limit:
                raise Mismatch(f"its update differs by {difference:.1%}")
            worst = max(worst, difference)
        if not all(torch.allclose(copied.float(), value, rtol=2**-7) for value, copied in fast.copies()):
            raise Mismatch("its copies of the weights are out of date")
    return worst
