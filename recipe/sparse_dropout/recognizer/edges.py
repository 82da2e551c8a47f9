"""Moving phone boundaries to where the sound changes.

An HMM puts a boundary wherever its states score best, and was never shown where people put one. They mark the moment
at which the spectrum changes fastest. The constants were chosen on the TIMIT sample's dev speakers.
"""

from collections.abc import Sequence

import numpy as np

from ..kaldi.frontend import FrontEnd

REACH_SECONDS = 0.03  # the standard deviation of a move
SHARPNESS = 4  # the power of the change, by which each place pulls


def spectral_change(features: np.ndarray, front_end: FrontEnd) -> np.ndarray:
    """At the start of each frame: the distance between the two frames before it and the two from it on."""
    if lifter := front_end.values.get("cepstral-lifter"):  # undone, to give distances between log spectra
        features = features / (1 + lifter / 2 * np.sin(np.pi * np.arange(features.shape[1]) / lifter))
    x = np.pad(features.astype(np.float64), ((2, 1), (0, 0)), "edge")
    return np.linalg.norm(x[3:] + x[2:-1] - x[1:-2] - x[:-3], axis=1)


def sharpened(edges: Sequence[int], features: np.ndarray, front_end: FrontEnd) -> dict[int, float]:
    """Each edge's new place, in frames. The two ends stay, and no other passes the middle of a phone beside it."""
    old, frames = np.array(edges), np.arange(len(features))
    nearest = np.searchsorted((old[1:] + old[:-1]) / 2, frames, side="right")
    distance = (frames - old[nearest]) * front_end.values["frame-shift"] / 1000 / REACH_SECONDS
    pull = np.exp(-(distance**2) / 2) * (spectral_change(features, front_end) + 1e-3) ** SHARPNESS
    total, moment = (np.bincount(nearest, weights, len(old))[1:-1] for weights in (pull, pull * frames))
    return dict(zip(edges, [0, *(moment / total).tolist(), edges[-1]], strict=True))
