"""The weights that fine-tuning starts from: random ones, a DBN's, or those of a trained network."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from ..core.code import Code
from ..core.config import Config
from ..core.errors import Error
from .frames import Frames
from .mlp import Mlp
from .network import Network
from .pretrain import start_from_dbn
from .store import load_network, load_tensors

Bridge = tuple[np.ndarray, np.ndarray]  # the same frames in the new features, and in an earlier network's


def new_network(config: Config, frames: Frames, pdfs: int, code: Mapping[str, Code]) -> Network:
    torch.manual_seed(config.seed)
    network = Network(config, frames.dim, pdfs, code).eval()
    network.set_priors(frames.label_counts(pdfs))
    network.encoder.initialise(network.log_priors)
    network.mean, network.std = frames.mean, frames.std
    return network


def take_dbn(network: Network, folder: Path) -> None:
    dbn = load_tensors(folder)
    if not isinstance(network.encoder, Mlp):
        raise Error(f"only an MLP can start from a DBN; leave --dbn out for {type(network.encoder).__name__}")
    _check_dim(network, len(dbn["mean"]), folder)
    network.mean, network.std = dbn["mean"], dbn["std"]
    start_from_dbn(network.encoder, dbn)


def take_network(
    network: Network, folder: Path, config: Config, code: Mapping[str, Code], same_tree: bool, bridge: Bridge | None
) -> None:
    """With another tree, the output layer stays new. With a `bridge`, the input layer is made to suit new features."""
    earlier = load_network(folder, code.values())
    ours, theirs = network.encoder.state_dict(), earlier.encoder.state_dict()

    def growing(dim: int = 0, pdfs: int = 0) -> list[str]:
        """In any kind of network, the input and output layers are what would grow with one more feature or pdf."""
        with torch.random.fork_rng([]):
            larger = Network(config, len(earlier.mean) + dim, len(earlier.log_priors) + pdfs, code).encoder.state_dict()
        return [name for name, tensor in earlier.encoder.state_dict().items() if larger[name].shape != tensor.shape]

    if bridge:
        new, old = (
            (torch.tensor(x) - each.mean) / each.std for x, each in zip(bridge, (network, earlier), strict=True)
        )
        old_from_new = torch.linalg.lstsq(new.double(), (old - old.mean(0)).double(), driver="gelsd").solution.float()
        for name in growing(dim=1):
            by_frame = theirs[name].unflatten(1, (-1, old.shape[1]))  # a linear layer over a window of frames
            theirs[name] = (by_frame @ old_from_new.T).flatten(1)
    else:
        _check_dim(network, len(earlier.mean), folder)
        network.mean, network.std = earlier.mean, earlier.std
    renewed = [] if same_tree else growing(pdfs=1)
    network.encoder.load_state_dict(ours | {name: tensor for name, tensor in theirs.items() if name not in renewed})


def _check_dim(network: Network, dim: int, folder: Path) -> None:
    if dim != len(network.mean):
        raise Error(f"{folder} was trained on {dim} features, but the training data gives {len(network.mean)}")
