"""Model directories: weights in model.safetensors, everything else in model.json. Loading runs nothing from them."""

from os import PathLike
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from ..description import WEIGHTS, Description
from ..errors import Error
from .network import Network


def save_tensors(folder: Path, tensors: dict[str, Tensor]) -> None:
    (folder / WEIGHTS).write_bytes(safetensors.torch.save({k: v.cpu().contiguous() for k, v in tensors.items()}))


def load_tensors(folder: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load((folder / WEIGHTS).read_bytes())
    except safetensors.SafetensorError as error:
        raise Error(f"{folder / WEIGHTS} is damaged ({error}); copy or train it again") from None


def load_model(folder: str | PathLike[str], device: str | torch.device = "cpu") -> Network:
    """A trained network, ready to evaluate."""
    folder = Path(folder)
    description = Description.read(folder, "network")
    tensors = load_tensors(folder)
    misfit = Error(f"{folder}: {WEIGHTS} does not fit model.json; copy or train the model again")
    shape, dim, pdfs = description.config.network, description.dim, description.pdfs
    if shape.weights(dim, pdfs) > sum(tensor.numel() for tensor in tensors.values()):  # before allocating that much
        raise misfit
    try:
        with torch.random.fork_rng([]):  # loading must not move the caller's random numbers
            network = Network(shape, description.config.dropout, dim, pdfs)
        network.load_state_dict(tensors)
    except RuntimeError:
        raise misfit from None
    return network.requires_grad_(False).eval().to(device)
