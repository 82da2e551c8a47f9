"""Model directories: weights in model.safetensors, everything else in model.json. Loading runs nothing from them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from ..core.code import Code, Name, blaming, read_code
from ..core.errors import Error
from .info import INFO, WEIGHTS, ModelInfo
from .network import Network


def save_tensors(folder: Path, tensors: dict[str, Tensor]) -> None:
    # Copies, because safetensors refuses tensors that share memory, as tied weights do.
    separate = {name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(separate))


def load_tensors(folder: Path) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load((folder / WEIGHTS).read_bytes())
    except safetensors.SafetensorError as error:
        raise Error(f"{folder / WEIGHTS} is damaged ({error}); copy or train it again") from None


def load_model(folder: Name, device: str | torch.device = "cpu", code: Name | Sequence[Name] | None = None) -> Network:
    """A trained network, ready to evaluate in fp32. `code` names the file of any rule or network of your own."""
    return load_network(Path(folder), read_code(code)).to(device)


def load_network(folder: Path, named: Iterable[Code]) -> Network:
    info = ModelInfo.read(folder)
    code = info.own_code(folder, named)
    # Format version 1 had no "encoder." before its layers.
    tensors = {f"encoder.{name}" if name.startswith("layers.") else name: t for name, t in load_tensors(folder).items()}
    misfit = Error(f"{folder}: {WEIGHTS} does not fit {INFO}; copy or train the model again")
    shape, stored = info.config.network, sum(tensor.numel() for tensor in tensors.values())
    if shape.kind == "mlp" and shape.weights(info.dim, info.pdfs) > stored:  # before allocating that much
        raise misfit
    with torch.random.fork_rng([]), blaming(code.values()):  # loading must not move the caller's random numbers
        network = Network(info.config, info.dim, info.pdfs, code)
    try:
        network.load_state_dict(tensors)
    except RuntimeError:
        raise misfit from None
    return network.requires_grad_(False).eval()
