"""A trained network as Kaldi's acoustic model: features in through its own pipeline, log-likelihoods out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from .description import DESCRIPTION, WEIGHTS, Description
from .errors import Error, tolerate
from .files import digests
from .kaldi.archives import Utterances, write_matrices, write_to
from .kaldi.data import DataDir
from .kaldi.features import Features, Pipeline
from .kaldi.mfcc import options_of, same_kind
from .progress import progress
from .stamps import Resources, Work, temporary_work

SAMPLED_UTTERANCES = 20
PLAUSIBLE_SPREAD = 0.4, 2.5  # of normalised inputs: other speakers and rooms stay well inside, other features do not


@dataclass(frozen=True)
class Hybrid:
    dir: Path

    @cached_property
    def description(self) -> Description:
        return Description.read(self.dir, "network")

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline.from_json(self.description.pipeline, self.dir / DESCRIPTION)

    def inputs(self) -> list[object]:
        return [self.pipeline.to_json(), self.description.config.dropout.rule, digests(self.dir, WEIGHTS, "final.mdl")]

    def features(self, data: Path, transform_dir: Path | None) -> Features:
        if transform_dir and not self.pipeline.fmllr:
            raise Error(f"{self.dir} was not trained on fMLLR features; leave --transform-dir out")
        return Features(DataDir(data), self.pipeline, transform_dir)

    def outputs(
        self, work: Work, features: Features, posteriors: bool = False, fp32: bool = False, speech: bool = True
    ) -> Utterances:
        """`speech` says that the data is mostly speech, so that too little variation means the wrong features."""
        import numpy as np
        import torch

        from .nnet.devices import choose_device, enough_memory
        from .nnet.inference import outputs
        from .nnet.store import load_model

        def wrong(detail: str) -> Error:
            return Error(f"{features.data.path} has other features than {self.dir} was trained on: {detail}")

        made = self.description
        if (raw_dim := next(Features(features.data).read(work))[1].shape[1]) != made.raw_dim:
            raise wrong(f"{raw_dim} a frame, not {made.raw_dim}")
        if (
            made.mfcc is not None
            and (theirs := options_of(features.data, raw_dim))
            and not same_kind(theirs, made.mfcc)
        ):
            raise wrong(f"their MFCC options are {' '.join(theirs)}, not {' '.join(made.mfcc)}")
        network = load_model(self.dir, choose_device(work.resources.device))
        if fp32:
            torch.set_float32_matmul_precision("highest")
        utterances = features.read(work)
        sample = list(islice(utterances, SAMPLED_UTTERANCES))
        frames = np.concatenate([matrix for _, matrix in sample])
        if frames.shape[1] != made.dim:
            raise wrong(f"its pipeline gives {frames.shape[1]} a frame, not {made.dim}")
        normalised = (frames - network.mean.cpu().numpy()) / network.std.cpu().numpy()
        spread, (low, high) = float(np.median(np.sqrt(np.mean(normalised**2, 0)))), PLAUSIBLE_SPREAD
        if len(frames) > 100 and (spread > high or (speech and spread < low)):
            raise wrong(f"they vary {spread:.2g} times as much")
        with enough_memory():
            yield from outputs(network, chain(sample, utterances), posteriors)


def shard_archives(work: Work, matrices: Utterances, parts: Sequence[Sequence[str]]) -> Iterator[Path]:
    """An archive for each part, written only when asked for: the network runs on one while Kaldi reads another."""
    folder, pending = work.folder(), next(matrices, None)
    for number, part in enumerate(parts):
        with (folder / f"{number}.ark").open("wb") as file:
            while pending and pending[0] <= part[-1]:
                write_matrices(file, [pending])
                pending = next(matrices, None)
        yield folder / f"{number}.ark"


def forward(
    model: Hybrid, features: Features, wspecifier: str, resources: Resources, posteriors: bool, fp32: bool
) -> None:
    def counted(matrices: Utterances) -> Utterances:
        left = dict(features.data.utt2spk)
        with progress("forward", total := len(left)) as report:
            for key, matrix in matrices:
                del left[key]
                report(total - len(left))
                yield key, matrix
        tolerate(list(left), total, f"of {features.data} have no frames", "they are left out", "Check feats.scp")

    with temporary_work(resources) as work:
        write_to(work, wspecifier, counted(model.outputs(work, features, posteriors, fp32)))
