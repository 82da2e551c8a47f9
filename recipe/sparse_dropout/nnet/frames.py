"""Training frames. They are kept unspliced; a batch's context windows are gathered by index."""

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

from ..config import Noise, Shape

INDEX_BYTES = 40  # per frame: its utterance's bounds, its label, its place in the shuffle


def window_offsets(shape: Shape) -> Tensor:
    return torch.arange(-shape.context, shape.context + 1) * shape.stride


@dataclass(frozen=True)
class Chunk:
    """Normalised utterances end to end, on a device."""

    features: Tensor
    first: Tensor  # for each frame, the first and last frames of its utterance
    last: Tensor
    labels: Tensor | None = None

    @classmethod
    def of(cls, features: Tensor, lengths: Sequence[int], labels: Tensor | None = None) -> "Chunk":
        sizes = torch.tensor(lengths, device=features.device)
        ends = sizes.cumsum(0)
        first, last = (edge.repeat_interleave(sizes, output_size=len(features)) for edge in (ends - sizes, ends - 1))
        return cls(features, first, last, labels)

    def __len__(self) -> int:
        return len(self.features)

    def windows(self, frames: Tensor, offsets: Tensor) -> Tensor:
        """(frames, window, dim). An utterance's edge frames repeat, as in Kaldi's splice-feats."""
        index = (frames[:, None] + offsets).clamp(self.first[frames, None], self.last[frames, None])
        return self.features.index_select(0, index.flatten()).view(*index.shape, self.features.shape[1])

    def noisy_windows(self, frames: Tensor, offsets: Tensor, noise: Noise, cepstra: int) -> Tensor:
        """Windows for training, flattened. Every `cepstra` features form a block: statics, deltas and so on."""
        count, device = len(frames), frames.device
        if noise.stretch:  # a faster or slower speaker
            speed = torch.empty(count, 1, device=device).uniform_(1 - noise.stretch, 1 + noise.stretch)
            offsets = (offsets * speed).round().long()
        windows = self.windows(frames, offsets)
        if noise.mix:  # another voice; a few unrelated frames share each matrix
            groups = count // math.gcd(count, 16)
            mixes = torch.randn(groups, cepstra, cepstra, device=device) * (noise.mix / math.sqrt(cepstra))
            windows = windows.view(groups, -1, cepstra) @ (mixes + torch.eye(cepstra, device=device))
        if noise.input_dropout:
            windows *= uniform(windows).ge_(noise.input_dropout).div_(1 - noise.input_dropout)
        return windows.view(count, -1)


def uniform(like: Tensor) -> Tensor:
    """Noise between 0 and 1 in 65,536 levels. Four values from each random word is thrice torch.rand's CPU speed."""
    words = torch.empty((like.numel() + 3) // 4, dtype=torch.int64, device=like.device).random_(-(2**63), None)
    levels = words.view(torch.int16).as_strided(like.shape, like.stride())
    return levels.float().add_(32768.5).mul_(1 / 65536)


class Frames:
    """A data set in a scratch file. Within the memory budget it stays on the device; beyond it, it streams."""

    def __init__(
        self, utterances: Iterable[tuple[str, np.ndarray]], scratch: Path, device: torch.device, memory_gib: float
    ) -> None:
        self.device = device
        self.labels: dict[str, np.ndarray] = {}
        self.spans: dict[str, tuple[int, int]] = {}  # first frame and length
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115 (nameless, so it goes when we do)
        self._resident: Chunk | None = None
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
        # While streaming, one chunk is in use, one is being read and one is being let go.
        self.chunk_count = 1 if self.count <= budget else min(math.ceil(3 * self.count / budget), len(self.spans))

    def normalise_like(self, mean: Tensor, std: Tensor) -> None:
        self.mean, self.std, self._resident = mean.cpu(), std.cpu(), None

    def relabel(self, labels: dict[str, np.ndarray]) -> None:
        self.labels.update((key, labels[key]) for key in self.spans if key in labels)
        self._resident = None

    def label_counts(self, pdfs: int) -> Tensor:
        return torch.as_tensor(sum(np.bincount(labels, minlength=pdfs) for labels in self.labels.values()))

    def plan(self, shuffle: np.random.Generator | None = None) -> list[list[str]]:
        """The utterances of each chunk."""
        keys = list(self.spans)
        if shuffle and self.chunk_count > 1:
            shuffle.shuffle(keys)
        return [keys[start :: self.chunk_count] for start in range(self.chunk_count)]

    def lengths(self, keys: list[str]) -> list[int]:
        return [self.spans[key][1] for key in keys]

    def chunks(self, plan: list[list[str]]) -> Iterator[Chunk]:
        if len(plan) == 1:
            self._resident = self._resident or self._place(plan[0], self._read(plan[0]))
            yield self._resident
            return
        with ThreadPoolExecutor(1) as reader:
            ahead = reader.submit(self._read, plan[0])
            for number, keys in enumerate(plan, 1):
                chunk = self._place(keys, ahead.result())
                if number < len(plan):
                    ahead = reader.submit(self._read, plan[number])
                yield chunk

    def _read(self, keys: list[str]) -> np.ndarray:
        features, row = np.empty((sum(self.lengths(keys)), self.dim), dtype=np.float32), 0
        for start, length in map(self.spans.__getitem__, keys):
            os.preadv(self._file.fileno(), [features[row : row + length].data], start * self.dim * 4)
            row += length
        return features

    def _place(self, keys: list[str], features: np.ndarray) -> Chunk:
        placed = torch.from_numpy(features).to(self.device)
        placed.sub_(self.mean.to(self.device)).div_(self.std.to(self.device))
        labels = None
        if self.labels:
            labels = torch.from_numpy(np.concatenate([self.labels[key] for key in keys])).to(self.device).long()
        return Chunk.of(placed, self.lengths(keys), labels)
