"""score.json: what a finished decoding came to, and what that rests on."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from ..core.errors import Error
from ..core.files import read_json, require, write_json
from .scoring import SETTING, best_of, rates

SCORE = "score.json"


@dataclass(frozen=True, kw_only=True)
class Outcome:
    dir: Path
    setting: str  # the language-model weight, and any word penalty after a "_"
    rate: float | None  # None if there were no transcripts
    chosen_here: bool  # the weight is the best on this very set
    # From format version 2:
    failed: int = 0  # utterances that could not be decoded
    by_script: bool = False  # scored by the setup's local/score.sh
    data: str = ""  # these two are relative to `dir`, so that a setup can be moved
    graph: str = ""
    graph_digest: str = ""
    basis: dict[str, str] = field(default_factory=dict)  # what must be equal for two rates to be compared
    outside_data: list[str] = field(default_factory=list)  # as in the model's model.json

    @classmethod
    def read(cls, folder: Path) -> "Outcome":
        require(folder, "a finished decoding", SCORE)
        saved = read_json(folder / SCORE, "score", setting=str, rate=float | int | None, chosen_here=bool)
        known = {spec.name: saved[spec.name] for spec in fields(cls)[1:] if spec.name in saved}
        kinds = {"failed": int, "data": str, "graph": str, "basis": dict, "outside_data": list}
        if not SETTING.fullmatch(saved["setting"]) or not all(
            isinstance(saved.get(k, t()), t) for k, t in kinds.items()
        ):
            raise Error(f"{folder / SCORE} is damaged; restore it, or delete it and run again")
        return cls(dir=folder, **known)

    def locate(self, relative: str) -> Path:
        return Path(os.path.normpath(self.dir.resolve() / relative))

    @property
    def mark(self) -> str:
        """To follow the model's name in any table."""
        return f" (outside data: {', '.join(map(str, self.outside_data))})" if self.outside_data else ""

    def write(self) -> None:
        write_json(self.dir / SCORE, "score", {name: value for name, value in asdict(self).items() if name != "dir"})

    def __str__(self) -> str:
        if self.rate is None:
            return f"{self.dir}: no transcripts to score against; the hypotheses are in hyp.txt"
        how = ", the best on this set" if self.chosen_here else ""
        lost = f" ({self.failed} utterances failed, and count as deletions)" if self.failed else ""
        return f"{self.dir}: {self.rate:.2f}% errors at language-model weight {self.setting}{how}{lost}"


def chosen_setting(folder: Path) -> str:
    """The weight of a decoding of dev: ours, or one that Kaldi's scripts have scored."""
    if (folder / SCORE).exists() and (outcome := Outcome.read(folder)).rate is not None:
        return outcome.setting
    if not (found := rates(folder)):
        raise Error(f"{folder} has no scores to choose a weight from; decode dev into it first")
    return best_of(found)


def check_comparable(outcomes: Sequence[Outcome]) -> None:
    recorded = [outcome for outcome in outcomes if outcome.basis]
    for other in recorded[1:]:
        if differing := [name for name, value in recorded[0].basis.items() if other.basis.get(name) != value]:
            raise Error(f"{recorded[0].dir} and {other.dir} cannot be compared: they differ in their {differing[0]}")
