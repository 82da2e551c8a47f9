"""Training: from Kaldi's features and alignments to a model directory. nnet/finetune.py has the mathematics."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import __version__, nnet
from ..core import settings
from ..core.code import Code, blaming, class_name
from ..core.config import shown
from ..core.errors import Error
from ..core.files import digests, fingerprint
from ..core.progress import say
from ..core.step import Work
from ..kaldi import align, models
from ..kaldi.archives import Utterances
from ..kaldi.data import DataDir
from ..kaldi.features import Features, Pipeline
from ..kaldi.frontend import FrontEnd
from ..kaldi.jobs import sh
from ..nnet.info import INFO, WEIGHTS, ModelInfo, code_copy
from .encode import Encoded, encoder_for
from .hybrid import SAT_GMM, Hybrid, as_sources, check_same_features
from .on_device import DeviceStep, check_size, describe_model, save_model
from .pretrain import dbn_settings

if TYPE_CHECKING:
    import torch

    from ..nnet.frames import Frames
    from ..nnet.network import Network
    from ..nnet.start import Bridge

BRIDGE_UTTERANCES = 500


@dataclass(frozen=True)
class Labelled:
    """A data directory with its alignments."""

    data: Path
    ali: Path
    transforms: Path | None = None  # fMLLR's, if they are not with the alignments


@dataclass(frozen=True, kw_only=True)
class Training(DeviceStep):
    train: Labelled
    cv: Labelled
    lang: Path
    code: Mapping[str, Code] = field(default_factory=dict)
    dbn: Path | None = None  # its pipeline is used
    init: Path | None = None  # a trained network to continue; its pipeline is used, unless the GMM adapts to speakers
    feats_like: Path | None = None  # the GMM whose pipeline to copy, if not that of the alignments
    raw_feats: bool = False

    kind = "train"

    @property
    def _gmm(self) -> Path:
        return self.feats_like or self.train.ali

    @property
    def _keeps_its_gmm(self) -> bool:
        """Transforms fit only the GMM that they were estimated for."""
        return bool(self.init and digests(self.init / SAT_GMM, "final.mdl") == digests(self._gmm, "final.mdl"))

    @property
    def _adapts_anew(self) -> bool:
        """A continued network is to read the fMLLR features of another GMM than its own."""
        if not self.init or Hybrid(self.init).pipeline == Pipeline() or "network.kind" in self.config.own_code:
            return False  # its features are no GMM's, or we cannot tell how its input layer reads them
        return Pipeline.is_known(self._gmm) and Pipeline.of_gmm(self._gmm).fmllr and not self._keeps_its_gmm

    def _pipeline(self) -> Pipeline:
        if self._adapts_anew:
            return Pipeline.of_gmm(self._gmm)
        if self.init:  # unadapted features lie in much the same space as adapted ones
            theirs = Hybrid(self.init).pipeline
            return replace(theirs, fmllr=theirs.fmllr and self._keeps_its_gmm)
        if not self.dbn:
            return Pipeline() if self.raw_feats else Pipeline.of_gmm(self._gmm)
        made = ModelInfo.read(self.dbn, "dbn")
        pipeline = Pipeline.from_json(made.pipeline, self.dbn / INFO)
        if made.config.network != dbn_settings(self.config).network:
            raise Error(f"{self.dbn} was pretrained with other [network] settings; give both steps the same ones")
        if self.raw_feats and pipeline != Pipeline():
            raise Error(f"{self.dbn} has a feature pipeline; for --raw-feats, pretrain without --feats-like")
        return pipeline

    def _features(self) -> Sequence[Features | Encoded]:
        parts = self.train, self.cv
        if not self.config.on_encoder:
            pipeline = self._pipeline()
            return [Features(DataDir(part.data), pipeline, part.transforms or part.ali) for part in parts]
        if self.dbn or self.raw_feats:
            raise Error("with features.kind=pretrained, leave --dbn and --raw-feats out")
        files = Hybrid(self.init).encoder if self.init else encoder_for(self.config)
        front_end = FrontEnd.of(DataDir(self.train.data)) or FrontEnd(())
        return [Encoded(DataDir(part.data), self.config, files, front_end, self.dir.resolve().parent) for part in parts]

    def _init_inputs(self) -> dict[str, object]:
        if not self.init:
            return {}
        earlier = Hybrid(self.init)
        theirs, ours = earlier.info.config.flat(), self.config.flat()
        fixed = (key for key in ours if key.startswith(("network.", "features.")) and key not in self.code)
        if key := next((key for key in fixed if ours[key] != theirs[key]), None):
            raise Error(f"{self.init} has {key}={shown(theirs[key])}, and cannot go on with {shown(ours[key])}")
        return {"initial model": earlier.inputs()}

    def inputs(self) -> dict[str, object]:
        start, sources = self._init_inputs(), self._features()
        models.check_same_tree(self.train.ali, self.cv.ali)
        models.check_same_phones(self.lang, self.train.ali)
        realigned = sources if self.config.finetune.realign_after else ()
        # A user's file counts by what is in it, wherever it lies.
        by_content = {key: f"{self.code[key].digest}.py:{class_name(v)}" for key, v in self.config.own_code.items()}
        config = settings.update(replace(self.config, dropout=self.config.dropout.effective), by_content, "")
        return {
            "features": [source.inputs() for source in sources],
            "alignments": [align.alignment_inputs(part.ali) for part in (self.train, self.cv)],
            "transcripts": [(source.data.text, align.lang_inputs(self.lang)) for source in realigned],
            "DBN": self.dbn and digests(self.dbn, WEIGHTS),
            **start,
            **config.inputs("seed", "precision", "network", "finetune", "dropout", "noise", "data"),
        }

    def source(self) -> dict[str, str]:
        names = "dropout", *{"tdnn": ["tdnn"], "lstm": ["tdnn", "lstm"]}.get(self.config.network.kind, ["mlp"])
        trees = (ast.parse(Path(nnet.__file__).with_name(f"{name}.py").read_bytes()) for name in names)
        return {__version__: fingerprint([ast.unparse(tree) for tree in trees])}  # comments do not count

    def make_on(self, work: Work, device: "torch.device") -> None:
        features = self._features()
        like = None if self.dbn or self.init or self.raw_feats else self._gmm
        info = replace(
            describe_model(work, "network", self.config, features[0], like),
            pdfs=models.shared_info(work, self.train.ali, self.cv.ali)["pdfs"],
            code={key: self.code[key].digest for key in self.config.own_code},
        )
        if self.init:
            earlier = Hybrid(self.init).info
            check_same_features(work, features[0], earlier, self.init)
            if earlier.pipeline["fmllr"] and not info.pipeline["fmllr"]:
                say(f"  without fMLLR, as {self._gmm} is not the GMM of {self.init}; --feats-like names that one")
            outside = dict.fromkeys([*info.outside_data, *earlier.outside_data, self.init.resolve().name])
            info = replace(info, outside_data=list(outside))
        check_size(self.config, work.resources.device, info.dim, info.pdfs)
        check_same_features(work, features[1], info, self.train.data)
        with blaming(self.code.values()):
            network, history = self._train(work, device, features, info)
        save_model(work, info, features[0].pipeline, network.state_dict(), history)
        models.copy_transition_model(work, self.train.ali, work.out)
        models.copy_files(self.lang, work.out, "phones.txt")
        if features[0].pipeline.fmllr and models.is_gmm(self._gmm):  # to adapt to new speakers when transcribing
            models.copy_files(self._gmm, work.out / SAT_GMM, "final.mdl", "final.alimdl", "tree")
        for setting in info.code:
            (work.out / code_copy(setting)).parent.mkdir(exist_ok=True)
            (work.out / code_copy(setting)).write_bytes(self.code[setting].source)

    def _train(
        self, work: Work, device: "torch.device", features: Sequence[Features | Encoded], info: ModelInfo
    ) -> tuple["Network", dict[str, Any]]:
        from ..nnet.devices import describe
        from ..nnet.finetune import FinetuneTask, hidden_statistics
        from ..nnet.loop import train

        config = self.config
        frames = self._frames(work, features[0], self.train.ali, device)
        held_out = self._frames(work, features[1], self.cv.ali, device)
        network = self._initial_network(frames, info.pdfs, self._bridge(work, features[0]))
        for each in frames, held_out:
            each.normalise_like(network.mean, network.std)
        say(f"  {config.dropout.effective}, {frames.count:,} frames, {info.pdfs} pdfs, on {describe(device)}")

        cepstra = info.dim if features[0].pipeline.deltas is None else info.raw_dim
        task = FinetuneTask(self.dir.name, network, config, frames.count, held_out, cepstra)
        seed, checkpoint, board = [config.seed, 0], work.keep / "finetune.safetensors", self.board(work)
        for epoch in sorted(set(config.finetune.realign_after)):
            train(task, frames, seed, checkpoint, until=epoch, board=board)
            frames.relabel(self._realign(work, network, features[0], work.keep / f"train.{epoch}.ali"))
            held_out.relabel(self._realign(work, network, features[1], work.keep / f"cv.{epoch}.ali"))
            network.set_priors(frames.label_counts(info.pdfs))
        epochs = train(task, frames, seed, checkpoint, board=board)
        network.set_priors(frames.label_counts(info.pdfs), config.finetune.prior_scale)
        return network, {
            "epochs": epochs,
            "hidden": hidden_statistics(network, held_out),
            "device": describe(device),
            "step": task.updater.name,
            "skipped": len(features[0].data.utt2spk) - len(frames.spans),
        }

    def _frames(self, work: Work, source: Features | Encoded, ali_dir: Path, device: "torch.device") -> "Frames":
        from ..nnet.frames import Frames

        labels = dict(align.read_pdfs(work, ali_dir))
        align.check_aligned(source.data, ali_dir, set(labels))

        def aligned() -> Utterances:
            for key, matrix in source.read(work):
                if key not in labels:
                    continue
                if len(matrix) != len(labels[key]):
                    raise Error(
                        f"utterance {key} has {len(matrix)} frames in {source.data.path} but {len(labels[key])} in "
                        f"{ali_dir}; align these features again"
                    )
                yield key, matrix

        frames = Frames(aligned(), work.tmp, device, self.config.data.memory_gib)
        frames.relabel(labels)
        return frames

    def _bridge(self, work: Work, features: Features | Encoded) -> "Bridge | None":
        """Some frames as the new network reads them, and as the one that it continues did."""
        if not (self.init and self._adapts_anew):
            return None
        import numpy as np

        keys = list(features.data.utt2spk)
        keys = keys[:: 1 + len(keys) // BRIDGE_UTTERANCES]
        before = Features(features.data, replace(Hybrid(self.init).pipeline, fmllr=False))
        new, old = (np.concatenate([matrix for _, matrix in each.read(work, keys)]) for each in (features, before))
        return new, old

    def _initial_network(self, frames: "Frames", pdfs: int, bridge: "Bridge | None" = None) -> "Network":
        from ..nnet import start

        network = start.new_network(self.config, frames, pdfs, self.code)
        if self.dbn:
            start.take_dbn(network, self.dbn)
        if self.init:
            trees = [digests(folder, "tree") for folder in (self.init, self.train.ali)]
            same_tree = bool(trees[0]) and trees[0] == trees[1] and models.same_phones(self.init, self.lang)
            say(f"  continuing {self.init}" + ("" if same_tree else ", with a new output layer for this tree"))
            start.take_network(network, self.init, self.config, self.code, same_tree, bridge)
        return network.to(frames.device)

    def _realign(self, work: Work, network: "Network", source: Features | Encoded, path: Path) -> dict[str, Any]:
        """New labels from the network. They are kept: a resumed run no longer has the network that made them."""
        from ..nnet.inference import outputs
        from ..nnet.parallel import on_rank0

        def labels() -> dict[str, Any]:
            if not path.exists():
                sources = partial(as_sources, work, outputs(network, source.read(work)))
                model = self.train.ali / "final.mdl"
                align.align(work, model, source.data, self.lang, sources).replace(path)
            return dict(align.to_pdfs(work, sh("cat {}", path), self.train.ali))

        return on_rank0(labels)
