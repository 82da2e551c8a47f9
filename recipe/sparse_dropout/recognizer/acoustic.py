"""A network or a GMM, with what it takes to get from audio to its input, and from its frames back to seconds."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..core.code import Code
from ..core.errors import Error
from ..core.step import Work
from ..kaldi.features import Features, Pipeline
from ..kaldi.frontend import FrontEnd
from ..kaldi.search import Parts, Source, gmm_sources
from ..nnet.info import INFO
from ..steps.hybrid import SAT_GMM, Tap, front_end_of, hybrid_in
from .batch import Audio, Batch, Piece
from .spans import Span


class AcousticModel:
    def __init__(self, folder: Path, code: Sequence[Code], device: str) -> None:
        self.dir, self.mdl = folder, folder / "final.mdl"
        self.hybrid = hybrid_in(folder, code, device=device)
        if self.hybrid:
            self.pipeline, front_end = self.hybrid.pipeline, front_end_of(self.hybrid.info, folder / INFO)
            self.hybrid.network  # noqa: B018 (loaded now, so that a fault shows now)
        else:
            self.pipeline, front_end = Pipeline.of_gmm(folder), FrontEnd.recorded_in(folder)
        if front_end is None:
            raise Error(
                f"{folder} was trained on features that we cannot make from audio, as their options were not recorded "
                "in conf/; compute them with your own scripts and use decode.py"
            )
        self.front_end = front_end
        self.gmm = folder / SAT_GMM if self.hybrid else folder  # estimates any fMLLR transforms
        if self.pipeline.fmllr and not (self.gmm / "final.mdl").exists():
            raise Error(
                f"{folder} reads fMLLR features; copy its GMM's final.mdl, final.alimdl and tree into {self.gmm}"
            )

    def batch(self, work: Work, recordings: Sequence[Audio], whole: bool) -> Batch:
        on_encoder = bool(self.hybrid and self.hybrid.info.config.on_encoder)
        return Batch(work, recordings, self.front_end, whole, keep_audio=on_encoder)

    def sources(self, work: Work, features: Features, parts: Parts, tap: Tap = iter) -> Iterator[Source]:
        if not self.hybrid:
            return gmm_sources(work, features, parts)
        return self.hybrid.sources(work, self.hybrid.features(features.data, features.transform_dir), parts, tap)

    def span(self, text: str, piece: Piece, first: float, after: float, frames: int) -> Span:
        """Of the frames from `first` up to `after`, in a piece that has `frames` of them."""
        options = self.front_end.values
        shift, window = options["frame-shift"] / 1000, options["frame-length"] / 1000
        # Frame i is centred half a window after i shifts, so frames' edges are later than Kaldi's CTMs say.
        lag = (window - shift) / 2 if options["snip-edges"] else 0

        def time(frame: float) -> float:
            inside = min(piece.start + frame * shift + lag, piece.end)
            return round(piece.start if frame == 0 else piece.end if frame >= frames else inside, 4)

        return Span(text, time(first), time(after))
