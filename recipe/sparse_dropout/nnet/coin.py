"""The random choices of training: which units to drop, and which of an RBM's to turn on."""

import torch
from torch import Tensor


def uniform(like: Tensor) -> Tensor:
    """Noise between 0 and 1, of the shape of `like`."""
    if like.device.type != "cpu" or torch.compiler.is_compiling():
        return torch.rand_like(like, dtype=torch.float32)
    # A CPU is slow at random numbers, so each 64-bit word gives four values, of 65,536 levels each.
    words = torch.empty((like.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    levels = words.view(torch.int16)[: like.numel()].view(like.shape)
    return levels.float().add_(32768.5).mul_(1 / 65536)


class Coin:
    """An object, so that a check can swap in one that records or repeats its tosses."""

    def misses(self, p: Tensor | float, like: Tensor) -> Tensor:
        """0 with probability p and otherwise 1, for each element of `like`. No gradient flows through it."""
        with torch.no_grad():
            return uniform(like).ge_(p).to(like.dtype)
