"""Running a trained network over a stream of utterances."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

import numpy as np
import torch

from ..core.errors import Error
from .devices import products_in
from .lstm import Lstm
from .network import Network
from .tdnn import Tdnn

GROUP_FRAMES = {"cpu": 2048, "cuda": 8192}  # short utterances are run together, to keep the device busy
MOST_GROUPS_AT_ONCE = 8  # bounds memory

Utterance = tuple[str, np.ndarray]
Group = list[Utterance]


def _groups(utterances: Iterable[Utterance], size: int) -> Iterator[Group]:
    group, frames = [], 0
    for utterance in utterances:
        group.append(utterance)
        frames += len(utterance[1])
        if frames >= size:
            yield group
            group, frames = [], 0
    if group:
        yield group


def _side_by_side(work: Callable[[Group], Group], groups: Iterator[Group]) -> Iterator[Group]:
    """In order, with a thread to each group. Threads that share one utterance's small products mostly wait."""
    threads, running = torch.get_num_threads(), deque[Future[Group]]()
    first = list(islice(groups, min(threads, MOST_GROUPS_AT_ONCE)))
    workers = max(1, len(first))  # fewer groups than threads share them all
    try:
        with ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads // workers,)) as pool:
            for group in chain(first, groups):
                running.append(pool.submit(work, group))
                if len(running) > workers:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
    finally:
        torch.set_num_threads(threads)  # the workers' count has become the default for new threads


def outputs(
    network: Network, utterances: Iterable[Utterance], posteriors: bool = False, dtype: torch.dtype = torch.float32
) -> Iterator[Utterance]:
    """Each utterance's log-likelihoods, or its posteriors."""

    def run(group: Group) -> Group:
        keys, matrices = zip(*group, strict=True)
        lengths = [len(matrix) for matrix in matrices]
        with torch.no_grad(), products_in(dtype, network.mean.device):
            scores = network(np.concatenate(matrices), lengths)
        scores = scores.exp_() if posteriors else scores.sub_(network.log_priors)
        return [(key, matrix.numpy()) for key, matrix in zip(keys, scores.cpu().split(lengths), strict=True)]

    # A network of the user's may not be safe in threads, and an MLP's products are large as it is.
    mapping = _side_by_side if network.mean.is_cpu and type(network.encoder) in (Tdnn, Lstm) else map
    for group in mapping(run, _groups(utterances, GROUP_FRAMES.get(network.mean.device.type, 2048))):
        for key, matrix in group:
            if not np.isfinite(matrix).all():
                raise Error(f"the network's outputs for utterance {key} are NaN or infinite; train the model again")
            yield key, matrix
