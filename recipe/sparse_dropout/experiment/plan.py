"""From a GMM system and the settings to the steps that pretrain, train and decode its networks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core import settings
from ..core.code import Code
from ..core.config import Config
from ..core.step import Resources, Step, temporary_work
from ..corpora.checks import check_disjoint
from ..kaldi.data import DataDir
from ..nnet.board import check_installed
from ..report.entry import Entry
from ..steps.decode import decoding_steps
from ..steps.encode import audio_of, encoder_for
from ..steps.on_device import check_size
from ..steps.pretrain import Pretraining, dbn_settings
from ..steps.train import Labelled, Training
from .systems import System


@dataclass(frozen=True, kw_only=True)
class GmmSystem:
    """What networks are built on. The recipe makes one, and the drop-in finds one."""

    model: Path
    graph: Path
    train: Labelled
    cv: Labelled
    transforms: Mapping[Path, Path]  # fMLLR's, for each set to decode


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """The networks to compare. Everything here is read once, when the command starts."""

    config: Config
    systems: Sequence[System]
    code: Mapping[str, Code]  # the user's files, by the setting's value that names each
    sweep_key: str | None
    swept: Mapping[str, Any]  # the value of each system in the sweep
    command: Sequence[str]  # repeats the experiment

    def code_of(self, config: Config) -> dict[str, Code]:
        return {key: self.code[value] for key, value in config.own_code.items()}

    def check(self, resources: Resources, pdfs: int = 183) -> None:
        """What would stop a network from training, found before any work."""
        check_installed(resources.tensorboard)
        for config in {system.config for system in self.systems if system.seed_number == 1}:
            check_size(config, resources.device, pdfs=pdfs)
            if config.on_encoder:
                encoder_for(config)
            if config.own_code:
                from ..nnet.trial import try_own_code

                try_own_code(config, self.code_of(config))
            if self.uses_dbn(config):
                settings.check(dbn_settings(config))

    def check_audio(self, sets: Sequence[Path]) -> None:
        if any(system.config.on_encoder for system in self.systems):
            for data in sets:
                audio_of(DataDir(data))

    def uses_dbn(self, config: Config) -> bool:
        if not config.pretrain.enabled or config.on_encoder:
            return False
        if "network.kind" not in config.own_code:
            return config.network.kind == "mlp"
        from ..nnet.mlp import Mlp
        from ..nnet.network import encoder_class

        return issubclass(encoder_class(config, self.code_of(config)), Mlp)


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """How every row of the table is decoded and scored."""

    lang: Path
    dev: Path | None
    tests: Sequence[Path]
    best_path: bool = False
    script: Path | None = None
    tag: str = ""  # tells one graph's decodings from another's, as in decode_tg_dev
    raw_feats: Path | None = None  # holds the networks' own versions of the data directories

    @property
    def sets(self) -> list[Path]:
        return [self.dev, *self.tests] if self.dev else list(self.tests)

    def for_networks(self, data: Path) -> Path:
        return self.raw_feats / data.name if self.raw_feats else data

    def folders(self, home: Path) -> dict[str, Path]:
        return {data.name: home / f"decode{self.tag}_{data.name}" for data in self.sets}

    def steps(self, model: Path, home: Path, gmm: GmmSystem, config: Config, code: Sequence[Code] = ()) -> list[Step]:
        """Decode each set into `home`. The weight is chosen on dev or, for want of dev, fixed: never chosen on test."""
        folders, as_they_are, steps = self.folders(home), self.raw_feats and model != gmm.model, []
        for data in self.sets:
            steps += decoding_steps(
                dir=folders[data.name],
                graph=gmm.graph,
                data=self.for_networks(data) if as_they_are else data,
                model=model,
                config=config,
                code=code,
                transforms=None if as_they_are else gmm.transforms.get(data),
                best_path=self.best_path,
                script=self.script,
                weights_from=folders[self.dev.name] if self.dev and data != self.dev else None,
                fixed_weight=None if self.dev else max(1, round(1 / config.decode.acoustic_scale)),
            )
        return steps

    def check_disjoint(self, train: Path, resources: Resources) -> None:
        with temporary_work(resources) as work:
            tuned_on = [DataDir(path) for path in (train, self.dev) if path]
            check_disjoint(work, tuned_on, list(map(DataDir, self.tests)))


@dataclass
class Plan:
    pretraining: list[Step] = field(default_factory=list)
    training: list[Step] = field(default_factory=list)
    decoding: dict[Path, list[Step]] = field(default_factory=dict)  # by the model's directory
    entries: list[Entry] = field(default_factory=list)

    @property
    def all_decoding(self) -> list[Step]:
        return [step for steps in self.decoding.values() for step in steps]


def plan_networks(
    experiment: Experiment, evaluation: Evaluation, gmms: Mapping[str, GmmSystem], exp: Path, dbn_name: str
) -> Plan:
    """`gmms` has the GMM for "", and for each variant of a sweep that needs its own."""
    plan, dbns = Plan(), {}
    for system in experiment.systems:
        gmm, config, model = gmms.get(system.variant, gmms[""]), system.config, exp / system.folder
        like = None if evaluation.raw_feats else gmm.model
        dbn = None
        if experiment.uses_dbn(config):
            dbn_config = dbn_settings(system.first_config)
            key = gmm.model, str(dbn_config.inputs("seed", "precision", "network", "pretrain", "data"))
            if key not in dbns:
                dbns[key] = Pretraining(
                    dir=exp / (dbn_name + system.variant),
                    data=gmm.train.data,
                    config=dbn_config,
                    feats_like=like,
                    transforms=gmm.train.transforms or gmm.train.ali,
                )
                plan.pretraining.append(dbns[key])
            dbn = dbns[key].dir
        code = experiment.code_of(config)
        training = Training(
            dir=model,
            train=gmm.train,
            cv=gmm.cv,
            lang=evaluation.lang,
            config=config,
            code=code,
            dbn=dbn,
            feats_like=like,
            raw_feats=bool(evaluation.raw_feats),
        )
        plan.training.append(training)
        plan.decoding[model] = evaluation.steps(model, model, gmm, config, list(code.values()))
        plan.entries.append(
            Entry(name=system.name, model=model, decodings=evaluation.folders(model), swept=system.swept)
        )
    return plan
