"""How sure a difference between two error rates is."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .scoring import Score

MIN_SPEAKERS = 10
RESAMPLES = 10_000


@dataclass(frozen=True)
class Comparison:
    system: str
    baseline: str
    difference: float  # in points; negative is better
    relative: float  # percent of the baseline's error rate
    interval: tuple[float, float] | None

    @property
    def verdict(self) -> str:
        if not self.interval:
            return "too few speakers to tell"
        return "better" if self.interval[1] < 0 else "worse" if self.interval[0] > 0 else "within noise"

    def cells(self) -> list[str]:
        bounds = "{:+.2f} to {:+.2f}".format(*self.interval) if self.interval else "-"
        return [f"{self.difference:+.2f}", f"{self.relative:+.1f}%", bounds, self.verdict]


def speaker_counts(score: Score, utt2spk: Mapping[str, str]) -> np.ndarray:
    """A row of errors and tokens for each speaker."""
    speakers: dict[str, list[str]] = {}
    for utterance, speaker in utt2spk.items():
        speakers.setdefault(speaker, []).append(utterance)
    return np.array([score.counts(keys) for keys in speakers.values()], dtype=float)


def compare(system: str, baseline: str, counts: np.ndarray, baseline_counts: np.ndarray) -> Comparison:
    errors, tokens = baseline_counts.T
    extra = counts[:, 0] - errors
    points, share = (100 * float(extra.sum() / max(base.sum(), 1)) for base in (tokens, errors))
    return Comparison(system, baseline, points, share, interval(extra, tokens))


def interval(extra_errors: np.ndarray, tokens: np.ndarray, resamples: int = RESAMPLES) -> tuple[float, float] | None:
    """A 95% interval, in points, for 100 * sum(extra_errors) / sum(tokens); None if there are too few speakers.

    Each argument has one value a speaker. Speakers are resampled whole, because one speaker's errors are not
    independent. The bootstrap is studentised: plain percentiles are too narrow for a few dozen speakers.
    """
    extra_errors, tokens = extra_errors[tokens > 0], tokens[tokens > 0]
    if len(tokens) < MIN_SPEAKERS:
        return None

    def estimate(errors: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ratio = errors.sum(-1) / counts.sum(-1)
        return ratio, np.sqrt(((errors - ratio[..., None] * counts) ** 2).sum(-1)) / counts.sum(-1)

    ratio, spread = estimate(extra_errors, tokens)
    picks = np.random.default_rng(0).integers(len(tokens), size=(resamples, len(tokens)))
    ratios, spreads = estimate(extra_errors[picks], tokens[picks])
    # Where few speakers differ at all, some resamples have no spread of their own.
    scores = np.abs(ratios - ratio) / np.where(spreads > 1e-12, spreads, max(float(spread), 1e-12))
    margin = float(np.quantile(scores, 0.95) * spread)
    return 100 * (float(ratio) - margin), 100 * (float(ratio) + margin)
