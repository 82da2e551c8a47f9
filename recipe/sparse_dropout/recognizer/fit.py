"""Telling a transcript of some other recording, which the aligner will fit to any audio that is long enough."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..kaldi.archives import Utterances

MOST_SHORTFALL = 3.0  # docs/results.md has how right and wrong transcripts fall on either side
EVERY = 3  # frames; their neighbours say much the same


class Fit:
    """Compares the aligned phones with those that the network finds likeliest when it is free to choose."""

    def __init__(self, phone_pdfs: Mapping[str, Sequence[int]], pause: str, noises: set[str]) -> None:
        self.phone_pdfs, self.pause, self.noises = phone_pdfs, pause, noises
        self.scores: dict[str, np.ndarray] = {}  # each phone's best log-likelihood: (frames, phones)

    def noting(self, log_likelihoods: Utterances) -> Utterances:
        pdfs = np.concatenate(list(self.phone_pdfs.values()))
        starts = np.cumsum([0, *map(len, self.phone_pdfs.values())])[:-1]
        for key, matrix in log_likelihoods:
            self.scores[key] = np.maximum.reduceat(matrix[::EVERY].take(pdfs, 1), starts, 1).astype(np.float16)
            yield key, matrix

    def shortfall(self, key: str, phones: Sequence[tuple[str, int, int]]) -> float:
        """In log-likelihood a frame. Pauses that both agree on, and unknown words, are no evidence either way."""
        scores, names = self.scores[key], np.array(list(self.phone_pdfs))
        column = {name: number for number, name in enumerate(self.phone_pdfs)}
        aligned = np.concatenate([[column[phone]] * (after - first) for phone, first, after in phones])[::EVERY]
        agreed_pause = (names[aligned] == self.pause) & (names[scores.argmax(axis=1)] == self.pause)
        counted = ~agreed_pause & ~np.isin(names[aligned], list(self.noises))
        gaps = scores.max(axis=1) - scores[np.arange(len(aligned)), aligned]
        return float(gaps[counted].mean()) if counted.any() else 0.0
