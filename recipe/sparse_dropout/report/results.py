"""Error rates from the systems' decodings, and the comparisons between them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

import numpy as np

from ..core.code import class_name
from ..core.config import Config, Dropout, shown
from ..core.files import read_json
from ..core.tables import aligned
from ..kaldi.data import DataDir
from ..nnet.info import HISTORY, ModelInfo
from .bootstrap import MIN_SPEAKERS, Comparison, compare, speaker_counts
from .entry import GMM, Entry
from .outcome import Outcome, check_comparable
from .scoring import Convention, Score, read_transcripts, weight_of

ROUNDING = 0.051  # sclite gives one decimal


@dataclass(frozen=True)
class Run:
    """One system with one seed."""

    entry: Entry
    config: Config | None  # what a network was trained with, by its own account
    outcomes: dict[str, Outcome]  # by set
    scores: dict[str, dict[str, Score]]  # our own count, by convention and then by set

    def score(self, set_name: str) -> Score:
        return next(iter(self.scores.values()))[set_name]

    def rate(self, set_name: str, convention: str | None = None) -> float:
        outcome = self.outcomes[set_name]
        if outcome.by_script and outcome.rate is not None:
            return outcome.rate
        return (self.scores[convention][set_name] if convention else self.score(set_name)).rate

    @property
    def outcome(self) -> Outcome:
        """Any set's, for what they all share."""
        return next(iter(self.outcomes.values()))

    @property
    def label(self) -> str:
        if not self.config:
            return str(self.entry.gmm_label)
        kind, dropout, swept = self.config.network.kind, self.config.dropout.effective, self.entry.swept
        label = "DNN" if kind == "mlp" else class_name(kind) if ":" in kind else kind.upper()
        if dropout.gamma or dropout.rate or dropout.rule:
            label += f" + {dropout}"
        if swept and not swept.startswith("dropout.") and swept != "network.kind":
            label += f", {swept} = {shown(self.config.flat()[swept])}"
        return label + self.outcome.mark


class Results:
    def __init__(
        self,
        entries: Sequence[Entry],
        sets: Mapping[str, DataDir],
        dev: str | None,
        conventions: Mapping[str, Convention],
        notes: Sequence[str] = (),
        sweep_key: str | None = None,
        swept: Mapping[str, Any] | None = None,
    ) -> None:
        self.sets, self.dev, self.conventions, self.sweep_key, self.swept = (
            sets,
            dev,
            conventions,
            sweep_key,
            swept or {},
        )
        self.test = next((name for name in sets if name != dev), None)  # the one that comparisons are made on
        everyone = [self._read(entry) for entry in entries]
        for name in sets:
            check_comparable([run.outcomes[name] for run in everyone])
        self.by_script = any(outcome.by_script for run in everyone for outcome in run.outcomes.values())
        if self.by_script:
            self.conventions = {"local/score.sh": next(iter(conventions.values()))}
        # Intervals need each speaker's errors, which a script does not give: ours must be the ones that it counted.
        self.counts_agree = all(
            abs(run.rate(name) - run.score(name).rate) < ROUNDING for run in everyone for name in sets
        )
        self.runs: dict[str, list[Run]] = {}
        for run in everyone:
            self.runs.setdefault(run.entry.name, []).append(run)
        self.networks = [name for name, runs in self.runs.items() if runs[0].config]
        self.seeds = max(map(len, self.runs.values()))
        self.failures = any(outcome.failed for run in everyone for outcome in run.outcomes.values())
        self.caveats = [*notes, *self._skipped_in_training()]
        self.comparisons = self._compare(self.test) if self.test and self.counts_agree else []

    def _read(self, entry: Entry) -> Run:
        found = {name: read_transcripts(entry.decodings[name] / "hyp.txt") for name in self.sets}
        scores = {
            label: {name: Score.of(data.text, found[name], convention) for name, data in self.sets.items()}
            for label, convention in self.conventions.items()
        }
        config = None if entry.gmm_label else ModelInfo.read(entry.model).config
        return Run(entry, config, {name: Outcome.read(entry.decodings[name]) for name in self.sets}, scores)

    def _skipped_in_training(self) -> list[str]:
        histories = (read_json(self.runs[name][0].entry.model / HISTORY, "history") for name in self.networks)
        skipped = max((history.get("skipped", 0) for history in histories), default=0)
        return [f"Training utterances that could not be aligned, and were skipped: {skipped}."] if skipped else []

    def rates(self, name: str, set_name: str, convention: str | None = None) -> list[float]:
        return [run.rate(set_name, convention) for run in self.runs[name]]

    def best_on_dev(self, names: Sequence[str]) -> str:
        """With no dev set, the first: test must not choose."""
        return min(names, key=lambda name: fmean(self.rates(name, self.dev)) if self.dev else 0)

    def label(self, name: str) -> str:
        return self.runs[name][0].label

    def _rules(self) -> dict[str, Dropout]:
        return {name: config.dropout.effective for name in self.networks if (config := self.runs[name][0].config)}

    def _standard_dropouts(self) -> list[str]:
        return [name for name, rule in self._rules().items() if rule.rate and not rule.rule]

    def _compare(self, test: str) -> list[Comparison]:
        rules, standard = self._rules(), self._standard_dropouts()
        plain = [name for name, rule in rules.items() if not (rule.gamma or rule.rate or rule.rule)]
        baselines = [GMM, *plain[:1], *([self.best_on_dev(standard)] if standard else [])]
        if any(rule.rule for rule in rules.values()):  # a user's rule is measured against the paper's, too
            baselines += [name for name, rule in rules.items() if rule.gamma and not rule.rule][:1]
        utt2spk = self.sets[test].utt2spk
        counts = {
            name: np.mean([speaker_counts(run.score(test), utt2spk) for run in runs], axis=0)
            for name, runs in self.runs.items()
        }
        return [
            compare(name, baseline, counts[name], counts[baseline])
            for position, baseline in enumerate(baselines)
            for name in self.networks
            if name not in baselines[: position + 1]
        ]

    def _cell(self, name: str, set_name: str, convention: str | None = None) -> str:
        rates = self.rates(name, set_name, convention)
        return f"{fmean(rates):.2f}" + (f" ± {stdev(rates):.2f}" if len(rates) > 1 else "")

    def _failed(self, runs: Sequence[Run]) -> list[str]:
        """A cell for the column that a table has only when something failed."""
        counts = (max(run.outcomes[set_name].failed for run in runs) for set_name in self.sets)
        return ["/".join(map(str, counts))] if self.failures else []

    def table(self) -> list[list[str]]:
        """A row for each system: its label, each set under each convention, and any failures."""
        return [
            [
                self.label(name),
                *(self._cell(name, s, c) for c in self.conventions for s in self.sets),
                *self._failed(runs),
            ]
            for name, runs in self.runs.items()
        ]

    @property
    def has_intervals(self) -> bool:
        return any(comparison.interval for comparison in self.comparisons)

    def comparison_table(self) -> list[list[str]]:
        rows = [["System", "Against", "Points", "Relative", "95% interval", "Verdict"]]
        return rows + [[self.label(c.system), self.label(c.baseline), *c.cells()] for c in self.comparisons]

    def sweep_choice(self) -> Any:
        return self.swept[self.best_on_dev(list(self.swept))] if self.dev else None

    def notes(self) -> dict[str, str]:
        seeds = f"Networks: mean ± standard deviation over {self.seeds} seeds." if self.seeds > 1 else "One seed."
        weights = f"chosen on {self.dev}" if self.dev else "fixed, as there is no dev set to choose them on"
        notes = {"table": f"{seeds} Decoding weights are {weights}.", "caveats": "\n".join(self.caveats)}
        if self.failures:
            notes["caveats"] += "\nFailed: utterances of each set that could not be decoded, and count as deletions."
        speakers = len(set(self.sets[self.test].utt2spk.values())) if self.test else 0
        if self.has_intervals:
            notes["comparisons"] = (
                f"Intervals are a paired bootstrap over the {speakers} test speakers; they leave out the variation "
                "between seeds."
            )
            if len(self._standard_dropouts()) > 1:
                notes["comparisons"] += " Standard dropout is represented by its best rate on dev."
        elif self.counts_agree:
            notes["comparisons"] = (
                f"This table ranks nothing: it has {speakers} test speakers, and an interval needs {MIN_SPEAKERS}."
            )
        else:
            notes["comparisons"] = "There are no intervals, because local/score.sh counts errors in a way of its own."
        if self.swept and self.dev:
            notes["sweep"] = f"Of the values swept, dev picks {self.sweep_key} = {shown(self.sweep_choice())}."
        return {name: note.strip() for name, note in notes.items()}

    def text(self, title: str) -> str:
        first, *others = self.conventions
        if others == ["characters"]:
            more, scoring = [f"{name} CER" for name in self.sets], "CER is the character error rate, spaces aside."
        else:
            more = [f"{name}*" for _ in others for name in self.sets]
            scoring = f"Scoring: {first}" + "".join(f"; *: {other}" for other in others) + "."
        header, notes = ["System", *self.sets, *more, *(["Failed"] if self.failures else [])], self.notes()
        blocks = [
            title,
            aligned([header, *self.table()]),
            f"{scoring}\n{notes['table']}",
            notes["caveats"],
            notes.get("sweep"),
        ]
        if self.has_intervals:
            blocks += [f"Differences on {self.test}", aligned(self.comparison_table(), left=(0, 1, 5))]
        return "\n\n".join(filter(None, [*blocks, notes["comparisons"]]))

    def by_directory(self) -> str:
        """The drop-in's table: a row for each model, as Kaldi's users list their results."""
        rows = [["", *self.sets, "weight", *(["Failed"] if self.failures else [])]]
        for run in (run for runs in self.runs.values() for run in runs):
            rates = (f"{run.rate(name):.2f}" for name in self.sets)
            rows.append([f"{run.entry.model}{run.outcome.mark}", *rates, run.outcome.setting, *self._failed([run])])
        how = f"chosen on {self.dev}" if self.dev else "fixed, as there is no dev set to choose it on"
        heading = f"Error rates (%). The language-model weight is {how}. Scoring: {next(iter(self.conventions))}."
        blocks = [heading, aligned(rows), self.notes()["caveats"]]
        return "\n\n".join(filter(None, [*blocks, self.notes().get("sweep")]))

    def to_json(self, seed: int) -> dict[str, Any]:
        """`seed` stands for the GMMs, which have none."""

        def rates(run: Run, convention: str | None = None) -> dict[str, float]:
            return {name: run.rate(name, convention) for name in self.sets}

        systems = [
            {
                **rates(run),
                "name": name,
                "seed": run.config.seed if run.config else seed,
                "dir": f"{run.entry.model.absolute().parent.name}/{run.entry.model.name}",
                "lm_weight": weight_of(run.outcome.setting),
                "conventions": {label: rates(run, label) for label in self.conventions},
                "outside_data": run.outcome.outside_data,
                "failed": {set_name: outcome.failed for set_name, outcome in run.outcomes.items()},
            }
            for name, runs in self.runs.items()
            for run in runs
        ]
        comparisons = [{**vars(comparison), "verdict": comparison.verdict} for comparison in self.comparisons]
        sweep = (
            {"key": self.sweep_key, "values": list(self.swept.values()), "best": self.sweep_choice()}
            if self.swept
            else None
        )
        return {"systems": systems, "comparisons": comparisons, "sweep": sweep, "notes": self.caveats}
