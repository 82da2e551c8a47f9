"""A data directory's audio through a pretrained encoder, on the frames of its alignments."""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.config import Config, shown
from ..core.errors import Error
from ..core.files import replacing
from ..core.progress import progress
from ..core.step import Step, Work
from ..kaldi.archives import Utterances
from ..kaldi.data import DataDir
from ..kaldi.features import Pipeline, frame_counts
from ..kaldi.frontend import FrontEnd
from ..kaldi.wavs import Wavs
from ..nnet.hub import EncoderFiles, find_encoder

if TYPE_CHECKING:
    from numpy import ndarray

STORE = "pretrained_features"  # beside the models that share it
UTTERANCES_PER_FILE = 100
MOST_FRAMES_APART = 3  # between a recording's length and that of its features, through rounding


def encoder_for(config: Config, place: str | None = None) -> EncoderFiles:
    files = find_encoder(place or config.features.model)
    if max(config.features.layers) > files.layers:
        raise Error(f"features.layers goes up to {max(config.features.layers)}, and {files.folder} has {files.layers}")
    return files


def audio_of(data: DataDir) -> Wavs:
    if not data.has("wav.scp"):
        raise Error(f"pretrained features are made from audio, and {data} has no wav.scp whose recordings can be found")
    wavs = Wavs(data)
    wavs.entries, wavs.segments  # noqa: B018 (reading them checks them)
    return wavs


@dataclass(frozen=True)
class Encoded:
    """Stands in for kaldi.features.Features. With a `home`, the values are computed once and kept under it."""

    data: DataDir
    config: Config
    files: EncoderFiles
    front_end: FrontEnd  # the GMM's, whose frames we match
    home: Path | None = None
    pipeline: Pipeline = field(default=Pipeline(), init=False)

    @cached_property
    def wavs(self) -> Wavs:
        return audio_of(self.data)

    def encoder_inputs(self) -> list[object]:
        settings = sorted(set(self.config.features.layers)), self.config.precision, self.front_end.rate
        return [self.wavs.inputs(), self.front_end.channel, self.files.digest, *settings]

    def inputs(self) -> list[object]:
        return [*self.encoder_inputs(), self.data.has("feats.scp") and self.data.contents("feats.scp")]

    def encode(self, work: Work, keys: Sequence[str]) -> Utterances:
        """At the encoder's own frame rate, in the order of the recordings."""
        from ..nnet.devices import choose_device, product_type
        from ..nnet.pretrained import load_encoder

        device, front_end = choose_device(work.resources.device), self.front_end
        encoder = load_encoder(self.files, self.config.features.layers, device)
        for key, samples, rate in self.wavs.read(work, keys, front_end.rate, front_end.channel):
            yield key, encoder(samples, rate, front_end.rate, product_type(self.config.precision, device))

    def read(self, work: Work, keys: Iterable[str] | None = None) -> Utterances:
        wanted = sorted(self.data.utt2spk if keys is None else keys)
        counts = frame_counts(work, {key: self.data.feats[key] for key in wanted})
        wanted = [key for key in wanted if counts[key]]
        if self.home:
            settings = self.config.features
            name = re.sub(r"[^\w.-]", "-", f"{Path(settings.model).name}_{shown(settings.layers)}")
            store = Encoding(dir=self.home / STORE / name / self.data.path.absolute().name, encoded=self)
            store.run(work.resources)
            found = store.read(wanted)
        else:
            found = (pair for key in wanted for pair in self.encode(work, [key]))
        return ((key, self._on_kaldis_frames(key, values, counts[key])) for key, values in found)

    def _on_kaldis_frames(self, key: str, values: "ndarray", count: int) -> "ndarray":
        """Each of Kaldi's frames takes the values at its own centre, between the encoder's two nearest."""
        import numpy as np

        options, files = self.front_end.values, self.files
        shift, length = options["frame-shift"] / 1000, options["frame-length"] / 1000
        centres = np.arange(count) * shift + (length if options["snip-edges"] else shift) / 2
        places = (centres * files.rate - files.window / 2) / files.hop
        if abs(places[-1] - (len(values) - 1)) > MOST_FRAMES_APART:
            seconds = len(values) * files.hop / files.rate
            raise Error(
                f"utterance {key} of {self.data} has {seconds:.2f} s of audio, but {count} frames of features; "
                "make the features and alignments again from this audio"
            )
        if not np.isfinite(values).all():
            raise Error(f"{self.config.features.model} gives NaN for utterance {key}; fetch or copy the model again")
        places = places.clip(0, len(values) - 1)
        before, share, values = places.astype(int), (places % 1).astype(np.float32)[:, None], values.astype(np.float32)
        return values[before] * (1 - share) + values[np.minimum(before + 1, len(values) - 1)] * share


@dataclass(frozen=True, kw_only=True)
class Encoding(Step):
    encoded: Encoded

    kind = "encode"

    def inputs(self) -> dict[str, object]:
        return {"audio or encoder": self.encoded.encoder_inputs()}

    def make(self, work: Work) -> None:
        from safetensors.numpy import save

        keys = list(self.encoded.data.utt2spk)
        parts = {
            f"{n}.safetensors": keys[n : n + UTTERANCES_PER_FILE] for n in range(0, len(keys), UTTERANCES_PER_FILE)
        }
        left = {name: part for name, part in parts.items() if not (work.keep / name).exists()}
        done = len(keys) - sum(map(len, left.values()))
        self._check_disk(work, share_left=1 - done / len(keys))
        with progress(self.dir.name, len(keys), done) as report:
            for name, part in left.items():
                values = {}
                for key, matrix in self.encoded.encode(work, part):
                    values[f"utterance {key}"] = matrix
                    report(done := done + 1)
                with replacing(work.keep / name) as partial:
                    partial.write_bytes(save(values))
        for name in parts:
            (work.keep / name).rename(work.out / name)

    def _check_disk(self, work: Work, share_left: float) -> None:
        files, frames = self.encoded.files, sum(frame_counts(work, self.encoded.data.feats).values())
        seconds = frames * self.encoded.front_end.values["frame-shift"] / 1000
        stored, scratch = 2 * files.dim * seconds * files.rate / files.hop, 4 * files.dim * frames
        if (needed := stored * share_left + scratch) > (free := shutil.disk_usage(work.out).free):
            raise Error(
                f"pretrained features for {self.encoded.data} need {needed / 2**30:.1f} GiB, training's scratch file "
                f"included, and the disk of {self.dir} has {free / 2**30:.1f} GiB free"
            )

    def read(self, keys: Sequence[str]) -> Iterator[tuple[str, "ndarray"]]:
        from safetensors import safe_open

        place = {key: number - number % UTTERANCES_PER_FILE for number, key in enumerate(self.encoded.data.utt2spk)}
        for key in keys:
            with safe_open(self.dir / f"{place[key]}.safetensors", "np") as file:
                yield key, file.get_tensor(f"utterance {key}")
