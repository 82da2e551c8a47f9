"""The two training steps: from Kaldi's features and alignments to a DBN, and from there to a network.

torch is imported inside the functions that train, so that a finished step is recognised at once.
"""

import os
import shutil
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .config import Config
from .description import DESCRIPTION, WEIGHTS, Description
from .errors import Error
from .files import digests, write_json
from .kaldi import align, models
from .kaldi.archives import Utterances
from .kaldi.data import DataDir
from .kaldi.features import Features, Pipeline
from .kaldi.mfcc import options_of
from .progress import say
from .stamps import Resources, Step, Work, temporary_work

if TYPE_CHECKING:
    import torch

    from .nnet.frames import Frames
    from .nnet.network import Network

HISTORY = "history.json"
GPU_SIZED = 2048  # hidden units


def check_size(config: Config, device_name: str, dim: int = 39, pdfs: int = 183) -> None:
    """Refuse a network that cannot fit, before any work is spent on it."""
    units, weights = config.network.hidden_units, config.network.weights(dim, pdfs)
    # Weights and optimiser state, three times over for checkpoints, and a block of activations.
    needed = weights * (36 if config.finetune.optimizer == "adamw" else 24) + 16 * 8192 * max(units, pdfs)
    if needed < 2**30 and not device_name.startswith("cuda"):
        return
    from .nnet.devices import choose_device, memory

    device = choose_device(device_name)
    for place in device, choose_device("cpu"):
        if needed > memory(place):
            raise Error(
                f"a network of {weights / 1e6:,.0f}M weights needs about {needed / 2**30:,.0f} GiB to train, and "
                f"{place} has {memory(place) / 2**30:,.0f} GiB; lower network.hidden_units or network.hidden_layers"
            )


def run_training(step: Step, resources: Resources) -> bool:
    """Like step.run, but under torchrun every process trains and only the first one writes."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        return step.run(resources)
    from .nnet.devices import choose_device, from_first, rank, team

    def lead(work: Work) -> None:
        from_first(lambda: True)
        step.make(work)

    with team(choose_device(resources.device)):
        if rank() == 0:
            ran = replace(step, make=lead).run(resources)
            return ran or from_first(lambda: False)
        if from_first(lambda: False):
            with temporary_work(resources) as work:
                step.make(work)
        return False


def _describe(work: Work, kind: str, config: Config, features: Features, like: Path | None) -> Description:
    """Look at the first utterance; `like` is the GMM whose pipeline this is."""
    raw_dim = next(Features(features.data).read(work))[1].shape[1]
    dim = next(features.read(work))[1].shape[1]
    if like and dim != (expected := models.info(work, like, "gmm-info")["dimension"]):
        raise Error(
            f"{features.data.path} gives {dim} features through the pipeline of {like}, whose GMM has {expected}; "
            "to use features of another kind as they are, give --raw-feats"
        )
    mfcc = options_of(features.data, raw_dim) if features.pipeline.cmvn is not None else None
    return Description(kind, config, features.pipeline.to_json(), mfcc, raw_dim, dim)


def _save(work: Work, description: Description, pipeline: Pipeline, tensors: dict[str, Any], **history: Any) -> None:
    from .nnet.store import save_tensors

    description.write(work.out)
    save_tensors(work.out, tensors)
    write_json(work.out / HISTORY, history)
    if pipeline.lda:
        shutil.copyfile(pipeline.lda, work.out / "final.mat")


def _on_device(train: Callable[[Work, "torch.device"], None], config: Config) -> Callable[[Work], None]:
    def make(work: Work) -> None:
        from .nnet.devices import choose_device, enough_memory

        device = choose_device(work.resources.device)
        if device.type == "cpu" and config.network.hidden_units >= GPU_SIZED:
            say("  this network is sized for a GPU; on a CPU, try --config conf/cpu.toml or conf/small.toml")
        with enough_memory():
            train(work, device)

    return make


def pretraining_step(data: Path, target: Path, config: Config, feats_like: Path | None) -> Step:
    def features() -> Features:
        return Features(DataDir(data), Pipeline.of_gmm(feats_like) if feats_like else Pipeline(), feats_like)

    def inputs() -> dict[str, object]:
        if not config.pretrain.enabled:
            raise Error("pretrain.enabled is false: leave pretraining out, or set it to true")
        settings = {name: asdict(config)[name] for name in ("seed", "network", "pretrain", "data")}
        return {"features": features().inputs(), **settings}

    def make(work: Work, device: "torch.device") -> None:
        from .nnet.devices import describe
        from .nnet.frames import Frames
        from .nnet.pretrain import pretrain

        source = features()
        description = _describe(work, "dbn", config, source, feats_like)
        check_size(config, work.resources.device, description.dim)
        frames = Frames(source.read(work), work.tmp, device, config.data.memory_gib)
        say(f"  {frames.count:,} frames, on {describe(device)}")
        tensors, histories = pretrain(frames, config, work.keep)
        _save(work, description, source.pipeline, tensors, layers=histories, device=describe(device))

    return Step("pretrain", target, inputs, _on_device(make, config))


@dataclass(frozen=True)
class Finetuning:
    train: Path
    cv: Path
    lang: Path
    ali: Path
    ali_cv: Path
    target: Path
    config: Config
    dbn: Path | None = None
    raw_feats: bool = False

    def step(self) -> Step:
        return Step("train", self.target, self._inputs, _on_device(self._make, self.config))

    def _features(self) -> tuple[Features, Features]:
        if self.dbn:
            made = Description.read(self.dbn, "dbn")
            pipeline = Pipeline.from_json(made.pipeline, self.dbn / DESCRIPTION)
            if made.config.network != self.config.network:
                raise Error(f"{self.dbn} was pretrained with other [network] settings; give both steps the same ones")
            if self.raw_feats and pipeline != Pipeline():
                raise Error(f"{self.dbn} has a feature pipeline; for --raw-feats, pretrain without --feats-like")
        else:
            pipeline = Pipeline() if self.raw_feats else Pipeline.of_gmm(self.ali)
        return Features(DataDir(self.train), pipeline, self.ali), Features(DataDir(self.cv), pipeline, self.ali_cv)

    def _inputs(self) -> dict[str, object]:
        sources = self._features()
        models.check_same_tree(self.ali, self.ali_cv)
        models.check_same_phones(self.lang, self.ali)
        settings = {name: asdict(self.config)[name] for name in ("seed", "network", "finetune", "noise", "data")}
        realigned = sources if self.config.finetune.realign_after else ()
        return {
            "features": [source.inputs() for source in sources],
            "alignments": [align.alignment_inputs(folder) for folder in (self.ali, self.ali_cv)],
            "transcripts": [(source.data.text, align.lang_inputs(self.lang)) for source in realigned],
            "DBN": self.dbn and digests(self.dbn, WEIGHTS),
            "dropout": asdict(self.config.dropout.rule),
            **settings,
        }

    def _make(self, work: Work, device: "torch.device") -> None:
        from .nnet.devices import describe
        from .nnet.finetune import FinetuneCourse, hidden_statistics
        from .nnet.loop import train

        config, sources = self.config, self._features()
        pipeline, counts = sources[0].pipeline, models.info(work, self.ali)
        if counts != models.info(work, self.ali_cv):
            raise Error(f"{self.ali} and {self.ali_cv} come from different trees; align both sets with one GMM")
        like = None if self.dbn or self.raw_feats else self.ali
        description = replace(_describe(work, "network", config, sources[0], like), pdfs=counts["pdfs"])
        check_size(config, work.resources.device, description.dim, description.pdfs)
        sets = [self._frames(work, *pair, device) for pair in zip(sources, (self.ali, self.ali_cv), strict=True)]
        frames, held_out = sets
        if held_out.dim != frames.dim:
            raise Error(f"{self.train} has {frames.dim} features and {self.cv} has {held_out.dim}; make them alike")
        network = self._initial_network(frames, description.pdfs)
        for each in sets:
            each.normalise_like(network.mean, network.std)
        say(f"  {config.dropout}, {frames.count:,} frames, {description.pdfs} pdfs, on {describe(device)}")

        cepstra = description.dim if pipeline.deltas is None else description.raw_dim
        course = FinetuneCourse(self.target.name, network, held_out, config, cepstra)
        seed, checkpoint = [config.seed, 0], work.keep / "finetune.safetensors"
        for epoch in sorted(set(config.finetune.realign_after)):
            train(course, frames, seed, checkpoint, until=epoch)
            for name, source, each in zip(("train", "cv"), sources, sets, strict=True):
                each.relabel(self._realign(work, network, source, work.keep / f"{name}.{epoch}.ali"))
            network.set_priors(frames.label_counts(description.pdfs))
        epochs = train(course, frames, seed, checkpoint)

        hidden = hidden_statistics(network, held_out)
        _save(work, description, pipeline, network.state_dict(), epochs=epochs, hidden=hidden, device=describe(device))
        models.copy_transition_model(work, self.ali, work.out)
        models.copy_files(self.lang, work.out, "phones.txt")

    def _frames(self, work: Work, source: Features, ali_dir: Path, device: "torch.device") -> "Frames":
        from .nnet.frames import Frames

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

    def _initial_network(self, frames: "Frames", pdfs: int) -> "Network":
        import torch

        from .nnet.network import Network
        from .nnet.store import load_tensors

        network = Network(self.config.network, self.config.dropout, frames.dim, pdfs).requires_grad_(False).eval()
        network.set_priors(frames.label_counts(pdfs))
        network.randomise(torch.Generator().manual_seed(self.config.seed))
        start = load_tensors(self.dbn) if self.dbn else {"mean": frames.mean, "std": frames.std}
        if len(start["mean"]) != frames.dim:
            raise Error(
                f"{self.dbn} was pretrained on {len(start['mean'])} features, but {self.train} gives {frames.dim}"
            )
        network.load_state_dict(start, strict=False)  # a DBN has visible biases and no output layer
        return network.to(frames.device)

    def _realign(self, work: Work, network: "Network", source: Features, path: Path) -> dict[str, Any]:
        """New labels from the network. They are kept: a resumed run no longer has the network that made them."""
        from .hybrid import shard_archives
        from .kaldi.jobs import sh
        from .nnet.devices import from_first
        from .nnet.inference import outputs

        def labels() -> dict[str, Any]:
            if not path.exists():
                archives = shard_archives(work, outputs(network, source.read(work)), align.parts(source.data))
                commands = (sh("cat {} && rm {}", archive, archive) for archive in archives)
                align.align(work, "align-compiled-mapped", self.ali, source.data, self.lang, commands).replace(path)
            return dict(align.to_pdfs(work, sh("cat {}", path), self.ali))

        return from_first(labels)
