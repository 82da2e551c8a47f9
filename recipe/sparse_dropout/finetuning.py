"""The fine-tuning step: from Kaldi's features and alignments to a model directory."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .config import Config
from .description import DESCRIPTION, WEIGHTS, Description
from .errors import Error
from .files import digests
from .hybrid import shard_archives
from .kaldi import align, models
from .kaldi.archives import Utterances
from .kaldi.data import DataDir
from .kaldi.features import Features, Pipeline
from .kaldi.jobs import sh
from .progress import say
from .stamps import Step, Work
from .training import check_size, new_description, on_device, save

if TYPE_CHECKING:
    import torch

    from .nnet.frames import Frames
    from .nnet.network import Network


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
        return Step("train", self.target, self._inputs, on_device(self._make, self.config))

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
        pipeline, counts = sources[0].pipeline, models.shared_info(work, self.ali, self.ali_cv)
        like = None if self.dbn or self.raw_feats else self.ali
        description = replace(new_description(work, "network", config, sources[0], like), pdfs=counts["pdfs"])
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
        network.set_priors(frames.label_counts(description.pdfs), config.finetune.prior_scale)

        hidden = hidden_statistics(network, held_out)
        save(work, description, pipeline, network.state_dict(), epochs=epochs, hidden=hidden, device=describe(device))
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
        from .nnet.devices import from_first
        from .nnet.inference import outputs

        def labels() -> dict[str, Any]:
            if not path.exists():
                archives = shard_archives(work, outputs(network, source.read(work)), align.parts(source.data))
                commands = (sh("cat {} && rm {}", archive, archive) for archive in archives)
                align.align(work, "align-compiled-mapped", self.ali, source.data, self.lang, commands).replace(path)
            return dict(align.to_pdfs(work, sh("cat {}", path), self.ali))

        return from_first(labels)
