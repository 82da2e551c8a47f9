"""Audio of any format that soundfile reads, checked to be whole, as 16-bit mono samples."""

import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import soundfile

from ..core.errors import Error

PIECE_SECONDS = 30
PAUSE_SECONDS = 0.2
HEADER_BYTES = 4096
STREAMED_SIZE = 0x7FFF0000  # from here up, a size in a header means "not known"
LOST_SECONDS, LOST_SHARE = 0.1, 0.03  # some recorders count a last buffer or two that they never write
LOUDEST_FLOAT = 16  # floats should end at 1; an edit may take them a little over
FLOOR_BLOCK, SILENT_DEVIATION = 100, 0.5  # in samples, and in steps of 16-bit audio


class Recording:
    """An open file, with the name to call it in messages."""

    def __init__(self, file: soundfile.SoundFile, name: str) -> None:
        self.file, self.name, self.rate, self.length = file, name, file.samplerate, file.frames

    def read(self, count: int = -1, channel: int | None = None) -> np.ndarray:
        """The next `count` samples, or all that are left."""
        left = self.length - self.file.tell()
        wanted = left if count < 0 else min(count, left)
        samples = self.file.read(wanted, dtype="float32", always_2d=True)
        slack = self.length // 50 if self.file.format == "MP3" else 0  # an MP3's length may be an estimate
        if len(samples) < wanted and self.length - self.file.tell() > slack:
            raise _cut_short(self.name)
        return mono(samples, self.name, channel)


def mono(samples: np.ndarray, name: str, channel: int | None = None) -> np.ndarray:
    """From floats between -1 and 1, (time, channels), to 16 bits."""
    if not np.isfinite(samples).all():
        raise Error(f"{name} has NaN or infinite samples; export it again")
    if (peak := np.abs(samples).max(initial=0)) > LOUDEST_FLOAT:
        raise Error(f"{name} has floating-point samples up to {peak:.0f}; scale them to between -1 and 1")
    if channel is not None and channel >= samples.shape[1]:
        raise Error(f"{name} has no channel {channel}; they are counted from 0")
    if channel is not None or samples.shape[1] == 1:
        mixed = samples[:, channel or 0]
    else:
        mixed, energies = samples.mean(axis=1), np.square(samples).sum(axis=0)
        if np.square(mixed).sum() < energies.max() / 10 / len(energies) ** 2:  # one is wired backwards, so they cancel
            mixed = samples[:, energies.argmax()]
    return (mixed * 32768).round().clip(-32768, 32767).astype(np.int16)


def _cut_short(name: str) -> Error:
    return Error(f"{name} is cut short: it holds less audio than its header says; copy it again")


@contextmanager
def opened(path: Path, lowest_rate: float = 0, name: str | None = None) -> Iterator[Recording]:
    name = name or str(path)
    with path.open("rb", buffering=0) as raw:
        header = raw.read(HEADER_BYTES)
        if header.startswith(b"NIST") and b"shorten" in header[:1024]:
            raise Error(f"{name} is SPHERE compressed with shorten; convert it first, with sph2pipe or ffmpeg")
        raw.seek(0)
        try:
            with soundfile.SoundFile(_with_sizes(raw, header) or raw.fileno(), closefd=False) as file:
                if _is_cut_short(file, header):
                    raise _cut_short(name)
                check_rate(file.samplerate, lowest_rate, name)
                if file.frames > 2**62:
                    raise Error(f"{name} does not say how long it is, as when written to a pipe; encode it to a file")
                if file.seekable():
                    yield Recording(file, name)
                    return
                decoded = riff(file.read(file.frames, dtype="int16"), file.samplerate)  # GSM and other telephone codecs
            with soundfile.SoundFile(io.BytesIO(decoded)) as file:
                yield Recording(file, name)
        except soundfile.LibsndfileError as error:
            cause = error.error_string
            raise Error(f"{name} is damaged, or not audio in a format such as WAV, FLAC or SPHERE ({cause})") from None


def check_rate(rate: float, lowest_rate: float, name: str) -> None:
    if rate < lowest_rate:
        raise Error(
            f"{name} is sampled at {rate} Hz, and the model needs {lowest_rate:g} Hz. Upsampling cannot restore the "
            "missing band: use a recording, or a model, of the right rate"
        )


def _with_sizes(raw: IO[bytes], header: bytes) -> IO[bytes] | None:
    """A WAV written to a pipe may give 0 as its size. Kaldi then reads to the end, and libsndfile reads nothing."""
    place = header.find(b"data") + 4
    if not header.startswith(b"RIFF") or place < 4 or header[place : place + 4] != bytes(4):
        return None
    content = bytearray(raw.read())
    content[4:8] = content[place : place + 4] = b"\xff" * 4
    return io.BytesIO(content)


def _is_cut_short(file: soundfile.SoundFile, header: bytes) -> bool:
    """libsndfile opens such a file as a shorter one, and at most notes it in its log."""
    if file.format == "NIST":
        declared = re.search(rb"sample_count -i (\d+)", header)
        return declared is not None and int(declared[1]) > file.frames
    if file.format == "OGG":
        return file.frames > 2**62 or "end-of-stream" in file.extra_info.lower()
    sizes = re.findall(
        r"(?im)^\s*(?:data|SSND|Data Size|riff(?= : .*\nwave\n))\s*: (\d+) \(should be (\d+)", file.extra_info
    )
    allowed = 1 + min(LOST_SHARE, LOST_SECONDS * file.samplerate / max(file.frames, 1))
    return any(int(found) * allowed + 8 < int(declared) < STREAMED_SIZE for declared, found in sizes)


def with_noise_floor(samples: np.ndarray) -> np.ndarray:
    """Kaldi's dither, only where there is digital silence, whose huge negative logs would skew a speaker's mean.

    Kaldi's own would make features depend on how a list is split. This depends on the samples alone.
    """
    whole = len(samples) // FLOOR_BLOCK * FLOOR_BLOCK
    blocks = samples[:whole].reshape(-1, FLOOR_BLOCK).astype(np.float32)
    silent = blocks.std(axis=1) < SILENT_DEVIATION
    if not silent.any():
        return samples
    blocks[silent] += np.random.default_rng(zlib.crc32(samples.tobytes())).normal(size=blocks[silent].shape).round()
    return np.concatenate([blocks.ravel().clip(-32768, 32767).astype(np.int16), samples[whole:]])


def riff(samples: np.ndarray, rate: int) -> bytes:
    """The one format that Kaldi reads."""
    buffer = io.BytesIO()
    soundfile.write(buffer, samples, rate, format="WAV", subtype="PCM_16")
    return buffer.getvalue()


def pieces(recording: Recording, channel: int | None = None) -> Iterator[tuple[float, np.ndarray]]:
    """Start times and samples of pieces of bounded length, each cut at the quietest moment of its last third."""
    size, pause = PIECE_SECONDS * recording.rate, int(PAUSE_SECONDS * recording.rate)
    start, samples = 0, recording.read(size, channel)
    while len(samples) == size:
        earliest = 2 * size // 3
        energy = np.cumsum(samples[earliest : size - pause].astype(np.int64) ** 2)
        cut = earliest + int(np.argmin(energy[pause:] - energy[:-pause])) + pause // 2
        yield start / recording.rate, samples[:cut]
        start, samples = start + cut, np.concatenate([samples[cut:], recording.read(cut, channel)])
    yield start / recording.rate, samples
