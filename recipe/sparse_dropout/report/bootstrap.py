"""How sure a difference between two error rates is."""

import numpy as np

MIN_SPEAKERS = 10
RESAMPLES = 10_000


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
