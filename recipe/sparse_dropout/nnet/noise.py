"""Random changes to the training inputs, which make a small corpus go further."""

import math

import torch
from torch import Tensor

from ..core.config import Noise
from .coin import Coin

EXAMPLES_PER_VOICE = 16  # of single frames; sharing a matrix makes the mix cheap
MASK_FRAMES = 6


def stretched(offsets: Tensor, count: int, noise: Noise) -> Tensor:
    """The offsets of `count` examples, each as a faster or slower speaker would have them."""
    if not noise.stretch:
        return offsets
    speed = torch.empty(count, 1, device=offsets.device).uniform_(1 - noise.stretch, 1 + noise.stretch)
    return (offsets * speed).round().long()


def disturbed(examples: Tensor, noise: Noise, cepstra: int, per_voice: int = 1) -> Tensor:
    """`examples` is (examples, time, dim). Every `cepstra` features form a block: statics, deltas and so on."""
    if noise.mix:  # another voice
        voices, device = len(examples) // math.gcd(len(examples), per_voice), examples.device
        mixes = torch.randn(voices, cepstra, cepstra, device=device) * (noise.mix / math.sqrt(cepstra))
        mixed = examples.view(voices, -1, cepstra) @ (mixes + torch.eye(cepstra, device=device))
        examples = mixed.view(examples.shape)
    if noise.time_masks:  # short runs of frames are blanked, so that the network learns to use their neighbours
        count, frames = examples.shape[:2]
        kept = Coin().misses(noise.time_masks, like=examples.new_empty(count, frames // MASK_FRAMES + 1, 1))
        examples = examples * kept.repeat_interleave(MASK_FRAMES, dim=1)[:, :frames]
    if noise.input_dropout:
        examples = Coin().misses(noise.input_dropout, like=examples).mul_(examples).div_(1 - noise.input_dropout)
    return examples
