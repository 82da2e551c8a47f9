"""Running a trained network over a stream of utterances."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch

from ..core.errors import Error
from .devices import products_in
from .network import Network

GROUP_FRAMES = 8192  # short utterances are run together, to keep a GPU busy

Utterance = tuple[str, np.ndarray]


def _groups(utterances: Iterable[Utterance]) -> Iterator[list[Utterance]]:
    group, frames = [], 0
    for utterance in utterances:
        group.append(utterance)
        frames += len(utterance[1])
        if frames >= GROUP_FRAMES:
            yield group
            group, frames = [], 0
    if group:
        yield group


def outputs(
    network: Network, utterances: Iterable[Utterance], posteriors: bool = False, dtype: torch.dtype = torch.float32
) -> Iterator[Utterance]:
    """Each utterance's log-likelihoods, or its posteriors."""
    for group in _groups(utterances):
        keys, matrices = zip(*group, strict=True)
        lengths = [len(matrix) for matrix in matrices]
        with torch.no_grad(), products_in(dtype, network.mean.device):
            scores = network(np.concatenate(matrices), lengths)
        scores = scores.exp_() if posteriors else scores.sub_(network.log_priors)
        for key, matrix in zip(keys, scores.cpu().split(lengths), strict=True):
            if not np.isfinite(matrix.numpy()).all():
                raise Error(f"the network's outputs for utterance {key} are NaN or infinite; train the model again")
            yield key, matrix.numpy()
