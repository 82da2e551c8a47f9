"""Zheng et al.'s own figures, to set beside ours."""

from ..core.config import Config

TABLE_1 = {  # dev, test
    "gmm": ["34.12", "35.16"],
    "dnn": ["21.70", "23.69"],
    "dropout0.4": ["20.87", "22.91"],
    "dropout0.5": ["22.33", "23.70"],
    "sparse": ["20.39", "22.26"],
}
MOMENTS = "mean 0.1186 and variance 0.0527 without dropout, and 0.0784 and 0.0363 with sparse dropout"


def caveat(corpus: str, config: Config) -> tuple[bool, str]:
    """Whether the paper's figures compare with ours, and why."""
    if corpus != "timit":
        return False, "The paper's figures are not comparable: they are on full TIMIT, and this corpus is not."
    if any(
        getattr(config, name) != getattr(Config(), name) for name in ("gmm", "network", "pretrain", "finetune", "noise")
    ):
        return True, "The corpus is the paper's, but these systems' settings are not."
    return True, "The paper does not say how it scored; its GMM is close to Kaldi's with edge silences removed."
