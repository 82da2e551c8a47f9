"""Error rates, counted as compute-wer counts them, and the files that scoring scripts leave."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..core.files import fields, read_table, write_lines

Transcripts = Mapping[str, Sequence[str]]
SETTING = re.compile(
    r"(?=[\d.]*[1-9])\d+(\.\d+)?(_-?\d+(\.\d+)?)?"
)  # a language-model weight, then perhaps a word penalty
GAP = ""  # stands opposite an insertion or a deletion


@dataclass(frozen=True)
class Convention:
    """How transcripts are rewritten before they are compared."""

    fold: Mapping[str, str] = field(default_factory=dict)  # a token that folds to "" is deleted
    trim: str | None = None  # deleted at the two ends only
    characters: bool = False  # compare the tokens' characters, with no spaces

    @classmethod
    def ignoring(cls, tokens: Iterable[str]) -> "Convention":
        return cls(dict.fromkeys(sorted(tokens), ""))

    def __call__(self, tokens: Sequence[str]) -> list[str]:
        folded = [new for token in tokens if (new := self.fold.get(token, token))]
        kept = [i for i, token in enumerate(folded) if token != self.trim]
        trimmed = folded[kept[0] : kept[-1] + 1] if kept else []
        return list("".join(trimmed)) if self.characters else trimmed

    def to_json(self) -> dict[str, object]:
        return {"fold": self.fold, "trim": self.trim} | ({"characters": True} if self.characters else {})


def read_transcripts(path: Path) -> dict[str, list[str]]:
    return {key: fields(line) for key, line in read_table(path).items()}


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
    """The error rate at each setting in a decoding directory: "12" for wer_12, or for sclite's score_12/*.sys."""
    found: dict[str, float] = {}
    for path in sorted([*folder.glob("wer_*"), *folder.glob("score_*")]):
        setting = path.name.partition("_")[2]
        if SETTING.fullmatch(setting) and (rate := _sclite_rate(path) if path.is_dir() else _rate(path)) is not None:
            found[setting] = rate
    return found


def _rate(path: Path) -> float | None:
    match = re.search(r"%WER \S+ \[ (\d+) / (\d+)(.*PARTIAL)?", path.read_text(errors="replace"))
    if not match or match[3]:  # a score that leaves utterances out cannot be compared with one that does not
        return None
    return 100 * int(match[1]) / max(int(match[2]), 1)


def _sclite_rate(folder: Path) -> float | None:
    """Where subsets are scored as well, the whole set is the one with the most words."""
    totals = []
    for path in folder.glob("*.sys"):
        # Sentences and words; then the shares correct, substituted, deleted, inserted and wrong.
        line = r"Sum/Avg\s*\|\s*\d+\s+(\d+)\s*\|\s*(?:[\d.]+\s+){4}([\d.]+)"
        if match := re.search(line, path.read_text(errors="replace")):
            totals.append((int(match[1]), float(match[2])))
    return max(totals)[1] if totals else None


def best_of(found: Mapping[str, float]) -> str:
    return min(found, key=lambda setting: (found[setting], weight_of(setting)))


def weight_of(setting: str) -> float:
    return float(setting.split("_")[0])
