"""The weights that fine-tuning starts from: random ones, a DBN's, or those of a trained network."""

from collections.abc import Mapping
from pathlib import Path

import torch

from ..core.code import Code
from ..core.config import Config
from ..core.errors import Error
from .frames import Frames
from .mlp import Mlp
from .network import Network
from .pretrain import start_from_dbn
from .store import load_network, load_tensors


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


def take_network(network: Network, folder: Path, config: Config, code: Mapping[str, Code], same_tree: bool) -> None:
    """With another tree, the output layer stays new."""
    earlier = load_network(folder, code.values())
    _check_dim(network, len(earlier.mean), folder)
    network.mean, network.std = earlier.mean, earlier.std
    ours, theirs = network.encoder.state_dict(), earlier.encoder.state_dict()
    if not same_tree:  # in any kind of network, the output layer is whatever would grow with one more pdf
        with torch.random.fork_rng([]):
            larger = Network(config, len(network.mean), len(network.log_priors) + 1, code).encoder.state_dict()
        theirs = {name: tensor for name, tensor in theirs.items() if larger[name].shape == ours[name].shape}
    network.encoder.load_state_dict(ours | theirs)


def _check_dim(network: Network, dim: int, folder: Path) -> None:
    if dim != len(network.mean):
        raise Error(f"{folder} was trained on {dim} features, but the training data gives {len(network.mean)}")
