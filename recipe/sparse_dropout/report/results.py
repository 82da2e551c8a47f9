"""Error rates from the systems' hypotheses, and the comparisons between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from ..decoding import SCORE
from ..files import read_json
from ..kaldi.data import DataDir
from ..scoring import Convention, Score, read_transcripts, weight_of
from ..systems import GMM, PLAIN, Sweep, System
from ..tables import aligned
from .bootstrap import MIN_SPEAKERS, interval

SETS = "dev", "test"


@dataclass(frozen=True)
class Run:
    """One system with one seed."""

    system: System
    dir: Path
    weight: float
    scores: dict[str, dict[str, Score]]  # by convention, then set

    def score(self, name: str) -> Score:
        return next(iter(self.scores.values()))[name]


@dataclass(frozen=True)
class Comparison:
    system: str
    baseline: str
    difference: float  # in points on test; negative is better
    relative: float  # percent of the baseline's error rate
    interval: tuple[float, float] | None

    @property
    def verdict(self) -> str:
        if not self.interval:
            return "too few speakers to tell"
        return "better" if self.interval[1] < 0 else "worse" if self.interval[0] > 0 else "within noise"


class Results:
    def __init__(
        self,
        data: Path,
        exp: Path,
        systems: Sequence[System],
        conventions: Mapping[str, Convention],
        sweep: Sweep | None,
    ) -> None:
        self.data = {name: DataDir(data / name) for name in SETS}
        self.exp, self.conventions, self.sweep = exp, conventions, sweep
        self.runs: dict[str, list[Run]] = {}
        for system in systems:
            folder = exp / system.folder
            found = {name: read_transcripts(folder / f"decode_{name}/hyp.txt") for name in SETS}
            scores = {
                label: {name: Score.of(self.data[name].text, found[name], convention) for name in SETS}
                for label, convention in conventions.items()
            }
            weight = weight_of(read_json(folder / "decode_dev" / SCORE)["setting"])
            self.runs.setdefault(system.name, []).append(Run(system, folder, weight, scores))
        self.networks = [name for name in self.runs if name != GMM]
        self.seeds = max(map(len, self.runs.values()))
        self.speakers: dict[str, list[str]] = {}
        for utterance, speaker in self.data["test"].utt2spk.items():
            self.speakers.setdefault(speaker, []).append(utterance)
        self.comparisons = self._compare()

    def rates(self, name: str, set_name: str) -> list[float]:
        return [run.score(set_name).rate for run in self.runs[name]]

    def best_on_dev(self, names: Sequence[str]) -> str:
        return min(names, key=lambda name: fmean(self.rates(name, "dev")))

    def label(self, name: str) -> str:
        if name == GMM:
            return "GMM-HMM"
        return "DNN" if name == PLAIN else f"DNN + {self.runs[name][0].system.config.dropout}"

    def _compare(self) -> list[Comparison]:
        standard = [name for name in self.networks if self.runs[name][0].system.config.dropout.rate]
        baselines = [GMM, *[PLAIN] * (PLAIN in self.runs), *([self.best_on_dev(standard)] if standard else [])]
        # Per speaker: errors and tokens, averaged over the seeds.
        counts = {
            name: np.mean([[run.score("test").counts(keys) for keys in self.speakers.values()] for run in runs], axis=0)
            for name, runs in self.runs.items()
        }
        comparisons = []
        for position, baseline in enumerate(baselines):
            for name in self.networks:
                if name not in baselines[: position + 1]:
                    errors, tokens = counts[baseline].T
                    extra = counts[name][:, 0] - errors
                    points, share = (100 * float(extra.sum() / max(base.sum(), 1)) for base in (tokens, errors))
                    comparisons.append(Comparison(name, baseline, points, share, interval(extra, tokens)))
        return comparisons

    def table(self) -> list[list[str]]:
        """A row for each system: its label, then dev and test under each convention."""

        def cell(rates: list[float]) -> str:
            return f"{fmean(rates):.2f}" + (f" ± {stdev(rates):.2f}" if len(rates) > 1 else "")

        return [
            [self.label(name), *(cell([run.scores[c][s].rate for run in runs]) for c in self.conventions for s in SETS)]
            for name, runs in self.runs.items()
        ]

    def comparison_table(self) -> list[list[str]]:
        rows = [["System", "Against", "Points", "Relative", "95% interval", "Verdict"]]
        for c in self.comparisons:
            bounds = "{:+.2f} to {:+.2f}".format(*c.interval) if c.interval else "-"
            figures = f"{c.difference:+.2f}", f"{c.relative:+.1f}%", bounds
            rows.append([self.label(c.system), self.label(c.baseline), *figures, c.verdict])
        return rows

    def sweep_choice(self) -> float:
        assert self.sweep
        best = self.best_on_dev(list(self.sweep.names.values()))
        return next(value for value, name in self.sweep.names.items() if name == best)

    def notes(self) -> dict[str, str]:
        seeds = f"Networks: mean ± standard deviation over {self.seeds} seeds." if self.seeds > 1 else "One seed."
        method = f"Intervals are a paired bootstrap over the {len(self.speakers)} test speakers; they leave out the"
        method += " variation between seeds. Standard dropout is represented by its best rate on dev."
        small = f"The test set has {len(self.speakers)} speakers, and an interval needs {MIN_SPEAKERS}."
        notes = {"table": f"{seeds} Decoding weights are chosen on dev."}
        notes["comparisons"] = method if any(c.interval for c in self.comparisons) else small
        if self.sweep:
            notes["sweep"] = f"Of the values swept, dev picks {self.sweep.key} = {self.sweep_choice():g}."
        return notes

    def text(self, title: str) -> str:
        first, *others = self.conventions
        header = ["System", *SETS, *(f"{name}*" for _ in others for name in SETS)]
        scoring = f"Scoring: {first}" + "".join(f"; *: {other}" for other in others) + "."
        notes = self.notes()
        blocks = [title, aligned([header, *self.table()]), f"{scoring}\n{notes['table']}", notes.get("sweep")]
        if self.comparisons:
            blocks += ["Differences on test", aligned(self.comparison_table(), left=(0, 1, 5)), notes["comparisons"]]
        return "\n\n".join(filter(None, blocks))

    def to_json(self) -> dict[str, Any]:
        def rates(scores: dict[str, Score]) -> dict[str, float]:
            return {name: round(score.rate, 4) for name, score in scores.items()}

        systems = [
            {
                "name": name,
                "seed": run.system.config.seed,
                "dir": f"{self.exp.name}/{run.system.folder}",
                **rates({set_name: run.score(set_name) for set_name in SETS}),
                "lm_weight": run.weight,
                "conventions": {label: rates(scores) for label, scores in run.scores.items()},
            }
            for name, runs in self.runs.items()
            for run in runs
        ]
        comparisons = [{**vars(comparison), "verdict": comparison.verdict} for comparison in self.comparisons]
        sweep = self.sweep and {"key": self.sweep.key, "values": list(self.sweep.names), "best": self.sweep_choice()}
        return {"systems": systems, "comparisons": comparisons, "sweep": sweep}
