"""Scoring a decoding: by the setup's own script, or by ours."""

import os
from dataclasses import dataclass
from pathlib import Path

from ..core.config import Config
from ..core.errors import warn
from ..core.files import digest, digests, fingerprint, read_table, read_text, write_table
from ..core.step import Step, Work
from ..corpora.checks import check_transcripts
from ..corpora.record import CorpusRecord
from ..kaldi import search
from ..kaldi.data import DataDir
from ..kaldi.graph import GRAMMAR
from ..kaldi.lang import silent_words
from ..kaldi.models import job_files
from ..kaldi.score_script import ScoreScript
from ..nnet.info import INFO, ModelInfo
from ..report.outcome import Outcome, chosen_setting
from ..report.scoring import Convention, Score, best_of, rates, weight_of

FAILED = "failed.txt"
MORE_WEIGHTS, HIGHEST_WEIGHT = 8, 100  # for the search beyond decode.max_lmwt
HOPELESS_RATE = 90


def conventions_for(data: Path, graph: Path) -> dict[str, Convention]:
    """For our own scoring, the headline first: the recipe's on its own data, and elsewhere all but silence."""
    if record := CorpusRecord.find(data.absolute().parent):
        return {name: Convention(**fields) for name, fields in record.conventions.items()}
    return {"silence unscored": Convention.ignoring(silent_words(graph))}


@dataclass(frozen=True, kw_only=True)
class Scored(Step):
    """A step that ends in score.json and hyp.txt: the one way to a row of a table."""

    graph: Path
    data: Path
    model: Path
    config: Config
    weights_from: Path | None = None  # the decoding of dev whose best weight applies here
    fixed_weight: float | None = None

    def convention(self) -> Convention:
        return next(iter(conventions_for(self.data, self.graph).values()))

    def given_setting(self) -> str | None:
        """The weight to report, if it is not to be chosen on this data."""
        if self.weights_from:
            return chosen_setting(self.weights_from)
        if self.fixed_weight or not DataDir(self.data).has("text"):
            return f"{self.fixed_weight or 1 / self.config.decode.acoustic_scale:g}"
        return None

    def scored_inputs(self) -> dict[str, object]:
        data = DataDir(self.data)
        return {"text": data.has("text") and data.text, "weight": self.given_setting()}

    def check_transcripts(self) -> None:
        data = DataDir(self.data)
        check_transcripts(
            data, set(read_table(self.graph / "words.txt")), str(self.graph / "words.txt"), self.convention()
        )

    def score_ourselves(self, folder: Path, found: dict[str, search.Hypotheses]) -> dict[str, float]:
        data, convention = DataDir(self.data), self.convention()
        if not data.has("text"):
            return {}
        self.check_transcripts()
        for setting, hypotheses in found.items():
            Score.of(data.text, hypotheses, convention).write(folder / f"wer_{setting}")
        return rates(folder)

    def conclude(
        self, folder: Path, setting: str, found: dict[str, float], hypotheses: search.Hypotheses, failed: int,
        script: object = None,
    ) -> None:  # fmt: skip
        data, grammar = DataDir(self.data), self.graph / GRAMMAR
        write_table(folder / "hyp.txt", {key: " ".join(hypotheses.get(key, ())) for key in data.utt2spk})
        outcome = Outcome(
            dir=folder,
            setting=setting,
            rate=found.get(setting),
            chosen_here=not self.given_setting(),
            failed=failed,
            by_script=script is not None,
            data=os.path.relpath(self.data.resolve(), self.dir.resolve()),
            graph=os.path.relpath(self.graph.resolve(), self.dir.resolve()),
            graph_digest=digest(self.graph / "HCLG.fst"),
            outside_data=ModelInfo.read(self.model).outside_data if (self.model / INFO).exists() else [],
            basis={
                "utterances or transcripts": fingerprint(data.has("text") and data.text),
                "lexicon or language model": read_text(grammar).strip()
                if grammar.exists()
                else digest(self.graph / "HCLG.fst"),
                "scoring": fingerprint(script or self.convention().to_json()),
            },
        )
        outcome.write()


@dataclass(frozen=True, kw_only=True)
class Scoring(Scored):
    """Of the lattices in `dir`."""

    script: Path | None = None

    kind = "score"
    guest = True
    displaces = True  # scores that someone made by hand, of these lattices or of earlier ones

    def _script(self) -> ScoreScript | None:
        return ScoreScript(self.script) if self.script and self.script.exists() else None

    def inputs(self) -> dict[str, object]:
        script, settings = self._script(), self.config.decode
        return self.scored_inputs() | {
            "lattices": [[digest(path) for path in job_files(self.dir, "lat.{}.gz")], digests(self.graph, "words.txt")],
            "weights": [settings.min_lmwt, settings.max_lmwt],
            "scoring": [self.convention().to_json(), script and script.inputs(self.data)],
        }

    def make(self, work: Work) -> None:
        given, script, found = self.given_setting(), self._script(), {}
        if DataDir(self.data).has("text"):
            if script and not (found := self._search_weights(work, script)):
                warn(f"{self.script} left no complete wer_* or score_*/*.sys, so the rates are from our own scoring")
            if not found:
                script, found = None, self._search_weights(work, None)
            elif not DataDir(self.data).has("stm") and not 0 < min(found.values()) < HOPELESS_RATE:
                self.check_transcripts()  # only now: a script may well mend what ours would stumble on
        setting = _nearest(found, given) if given and found else given or best_of(found)
        if given and weight_of(setting) != weight_of(given):
            warn(f"{self.script} does not score weight {given}, so {self.dir} is scored at {setting}")
        hypotheses = search.rescore(work, self.graph, self.dir, [setting])[setting]
        failed = len(read_table(self.dir / FAILED))
        self.conclude(work.out, setting, found, hypotheses, failed, script and script.inputs(self.data))

    def _search_weights(self, work: Work, script: ScoreScript | None) -> dict[str, float]:
        """Scores each weight from min_lmwt to max_lmwt, and more until the best one lies inside."""
        low, high, given = self.config.decode.min_lmwt, self.config.decode.max_lmwt, self.given_setting()
        if given:
            low, high = min(low, max(1, round(weight_of(given)))), max(high, round(weight_of(given)))
        hypotheses: dict[str, search.Hypotheses] = {}
        while True:
            if script:
                script.run(work, self.data, self.graph, self.model, self.dir, range(low, high + 1))
                found = rates(work.out)
            else:
                wanted = {*map(str, range(low, high + 1)), *([given] if given else [])}
                hypotheses |= search.rescore(work, self.graph, self.dir, sorted(wanted - set(hypotheses)))
                found = self.score_ourselves(work.out, hypotheses)
            best = {weight_of(setting) for setting, rate in found.items() if rate == min(found.values())}
            if not given and low < high < HIGHEST_WEIGHT and best == {high}:
                high += MORE_WEIGHTS
            elif not given and 1 < low < high and best == {low}:
                low = max(1, low - MORE_WEIGHTS)
            else:
                return found


def _nearest(found: dict[str, float], wanted: str) -> str:
    """A script may score other weights than we ask for, or add an insertion penalty to their names."""
    return wanted if wanted in found else min(found, key=lambda s: (abs(weight_of(s) - weight_of(wanted)), s))
