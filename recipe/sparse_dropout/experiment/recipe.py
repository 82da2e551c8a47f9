"""run.sh's stages, each as a list of steps."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ..core.config import Config, shown
from ..core.errors import Error
from ..core.files import read_table
from ..core.step import Resources, Step
from ..corpora.checks import check_transcripts
from ..corpora.record import SETS, Corpus, CorpusRecord
from ..kaldi.data import DataDir
from ..kaldi.frontend import FrontEnd
from ..report.entry import GMM, Entry
from ..steps.align import Alignment
from ..steps.features import FeatureMaking
from ..steps.gmm import SYSTEMS, Adaptation, GmmMaking, GraphMaking
from ..steps.prepare import Preparation, follow_move
from ..steps.report import Report
from ..steps.score import conventions_for
from ..steps.train import Labelled
from .overlap import train_all
from .plan import Evaluation, Experiment, GmmSystem, Plan, plan_networks

STAGES = "data", "features", "GMM-HMM", "alignments", "DBN", "fine-tuning", "hybrid decoding", "report"
DATA, FEATURES, GMMS, ALIGNMENTS, DBN, TRAINING, DECODING, REPORT = range(len(STAGES))
GMM_LABELS = {"mono": "monophones", "tri": "triphones", "lda": "LDA+MLLT", "sat": "SAT"}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    corpus: Corpus
    work: Path
    first: int
    last: int
    experiment: Experiment
    front_end: FrontEnd
    phone_map: Path
    resources: Resources

    @property
    def data(self) -> Path:
        return self.work / "data"

    @property
    def exp(self) -> Path:
        return self.work / "exp"

    def _evaluation(self) -> Evaluation:
        # Lattices of a phone loop are huge, and a search of a word graph for each weight is slow.
        record = CorpusRecord.find(self.data)
        best_path = not record or record.units == "phones"
        return Evaluation(
            lang=self.data / "lang", dev=self.data / "dev", tests=[self.data / "test"], best_path=best_path
        )

    @cached_property
    def _gmm_configs(self) -> dict[str, Config]:
        """The experiment's, and those of a sweep over a [gmm] setting, by the ends of their folders' names."""
        systems = (system for system in self.experiment.systems if (system.swept or "").startswith("gmm."))
        return {"": self.experiment.config} | {system.variant: system.config for system in systems}

    def _gmm(self, model: Path, system: str) -> GmmSystem:
        sets = self._evaluation().sets if system == "sat" else []
        return GmmSystem(
            model=model,
            graph=model / "graph",
            train=Labelled(self.data / "train", Path(f"{model}_ali")),
            cv=Labelled(self.data / "dev", Path(f"{model}_ali_dev")),
            transforms={data: model / f"fmllr_{data.name}" for data in sets},
        )

    def _chosen_gmms(self) -> dict[str, GmmSystem]:
        return {v: self._gmm(self.exp / (GMM + v), config.gmm.system) for v, config in self._gmm_configs.items()}

    def _gmm_stage(self) -> tuple[list[Step], list[Entry]]:
        evaluation, steps, entries = self._evaluation(), list[Step](), []
        for variant, config in self._gmm_configs.items():
            earlier, chosen = None, config.gmm.system
            for system in SYSTEMS[: SYSTEMS.index(chosen) + 1]:
                name = (GMM if system == chosen else f"{GMM}_{system}") + variant
                gmm, settings = self._gmm(self.exp / name, system), replace(config.gmm, system=system)
                train, lang = gmm.train.data, evaluation.lang
                steps.append(GmmMaking(dir=gmm.model, data=train, lang=lang, settings=settings, earlier=earlier))
                steps.append(GraphMaking(dir=gmm.graph, lang=lang, gmm=gmm.model))
                steps += [
                    Adaptation(dir=to, data=data, gmm=gmm.model, graph=gmm.graph) for data, to in gmm.transforms.items()
                ]
                steps += evaluation.steps(gmm.model, gmm.model, gmm, config)
                label = "GMM-HMM" if chosen == "mono" else f"GMM-HMM, {GMM_LABELS[system]}"
                if variant and (key := self.experiment.sweep_key):
                    label += f" ({key} = {shown(config.flat()[key])})"
                entries.append(
                    Entry(name=name, model=gmm.model, decodings=evaluation.folders(gmm.model), gmm_label=label)
                )
                earlier = gmm.model
        return steps, entries

    def _networks(self) -> Plan:
        return plan_networks(self.experiment, self._evaluation(), self._chosen_gmms(), self.exp, "dbn")

    def steps(self, stage: int) -> list[Step]:
        if stage == DATA:
            return [Preparation(dir=self.data, corpus=self.corpus, phone_map=self.phone_map)]
        if stage == FEATURES:
            return [FeatureMaking(dir=self.data, set_name=name, default=self.front_end) for name in SETS]
        if stage == GMMS:
            return self._gmm_stage()[0]
        if stage == ALIGNMENTS:
            parts = ((gmm, part) for gmm in self._chosen_gmms().values() for part in (gmm.train, gmm.cv))
            return [
                Alignment(dir=part.ali, data=part.data, lang=self.data / "lang", model=gmm.model) for gmm, part in parts
            ]
        if stage == REPORT:
            return [self._report()]
        plan = self._networks()
        return {DBN: plan.pretraining, TRAINING: plan.training, DECODING: plan.all_decoding}[stage]

    def _report(self) -> Report:
        experiment, evaluation = self.experiment, self._evaluation()
        return Report(
            dir=self.exp,
            entries=self._gmm_stage()[1] + self._networks().entries,
            train=self.data / "train",
            dev=evaluation.dev,
            tests=evaluation.tests,
            graph=self.exp / GMM / "graph",
            example=self._chosen_gmms()[""].cv,
            config=experiment.config,
            code=list(experiment.code.values()),
            sweep_key=experiment.sweep_key,
            swept=experiment.swept,
            command=experiment.command,
            stages={f"{stage} {STAGES[stage]}": self.steps(stage) for stage in range(REPORT)},
        )

    def check_before_starting(self) -> None:
        """Earlier stages must be up to date for these settings, and nothing must stand in the way of later ones."""
        # A stamp of version 1 does not say what was in the audio, so those features are made once more.
        unrecorded = [step for step in self.steps(FEATURES) if step.stamp().version == 1]
        follow_move(self.data)
        for stage in range(self.first):
            for step in self.steps(stage):
                if step in unrecorded:
                    step.run(self.resources)
                # The corpus itself may be gone by now; data/ has to come from it, though.
                if reason := step.why_stale(ignoring=["corpus files", "lexicon", "language model"]):
                    raise Error(
                        f"--stage {self.first} needs {step.dir} ({step.title}), but {reason}; "
                        f"run with --stage {stage}, or give the options that it was made with"
                    )
        for stage in range(self.first, self.last + 1):
            for step in self.steps(stage):
                step.check_ownership()
        if self.first <= TRAINING and self.last >= DBN:
            self.experiment.check(self.resources)

    def _check_sets(self) -> None:
        evaluation, words = self._evaluation(), self.data / "lang/words.txt"
        for data in evaluation.sets:
            scored = next(iter(conventions_for(data, evaluation.lang).values()))
            check_transcripts(DataDir(data), read_table(words), str(words), scored)
            heard = {token for text in DataDir(self.data / "train").text.values() for token in text}
            if evaluation.best_path:  # a phone lang that we made has the phones of every set, in whatever case
                check_transcripts(DataDir(data), heard, str(self.data / "train/text"), scored)
        evaluation.check_disjoint(self.data / "train", self.resources)

    def run_stage(self, stage: int) -> None:
        if stage == self.first:
            self.check_before_starting()
        if stage == max(self.first, FEATURES) and stage <= TRAINING <= self.last:
            self.experiment.check_audio([self.data / name for name in SETS])
        report = self._report()
        if stage == GMMS and any(step.why_stale() for step in self.steps(GMMS)):
            self._check_sets()
        if stage == TRAINING:
            train_all(self._networks(), self.resources, report.discard, decode=self.last >= DECODING)
            return
        for step in self.steps(stage):
            step.run(self.resources, before=report.discard)  # a table must not outlive the systems that it describes
        if stage == REPORT:
            print(report.summary())
