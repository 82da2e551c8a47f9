"""The whole DNN stage on someone's Kaldi setup: it reads their directories, and writes only beside the model's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..core.errors import Error, some
from ..core.files import locked, require
from ..core.step import RUN_LOCK, Resources, Step, Work, temporary_work
from ..kaldi import align, fmllr, models
from ..kaldi.data import DataDir
from ..kaldi.features import Features, Pipeline, transformed_speakers
from ..report.entry import GMM, Entry
from ..steps.align import Alignment
from ..steps.gmm import Adaptation
from ..steps.hybrid import check_same_features
from ..steps.on_device import describe_model
from ..steps.report import Report
from ..steps.split import Split
from ..steps.train import Labelled
from .overlap import train_all
from .plan import Evaluation, Experiment, GmmSystem, plan_networks


def find_graph(gmm: Path) -> Path:
    require(gmm, "a GMM directory", "final.mdl")
    graphs = sorted(path.parent for path in gmm.glob("graph*/HCLG.fst"))
    if gmm / "graph" in graphs or len(graphs) == 1:
        return graphs[0]
    found = f"several graphs ({', '.join(graph.name for graph in graphs)})" if graphs else "no graph"
    raise Error(f"{gmm} has {found}; name one with --graph (utils/mkgraph.sh makes them)")


def graph_tag(graph: Path) -> str:
    """graph_tg is decoded into decode_tg_dev, as Kaldi's recipes have it."""
    return graph.name.removeprefix("graph") if graph.name.startswith("graph") else f"_{graph.name}"


@dataclass(frozen=True, kw_only=True)
class DropIn:
    gmm: Path
    graph: Path
    model: Path
    train: Path
    experiment: Experiment
    evaluation: Evaluation
    ali: Path | None = None
    ali_dev: Path | None = None
    transform_dirs: Sequence[Path] = ()
    resources: Resources = field(default_factory=Resources)

    def _beside_model(self, suffix: str) -> Path:
        return Path(f"{self.model}_{suffix}")

    def run(self) -> str:
        """Returns the table."""
        evaluation, config, home = self.evaluation, self.experiment.config, self._beside_model("gmm")
        with temporary_work(self.resources) as work:
            self._check(work)
            gmm, preparing = self._find_gmm_system(work)
        # The GMM is decoded first: what is wrong with the data or the scoring script then shows before any training.
        # It is decoded anew, because nothing tells which graph and data the setup's own decodings had.
        baseline: list[Step] = [step for step in preparing if isinstance(step, Adaptation)]
        baseline += evaluation.steps(self.gmm, home, gmm, config)
        preparing = [step for step in preparing if step not in baseline]
        plan = plan_networks(self.experiment, evaluation, {"": gmm}, self.model.parent, f"{self.model.name}_dbn")
        report = Report(
            dir=self.model,
            tag=evaluation.tag,
            entries=[
                Entry(name=GMM, model=self.gmm, decodings=evaluation.folders(home), gmm_label="GMM-HMM"),
                *plan.entries,
            ],
            train=self.train,
            dev=evaluation.dev,
            tests=evaluation.tests,
            graph=self.graph,
            example=gmm.cv,
            config=config,
            code=list(self.experiment.code.values()),
            sweep_key=self.experiment.sweep_key,
            swept=self.experiment.swept,
            command=self.experiment.command,
            stages={
                "GMM-HMM": baseline + preparing,
                "DBN": plan.pretraining,
                "fine-tuning": plan.training,
                "hybrid decoding": plan.all_decoding,
            },
        )
        for steps in report.stages.values():
            for step in steps:
                step.check_ownership()
        self.model.mkdir(parents=True, exist_ok=True)
        with locked(
            self.model / RUN_LOCK, f"another run is using {self.model}; wait for it, or choose another directory"
        ):
            for step in baseline + preparing + plan.pretraining:
                step.run(self.resources, report.discard)
            train_all(plan, self.resources, report.discard, decode=True)
            for step in [*plan.all_decoding, report]:
                step.run(self.resources, report.discard)
            return report.results().by_directory()

    def _check(self, work: Work) -> None:
        """What would stop the networks' decoding should be found now, not after training."""
        evaluation, sets = self.evaluation, self.evaluation.sets
        require(self.gmm, "a GMM directory", "final.mdl", "tree")
        if not sets or len({data.name for data in sets}) != len(sets):
            raise Error("name the sets to decode with --dev and --test; their directories need different names")
        if (self.experiment.sweep_key or "").startswith("gmm."):
            raise Error(f"{self.gmm} is used as it is, so [gmm] settings cannot be swept here")
        align.lang_inputs(evaluation.lang)
        models.check_same_phones(evaluation.lang, self.gmm)
        models.check_graph(work, self.graph, self.gmm)
        self.experiment.check_audio([self.train, *sets])
        self.experiment.check(self.resources, pdfs=models.info(work, self.gmm)["pdfs"])

        def as_read(data: Path) -> Features:
            if evaluation.raw_feats:
                return Features(DataDir(evaluation.for_networks(data)))
            return fmllr.unadapted(Features(DataDir(data), Pipeline.of_gmm(self.gmm)))

        trained_on = describe_model(work, "network", self.experiment.config, as_read(self.train), None)
        for path in sets:
            ours, theirs = as_read(path), DataDir(path)
            if odd := sorted(
                key for key in {*ours.data.text, *theirs.text} if ours.data.text.get(key) != theirs.text.get(key)
            ):
                raise Error(
                    f"{ours.data} and {theirs} must have the same utterances and text, but differ in {some(odd)}"
                )
            ours.check(work)
            check_same_features(work, ours, trained_on, evaluation.for_networks(self.train))
        evaluation.check_disjoint(self.train, self.resources)

    def _find_gmm_system(self, work: Work) -> tuple[GmmSystem, list[Step]]:
        """With the steps that make what the setup lacks."""
        evaluation, steps, transforms = self.evaluation, list[Step](), {}
        for data in evaluation.sets if Pipeline.of_gmm(self.gmm).fmllr else ():
            if not (found := self._their_transforms(work, data)):
                found = self._beside_model("gmm") / f"fmllr{evaluation.tag}_{data.name}"
                steps.append(Adaptation(dir=found, data=data, gmm=self.gmm, graph=self.graph))
            transforms[data] = found
        if unused := [folder for folder in self.transform_dirs if folder not in transforms.values()]:
            raise Error(
                f"--transform-dir {unused[0]} has fMLLR transforms of {self.gmm} for none of the sets to decode"
            )

        train = cv = self._labelled(work, self.train, self.ali, ["ali", f"ali_{self.train.name}"], self.gmm, steps)
        if dev := evaluation.dev:
            cv = self._labelled(work, dev, self.ali_dev, [f"ali_{dev.name}"], transforms.get(dev), steps)
        else:
            steps.append(split := Split(dir=self._beside_model("split"), data=train.data))
            train, cv = (Labelled(split.dir / name, train.ali, train.transforms) for name in ("train", "cv"))
        return GmmSystem(model=self.gmm, graph=self.graph, train=train, cv=cv, transforms=transforms), steps

    def _labelled(
        self, work: Work, data: Path, given: Path | None, suffixes: list[str], fallback: Path | None, steps: list[Step]
    ) -> Labelled:
        """`fallback` may have fMLLR transforms for `data`, should the alignments not."""
        usual = [Path(f"{self.gmm}_{suffix}") for suffix in suffixes]
        ali = given or next((path for path in usual if (path / "ali.1.gz").exists()), None)
        if ali:
            align.alignment_inputs(ali)
            models.check_same_tree(ali, self.gmm)
        transforms, needs_transforms = None, Pipeline.of_gmm(self.gmm).fmllr
        if needs_transforms:
            planned = {step.dir for step in steps}
            places = (path for path in (ali, *usual, fallback) if path)
            transforms = next((path for path in places if path in planned or _covers(work, path, data)), None)
        if not ali or (needs_transforms and not transforms):
            made = self._beside_model(suffixes[0])
            steps.append(
                Alignment(dir=made, data=data, lang=self.evaluation.lang, model=self.gmm, transforms=transforms)
            )
            ali, transforms = ali or made, transforms or made
        return Labelled(self.evaluation.for_networks(data), ali, transforms)

    def _their_transforms(self, work: Work, data: Path) -> Path | None:
        """From a decoding. Never from an alignment, whose transforms were estimated with the transcripts."""
        ends = data.name, data.name.partition("_")[2] or data.name  # WSJ decodes test_dev93 into decode_tgpr_dev93
        tag = self.evaluation.tag
        names = [name for end in ends for name in (f"decode{tag}_{end}", f"decode_{end}{tag}", f"fmllr_{end}")]
        if data.name == "test":
            names.append(f"decode{tag}")
        usual = [self.gmm / name for name in names]
        return next((path for path in (*self.transform_dirs, *usual) if _covers(work, path, data)), None)


def _covers(work: Work, folder: Path, data: Path) -> bool:
    """Whether it has a transform for every speaker."""
    return (folder / "trans.1").exists() and transformed_speakers(work, folder) >= set(DataDir(data).utt2spk.values())
