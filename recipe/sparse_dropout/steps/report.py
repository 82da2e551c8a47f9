"""RESULTS, results.json and report.html."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.code import Code
from ..core.config import Config
from ..core.files import digests, read_text, write_json, write_lines
from ..core.progress import clock
from ..core.step import Step, Work
from ..corpora.checks import shared_speakers_note
from ..corpora.record import RECORD, CorpusRecord
from ..corpora.setup import units_of_lang
from ..kaldi import align, models
from ..kaldi.data import DataDir
from ..kaldi.jobs import run
from ..report.entry import Entry
from .hybrid import Hybrid
from .score import conventions_for
from .train import Labelled

if TYPE_CHECKING:
    from ..report.page import Example
    from ..report.results import Results

CORPUS_NAMES = {"timit": "TIMIT", "timit-sample": "the TIMIT sample"}
AFTER_THE_SAMPLE = """Next:
  ./run.sh --corpus TIMIT --work timit            the paper's experiment (docs/recipe.md)
  ./run.sh --corpus RECORDINGS --work mine        your own audio and text (docs/recordings.md)
  ./run.sh --set dropout.rule=FILE.py:Class       your own rule (docs/change.md)"""


@dataclass(frozen=True, kw_only=True)
class Report(Step):
    entries: Sequence[Entry]
    train: Path
    dev: Path | None
    tests: Sequence[Path]
    graph: Path
    example: Labelled  # held-out data, for the figure of one utterance
    config: Config
    code: Sequence[Code]
    sweep_key: str | None
    swept: Mapping[str, Any]
    command: Sequence[str]
    stages: Mapping[str, Sequence[Step]]  # all that came before
    tag: str = ""  # ends the files' names

    kind = "report"
    guest = True

    @property
    def name(self) -> str:
        return f"report{self.tag}"

    def inputs(self) -> dict[str, object]:
        stamps = [step.stamp() for steps in self.stages.values() for step in steps]
        results = [(stamp.inputs, stamp.seconds) for stamp in stamps], digests(self.train.parent, RECORD)
        return {"results": results, "options": [self.command, asdict(self.config)]}

    def results(self) -> "Results":
        from ..report.results import Results

        sets = {path.name: DataDir(path) for path in (self.dev, *self.tests) if path}
        record = CorpusRecord.find(self.train.parent)
        notes = [*(record.notes if record else ()), *shared_speakers_note(DataDir(self.train), list(sets.values()))]
        conventions = conventions_for(next(iter(sets.values())).path, self.graph)
        dev = self.dev.name if self.dev else None
        return Results(self.entries, sets, dev, conventions, notes, self.sweep_key, self.swept)

    def make(self, work: Work) -> None:
        from ..report import page

        results, command = self.results(), shlex.join(self.command)
        if record := CorpusRecord.find(self.train.parent):
            kind, units, place = (
                record.kind,
                record.units,
                CORPUS_NAMES.get(record.kind) or Path(str(record.corpus)).name,
            )
        else:
            kind, place = "kaldi", DataDir(self.train).root.name
            units = units_of_lang(self.graph) if (self.graph / "phones.txt").exists() else "words"
        title = f"{'Phone' if units == 'phones' else 'Word'} error rates (%) on {place}"
        write_lines(work.out / f"RESULTS{self.tag}", [results.text(title)])
        about = {"corpus": kind, "units": units, "command": command, "config": asdict(self.config)}
        write_json(work.out / f"results{self.tag}.json", "results", results.to_json(self.config.seed) | about)
        times = {stage: clock(sum(step.stamp().seconds for step in steps)) for stage, steps in self.stages.items()}
        banner = run(work, "version", "copy-int-vector ark:/dev/null ark:/dev/null 2>&1 || true")
        kaldi = banner.partition("[")[2].partition("]")[0] or "unknown"
        facts = page.Facts(title=title, command=command, corpus=kind, units=units, times=times, kaldi=kaldi)
        write_lines(
            work.out / f"report{self.tag}.html",
            [page.render(results, self.config, facts, self._example(work, results))],
        )

    def _example(self, work: Work, results: "Results") -> "Example | None":
        """The first aligned held-out utterance: not one picked for looking good."""
        from ..report.page import Example

        # A sweep of the GMM has networks of other trees than these alignments.
        alike = [name for name in results.networks if not (results.runs[name][0].entry.swept or "").startswith("gmm.")]
        name, ali = results.best_on_dev(alike), self.example.ali
        model, data = Hybrid(results.runs[name][0].entry.model, self.code, device="cpu"), DataDir(self.example.data)
        if not (model.dir / "phones.txt").exists():
            return None
        key, labels = min(
            ((key, pdfs) for key, pdfs in align.read_pdfs(work, ali) if key in data.utt2spk), key=lambda p: p[0]
        )
        features = model.features(data, self.example.transforms or ali if model.pipeline.fmllr else None)
        ((_, posteriors),) = model.outputs(features.read(work, [key]), posteriors=True)
        phones = {pdf: phone for phone, pdfs in models.phone_pdfs(work, model.dir, model.dir).items() for pdf in pdfs}
        return Example(system=name, utterance=key, posteriors=posteriors, labels=labels, phones=phones)

    def summary(self) -> str:
        text = f"{read_text(self.dir / 'RESULTS')}\nFigures are in {self.dir / 'report.html'}"
        is_sample = CorpusRecord.read(self.train.parent).kind == "timit-sample"
        return f"{text}\n\n{AFTER_THE_SAMPLE}" if is_sample else text
