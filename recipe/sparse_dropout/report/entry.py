"""What goes into a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

GMM = "gmm"  # the name of the GMM that the networks are built on


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One model with its decodings. Entries of one name are seeds of one system, and share a row."""

    name: str
    model: Path
    decodings: Mapping[str, Path]  # by the name of the set
    gmm_label: str | None = None  # a network is labelled by its own settings
    swept: str | None = None  # a setting to add to that label
