"""data/corpus.json: where the data came from, what was found in it, and how it is scored."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

from ..core.files import read_json, write_json

RECORD = "corpus.json"
SETS = "train", "dev", "test"


@dataclass(frozen=True)
class Corpus:
    """As the command line names it."""

    path: Path | None = None  # None is the TIMIT sample
    units: str | None = None  # "phones" or "words", where the corpus does not say
    lexicon: Path | None = None
    lm: Path | None = None


@dataclass(frozen=True, kw_only=True)
class CorpusRecord:
    corpus: str | None
    kind: str  # timit, timit-sample, kaldi, speechocean762, manifests or folder
    conventions: dict[str, dict[str, Any]]  # the fields of each scoring Convention, the headline first
    # From format version 2:
    units: str = "phones"
    options: dict[str, str] = field(default_factory=dict)  # --units, --lexicon and --lm, as given
    rate: float | None = None  # of the audio, where it may be lower than conf/mfcc.conf's
    notes: list[str] = field(default_factory=list)  # what a reader of the table must know

    @classmethod
    def read(cls, data: Path) -> "CorpusRecord":
        saved = read_json(data / RECORD, "corpus", corpus=str | None, kind=str, conventions=dict)
        return cls(**{spec.name: saved[spec.name] for spec in fields(cls) if spec.name in saved})

    @classmethod
    def find(cls, data: Path) -> "CorpusRecord | None":
        """None unless the recipe prepared this directory."""
        return cls.read(data) if (data / RECORD).exists() and (data / "prepare.stamp.json").exists() else None

    def write(self, data: Path) -> None:
        write_json(data / RECORD, "corpus", asdict(self))
