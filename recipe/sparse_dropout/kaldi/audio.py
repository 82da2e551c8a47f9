"""Audio files of any common format, as the 16-bit mono RIFF that Kaldi reads."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile

from ..errors import Error

PIECE_SECONDS = 30
PAUSE_SECONDS = 0.2


@contextmanager
def opened(path: Path, lowest_rate: float) -> Iterator[soundfile.SoundFile]:
    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw.fileno(), closefd=False) as file:
            if file.samplerate < lowest_rate:
                raise Error(
                    f"{path} is sampled at {file.samplerate} Hz, and the model needs {lowest_rate:g} Hz. Upsampling "
                    "cannot restore the missing band: use a recording, or a model, of the right rate"
                )
            yield file
    except soundfile.LibsndfileError as error:
        raise Error(
            f"{path} is damaged, or not audio in a format such as WAV, FLAC or SPHERE ({error.error_string})"
        ) from None


def read(file: soundfile.SoundFile, frames: int = -1) -> np.ndarray:
    samples = file.read(frames, dtype="float32", always_2d=True).mean(axis=1)
    if not np.isfinite(samples).all():
        raise Error("the audio has NaN or infinite samples; export it again")
    return (samples * 32768).round().clip(-32768, 32767).astype(np.int16)


def riff(samples: np.ndarray, rate: int) -> bytes:
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, format="WAV", subtype="PCM_16")
    return buffer.getvalue()


def pieces(file: soundfile.SoundFile) -> Iterator[tuple[float, np.ndarray]]:
    """Start times and samples of pieces of bounded length, each cut at the quietest moment of its last third."""
    size, pause = PIECE_SECONDS * file.samplerate, int(PAUSE_SECONDS * file.samplerate)
    start, samples = 0, read(file, size)
    while len(samples) == size:
        earliest = 2 * size // 3
        energy = np.cumsum(samples[earliest : size - pause].astype(np.int64) ** 2)
        cut = earliest + int(np.argmin(energy[pause:] - energy[:-pause])) + pause // 2
        yield start / file.samplerate, samples[:cut]
        start, samples = start + cut, np.concatenate([samples[cut:], read(file, cut)])
    yield start / file.samplerate, samples
