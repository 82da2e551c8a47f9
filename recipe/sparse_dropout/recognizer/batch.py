"""Some recordings as a Kaldi data directory. Unless told, each is a speaker, and independent of the others."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from ..core.errors import Error, warn
from ..core.files import write_table
from ..core.step import Work
from ..kaldi import audio
from ..kaldi.data import DataDir, write_speakers
from ..kaldi.frontend import FrontEnd

SHORTEST_SECONDS = 0.05
LONGEST_WHOLE_SECONDS = 600


@dataclass(frozen=True)
class Audio:
    """A file or a part of one, or samples with their rate."""

    source: "str | PathLike[str] | np.ndarray"
    rate: int | None = None
    start: float = 0.0
    end: float | None = None
    speaker: str | None = None  # recordings of one speaker share a mean and a transform

    def __str__(self) -> str:
        name = str(self.source) if isinstance(self.source, str | PathLike) else "the audio"
        return name if self.end is None else f"{name} at {self.start:.2f} s"

    def pieces(self, work: Work, front_end: FrontEnd, whole: bool) -> Iterator[tuple[float, np.ndarray, int]]:
        """Start time, samples and rate. Unless wanted `whole`, long audio is cut at pauses."""
        path = Path(self.source) if isinstance(self.source, str | PathLike) else self._as_file(work, front_end)
        with audio.opened(path, front_end.rate, str(self)) as recording:
            if not whole:
                yield from ((*piece, recording.rate) for piece in audio.pieces(recording, front_end.channel))
                return
            first, last = (
                round(self.start * recording.rate),
                round((self.end or 0) * recording.rate) or recording.length,
            )
            if first >= recording.length > 0:
                raise Error(f"{self} lies beyond the end of the recording")
            if last - first > LONGEST_WHOLE_SECONDS * recording.rate:
                raise Error(f"{self} is over {LONGEST_WHOLE_SECONDS} s long; mark its utterances in a TextGrid")
            if first:
                recording.file.seek(first)
            yield self.start, recording.read(last - first, front_end.channel), recording.rate

    def _as_file(self, work: Work, front_end: FrontEnd) -> Path:
        samples = np.asarray(self.source)
        if not self.rate or samples.ndim not in (1, 2) or not (samples.dtype.kind == "f" or samples.dtype == np.int16):
            raise Error(
                "give a file, or an array of floats or int16, shaped (samples) or (samples, channels), and its rate"
            )
        if samples.ndim == 1:
            samples = samples[:, None]
        elif 0 < samples.shape[0] < samples.shape[1]:  # channels first, as torchaudio has them
            samples = samples.T
        scale = 32768 if samples.dtype == np.int16 else 1
        mixed = audio.mono(samples.astype(np.float32) / scale, str(self), front_end.channel)
        (path := work.folder() / "audio.wav").write_bytes(audio.riff(mixed, int(self.rate)))
        return path


@dataclass(frozen=True)
class Piece:
    recording: int  # its place in the batch
    start: float
    end: float


class Batch:
    def __init__(
        self, work: Work, recordings: Sequence[Audio], front_end: FrontEnd, whole: bool, keep_audio: bool = False
    ) -> None:
        self.whole = whole
        self.pieces: dict[str, Piece] = {}
        self.faults: dict[int, Error] = {}
        folder, jobs = work.folder(), min(work.resources.nj, len(recordings))

        def samples(job: int) -> Iterator[tuple[str, np.ndarray, int]]:
            for number in range(job, len(recordings), jobs):
                try:
                    pieces = recordings[number].pieces(work, front_end, whole)
                    for key, piece, rate in self._cut(number, pieces, str(recordings[number])):
                        if keep_audio:  # in every channel that the options might name
                            channels = np.tile(piece[:, None], 1 + (front_end.channel or 0))
                            (folder / f"{key}.wav").write_bytes(audio.riff(channels, rate))
                        yield key, piece, rate
                except OSError as error:
                    self.faults[number] = Error(f"{recordings[number]}: {error.strerror}")
                except Error as error:
                    self.faults[number] = error

        with ThreadPoolExecutor(jobs) as pool:
            tables = list(
                pool.map(lambda job: front_end.compute(work, samples(job), folder, f"feats.{job}"), range(jobs))
            )
        self.pieces = {key: piece for key, piece in sorted(self.pieces.items()) if piece.recording not in self.faults}
        write_table(
            folder / "feats.scp", {key: entry for t in tables for key, entry in t.items() if key in self.pieces}
        )
        if keep_audio:
            write_table(folder / "wav.scp", {key: folder / f"{key}.wav" for key in self.pieces})
        first: dict[str | int, int] = {}
        speakers = [first.setdefault(each.speaker or number, number) for number, each in enumerate(recordings)]
        write_speakers(folder, {key: f"{speakers[piece.recording]:07}" for key, piece in self.pieces.items()})
        self.data = DataDir(folder, shown=Path(str(recordings[0]) if len(recordings) == 1 else "the audio"))

    def _cut(
        self, number: int, pieces: Iterator[tuple[float, np.ndarray, int]], name: str
    ) -> Iterator[tuple[str, np.ndarray, int]]:
        for place, (start, samples, rate) in enumerate(pieces):
            if len(samples) >= SHORTEST_SECONDS * rate:
                if not self.whole and samples.min() == samples.max():  # its mean removed, silence would pass for speech
                    continue
                self.pieces[key := f"{number:07}-{place:07}"] = Piece(number, start, start + len(samples) / rate)
                yield key, samples, rate
            elif not place:
                warn(f"{name} is too short to hold speech")
