"""Error rates, counted as compute-wer counts them, and its wer_* files."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .files import read_json, read_table, read_text, write_lines

Transcripts = Mapping[str, Sequence[str]]
CORPUS = "corpus.json"
GAP = ""  # stands opposite an insertion or a deletion


@dataclass(frozen=True)
class Convention:
    """How transcripts are rewritten before they are compared."""

    fold: Mapping[str, str] = field(default_factory=dict)  # a token that folds to "" is deleted
    trim: str | None = None  # deleted at the two ends only

    @classmethod
    def ignoring(cls, tokens: Iterable[str]) -> "Convention":
        return cls(dict.fromkeys(sorted(tokens), ""))

    def __call__(self, tokens: Sequence[str]) -> list[str]:
        folded = [new for token in tokens if (new := self.fold.get(token, token))]
        kept = [i for i, token in enumerate(folded) if token != self.trim]
        return folded[kept[0] : kept[-1] + 1] if kept else []


def conventions(data_root: Path) -> dict[str, Convention]:
    """How a corpus that the recipe prepared is scored, the headline first. Other corpora have none."""
    saved = read_json(data_root / CORPUS)["conventions"] if (data_root / CORPUS).exists() else {}
    return {name: Convention(**fields) for name, fields in saved.items()}


def read_transcripts(path: Path) -> dict[str, list[str]]:
    return {key: line.split() for key, line in read_table(path).items()}


@dataclass(frozen=True)
class Score:
    pairs: dict[str, list[tuple[str, str]]]  # per utterance, reference tokens against hypothesis tokens

    @classmethod
    def of(cls, references: Transcripts, hypotheses: Transcripts, convention: Convention) -> "Score":
        """An utterance with no hypothesis counts as deletions."""
        from kaldialign import align

        pairs = {key: (convention(text), convention(hypotheses.get(key, ()))) for key, text in references.items()}
        return cls({key: align(reference, hypothesis, GAP) for key, (reference, hypothesis) in pairs.items()})

    def counts(self, utterances: Sequence[str] | None = None) -> tuple[int, int]:
        """Errors and reference tokens."""
        pairs = [pair for key in utterances or self.pairs for pair in self.pairs[key]]
        return sum(said != heard for said, heard in pairs), sum(said != GAP for said, _ in pairs)

    @property
    def rate(self) -> float:
        errors, tokens = self.counts()
        return 100 * errors / max(tokens, 1)

    def confusions(self) -> Counter[tuple[str, str]]:
        return Counter(pair for pairs in self.pairs.values() for pair in pairs if pair[0] != pair[1])

    def write(self, path: Path) -> None:
        (errors, tokens), confusions = self.counts(), self.confusions()
        inserted, deleted = (sum(n for pair, n in confusions.items() if pair[side] == GAP) for side in (0, 1))
        kinds = f"{inserted} ins, {deleted} del, {errors - inserted - deleted} sub"
        write_lines(path, [f"%WER {self.rate:.2f} [ {errors} / {tokens}, {kinds} ]"])


def rates(folder: Path) -> dict[str, float]:
    """The error rate at each setting in a decoding directory: "12" for wer_12, "12_0.5" for wer_12_0.5."""
    found: dict[str, float] = {}
    for path in sorted(folder.glob("wer_[0-9]*")):
        if path.is_file() and (match := re.search(r"%WER \S+ \[ (\d+) / (\d+)(.*PARTIAL)?", read_text(path))):
            # A score that leaves utterances out cannot be compared with one that does not.
            found |= {} if match[3] else {path.name.removeprefix("wer_"): 100 * int(match[1]) / max(int(match[2]), 1)}
    return found


def best_setting(folder: Path) -> str | None:
    found = rates(folder)
    return min(found, key=lambda setting: (found[setting], weight_of(setting))) if found else None


def weight_of(setting: str) -> float:
    return float(setting.split("_")[0])
