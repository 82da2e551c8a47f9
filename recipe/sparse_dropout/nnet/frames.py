"""Frames of features. They are kept unspliced; a batch is gathered from them by index."""

import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core.config import Shape

INDEX_BYTES = 40  # per frame: its utterance's bounds, its label, its place in the shuffle


def window_offsets(shape: Shape) -> Tensor:
    return torch.arange(-shape.context, shape.context + 1) * shape.stride


@dataclass(frozen=True)
class FrameBuffer:
    """Normalised utterances end to end, on a device."""

    features: Tensor
    lengths: Sequence[int]
    first: Tensor  # for each frame, the first and last frames of its utterance
    last: Tensor
    labels: Tensor | None = None

    @classmethod
    def of(cls, features: Tensor, lengths: Sequence[int], labels: Tensor | None = None) -> "FrameBuffer":
        sizes = torch.tensor(lengths, device=features.device)
        ends = sizes.cumsum(0)
        first, last = (edge.repeat_interleave(sizes, output_size=len(features)) for edge in (ends - sizes, ends - 1))
        return cls(features, lengths, first, last, labels)

    def __len__(self) -> int:
        return len(self.features)

    def gather(self, index: Tensor) -> Tensor:
        return self.features.index_select(0, index.flatten()).view(*index.shape, self.features.shape[1])

    def windows(self, frames: Tensor, offsets: Tensor) -> Tensor:
        """(frames, window, dim). An utterance's edge frames repeat, as in Kaldi's splice-feats."""
        return self.gather((frames[:, None] + offsets).clamp(self.first[frames, None], self.last[frames, None]))


class Frames:
    """A data set in a scratch file. Within the memory budget it stays on the device; beyond it, it streams."""

    def __init__(
        self, utterances: Iterable[tuple[str, np.ndarray]], scratch: Path, device: torch.device, memory_gib: float
    ) -> None:
        self.device = device
        self.labels: dict[str, np.ndarray] = {}
        self.spans: dict[str, tuple[int, int]] = {}  # first frame and length
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 (nameless, so it goes when we do)
        self._resident: FrameBuffer | None = None
        self.count, sums, squares = 0, np.zeros(1), np.zeros(1)
        for key, matrix in utterances:
            self._file.write(np.ascontiguousarray(matrix, dtype=np.float32).data)
            self.spans[key] = self.count, len(matrix)
            self.count += len(matrix)
            wide = matrix.astype(np.float64)
            sums, squares = sums + wide.sum(0), squares + np.einsum("ij,ij->j", wide, wide)
        self._file.flush()
        self.dim = len(sums)
        mean = sums / self.count
        variance = squares / self.count - mean**2
        self.mean = torch.tensor(mean, dtype=torch.float32)
        self.std = torch.tensor(np.sqrt(np.where(variance > 1e-10, variance, 1)), dtype=torch.float32)
        budget = int(memory_gib * 2**30 / (4 * self.dim + INDEX_BYTES))
        # While streaming, one buffer is in use, one is being read and one is being let go.
        self.buffer_count = 1 if self.count <= budget else min(math.ceil(3 * self.count / budget), len(self.spans))

    def normalise_like(self, mean: Tensor, std: Tensor) -> None:
        self.mean, self.std, self._resident = mean.cpu(), std.cpu(), None

    def relabel(self, labels: dict[str, np.ndarray]) -> None:
        self.labels.update((key, labels[key]) for key in self.spans if key in labels)
        self._resident = None

    def label_counts(self, pdfs: int) -> Tensor:
        return torch.as_tensor(sum(np.bincount(labels, minlength=pdfs) for labels in self.labels.values()))

    def plan(self, shuffle: np.random.Generator | None = None) -> list[list[str]]:
        """The utterances of each buffer."""
        keys = list(self.spans)
        if shuffle and self.buffer_count > 1:
            shuffle.shuffle(keys)
        return [keys[start :: self.buffer_count] for start in range(self.buffer_count)]

    def lengths(self, keys: list[str]) -> list[int]:
        return [self.spans[key][1] for key in keys]

    def buffers(self, plan: list[list[str]]) -> Iterator[FrameBuffer]:
        if len(plan) == 1:
            self._resident = self._resident or self.load(plan[0])
            yield self._resident
            return
        with ThreadPoolExecutor(1) as reader:
            ahead = reader.submit(self._read, plan[0])
            for number, keys in enumerate(plan, 1):
                buffer = self._place(keys, ahead.result())
                if number < len(plan):
                    ahead = reader.submit(self._read, plan[number])
                yield buffer

    def load(self, keys: list[str]) -> FrameBuffer:
        return self._place(keys, self._read(keys))

    def _read(self, keys: list[str]) -> np.ndarray:
        features, row = np.empty((sum(self.lengths(keys)), self.dim), dtype=np.float32), 0
        for start, length in map(self.spans.__getitem__, keys):
            os.preadv(self._file.fileno(), [features[row : row + length].data], start * self.dim * 4)
            row += length
        return features

    def _place(self, keys: list[str], features: np.ndarray) -> FrameBuffer:
        placed = torch.from_numpy(features).to(self.device)
        placed.sub_(self.mean.to(self.device)).div_(self.std.to(self.device))
        labels = None
        if self.labels:
            labels = torch.from_numpy(np.concatenate([self.labels[key] for key in keys])).to(self.device).long()
        return FrameBuffer.of(placed, self.lengths(keys), labels)
