"""A trained network as Kaldi's acoustic model: features in through its own pipeline, log-likelihoods out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.code import Code, blaming
from ..core.errors import Error, tolerate
from ..core.files import digests
from ..core.progress import progress
from ..core.step import Resources, Work, temporary_work
from ..kaldi.archives import Utterances, write_matrices, write_to
from ..kaldi.data import DataDir
from ..kaldi.features import Features, Pipeline, unnormalised_dims
from ..kaldi.frontend import FrontEnd
from ..kaldi.models import is_gmm
from ..kaldi.options import checked
from ..kaldi.search import Parts, Source
from ..nnet.hub import EncoderFiles
from ..nnet.info import INFO, WEIGHTS, ModelInfo
from .encode import Encoded, encoder_for

if TYPE_CHECKING:
    from ..nnet.network import Network

SAT_GMM = "gmm"  # the folder in which a model on fMLLR features keeps the GMM that estimates them
ENCODER = "encoder"  # where a model looks first for its pretrained encoder, on a machine with no network
SAMPLED_UTTERANCES = 20
PLAUSIBLE_SPREAD = 0.4, 2.5  # of normalised inputs: other speakers and rooms stay well inside, other features do not

Tap = Callable[[Utterances], Utterances]  # sees a network's outputs on their way to Kaldi


def front_end_of(info: ModelInfo, source: Path) -> FrontEnd | None:
    return None if info.mfcc is None else FrontEnd(checked(info.mfcc, source), info.feature_kind)


def check_same_features(work: Work, features: Features | Encoded, info: ModelInfo, other: Path) -> None:
    """By all that is recorded of how they were made. `other` is the model or the data that `info` describes."""
    data = features.data

    def wrong(detail: str) -> Error:
        return Error(f"{data} has other features than {other}: {detail}; make them alike")

    if isinstance(features, Encoded):  # only the number of Kaldi's frames matters, and that is checked on reading
        return
    if (raw_dim := next(Features(data).read(work))[1].shape[1]) != info.raw_dim:
        raise wrong(f"{raw_dim} a frame, not {info.raw_dim}")
    theirs = FrontEnd.recorded_in(data.path, raw_dim) if features.pipeline.cmvn is None else FrontEnd.of(data, raw_dim)
    if theirs and (ours := front_end_of(info, other)) and (differences := theirs.differences(ours)):
        raise wrong(differences)
    cmvn = " ".join(info.pipeline["cmvn"] or ())
    # Version 1 of model.json, which has no moments, did not record what CMVN had left alone.
    normalises = info.pipeline["cmvn"] is not None and "--skip-dims" not in cmvn and "--norm-means=f" not in cmvn
    if info.raw_moments and normalises and unnormalised_dims(work, data):
        raise wrong("its cmvn.scp holds --fake statistics")


@dataclass(frozen=True)
class Hybrid:
    dir: Path
    code: Sequence[Code] = ()  # the files that the user has named
    precision: str = "auto"  # "auto" defers to the model's own setting
    device: str = "auto"

    @cached_property
    def info(self) -> ModelInfo:
        return ModelInfo.read(self.dir)

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline.from_json(self.info.pipeline, self.dir / INFO)

    @cached_property
    def network(self) -> "Network":
        from ..nnet.devices import choose_device
        from ..nnet.store import load_network

        # No gradient is computed, but autocast keeps its bf16 copies only of weights that could have one.
        return load_network(self.dir, self.code).to(choose_device(self.device)).requires_grad_()

    def inputs(self) -> list[object]:
        rule = self.info.config.dropout.effective
        # In the words that stamps have always held, so that finished decodings stay so.
        inputs = [self.pipeline.to_json(), f"Dropout(gamma={rule.gamma}, rate={rule.rate})"]
        inputs.append(digests(self.dir, WEIGHTS, "final.mdl"))
        return [*inputs, *sorted(self.info.code.values())]

    @cached_property
    def encoder(self) -> EncoderFiles:
        info, copy = self.info, self.dir / ENCODER
        files = encoder_for(info.config, str(copy) if copy.is_dir() else info.encoder_place)
        if files.digest != info.encoder_digest:
            raise Error(f"{files.folder} is not the encoder that {self.dir} was trained on; put that one in {copy}")
        return files

    def features(
        self, data: DataDir, transform_dir: Path | None = None, home: Path | None = None
    ) -> Features | Encoded:
        """`home` may keep a pretrained encoder's outputs."""
        if self.info.config.on_encoder:
            return Encoded(
                data, self.info.config, self.encoder, front_end_of(self.info, self.dir) or FrontEnd(()), home
            )
        if transform_dir and not self.pipeline.fmllr:
            raise Error(f"{self.dir} was not trained on fMLLR features; leave --transform-dir out")
        return Features(data, self.pipeline, transform_dir)

    def check(self, work: Work, features: Features | Encoded) -> None:
        """Refuse features of another kind: by their record, and in case there is none, by their values."""
        check_same_features(work, features, self.info, self.dir)
        keys = list(features.data.utt2spk)
        self.check_values(features.read(work, keys[:: 1 + len(keys) // SAMPLED_UTTERANCES]), str(features.data))

    def check_values(self, sample: Utterances, name: str, speech: bool = True) -> None:
        """`speech` says that the data is mostly speech, so that too little variation means the wrong features."""
        import numpy as np

        frames = np.concatenate([matrix for _, matrix in sample] or [np.empty((0, self.info.dim))])
        wrong = f"{name} has other features than {self.dir} was trained on"
        if frames.shape[1] != self.info.dim:
            raise Error(f"{wrong}: its pipeline gives {frames.shape[1]} a frame, not {self.info.dim}")
        if len(frames) > 100:
            normalised = (frames - self.network.mean.cpu().numpy()) / self.network.std.cpu().numpy()
            spread, (low, high) = float(np.median(np.sqrt(np.mean(normalised**2, 0)))), PLAUSIBLE_SPREAD
            if spread > high or (speech and spread < low):
                raise Error(f"{wrong}: they vary {spread:.2g} times as much")

    def outputs(self, utterances: Iterable[tuple], posteriors: bool = False) -> Utterances:
        from ..nnet.devices import enough_memory, product_type
        from ..nnet.inference import outputs

        precision = self.info.config.precision if self.precision == "auto" else self.precision
        with enough_memory(), blaming(self.code):
            yield from outputs(self.network, utterances, posteriors, product_type(precision, self.network.mean.device))

    def sources(self, work: Work, features: Features | Encoded, parts: Parts, tap: Tap = iter) -> Iterator[Source]:
        outputs = self.outputs(features.read(work, [key for part in parts for key in part]))
        return as_sources(work, tap(outputs), parts)


def hybrid_in(folder: Path, code: Sequence[Code] = (), precision: str = "auto", device: str = "auto") -> Hybrid | None:
    """None for a GMM. Anything else is taken for a network, and so is refused as not being one of ours."""
    if not (folder / INFO).exists() and (folder / "final.mdl").exists() and is_gmm(folder):
        return None
    return Hybrid(folder, code, precision, device)


def as_sources(work: Work, matrices: Utterances, parts: Parts) -> Iterator[Source]:
    """An archive for each part, written only when asked for: the network runs on one while Kaldi reads another."""
    folder, pending = work.folder(), next(matrices, None)
    for number, part in enumerate(parts):
        with (folder / f"{number}.ark").open("wb") as file:
            while pending and pending[0] <= part[-1]:
                write_matrices(file, [pending])
                pending = next(matrices, None)
        yield Source(folder / f"{number}.ark")


def forward(
    model: Hybrid, features: Features | Encoded, wspecifier: str, resources: Resources, posteriors: bool = False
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
        model.check(work, features)
        write_to(work, wspecifier, counted(model.outputs(features.read(work), posteriors)))
