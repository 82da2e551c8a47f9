"""From audio files to phones or words."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .decoding import SCORE
from .description import DESCRIPTION
from .errors import Error, warn
from .files import read_json, write_table
from .hybrid import Hybrid, shard_archives
from .kaldi import audio, mfcc, models, search
from .kaldi.data import DataDir, shards, write_speakers
from .kaldi.features import Features
from .kaldi.jobs import writing
from .kaldi.lang import silent_words
from .kaldi.options import Options, checked, number
from .scoring import weight_of
from .stamps import Work

PIECES_PER_JOB = 10
SHORTEST_SECONDS = 0.05


@dataclass(frozen=True)
class Word:
    text: str
    start: float = 0.0  # known only when times were asked for
    duration: float = 0.0


def transcribe(work: Work, model: Hybrid, graph: Path, files: Sequence[Path], times: bool) -> list[list[Word]]:
    """The words of each file. A file is one speaker, cut into pieces so that memory does not grow with its length."""
    options = _mfcc_options(model)
    models.check_graph(work, graph, model.dir)
    data, starts = _make_features(work, files, options)
    results: list[list[Word]] = [[] for _ in files]
    settings = model.description.config.decode
    tuned = model.dir / "decode_dev" / SCORE
    weight = weight_of(read_json(tuned)["setting"]) if tuned.exists() else 1 / settings.acoustic_scale
    parts = shards(list(starts), PIECES_PER_JOB)
    archives = shard_archives(work, model.outputs(work, Features(data, model.pipeline), speech=False), parts)
    sources = map(search.Source, archives)
    tables = search.best_paths(work, graph, model.dir, sources, len(parts), [weight], settings.beam)[weight]
    hypotheses, shift = search.hypotheses(graph, tables), number(options, "frame-shift", 10) / 1000

    found = [(key, Word(word)) for key, words in hypotheses.items() for word in words]
    if times:
        timed = (row for table in tables for row in search.word_times(work, graph, model.dir, table, shift))
        found = [(key, Word(word, starts[key] + start, length)) for key, start, length, word in timed]
    silent = silent_words(graph)
    for key, word in found:
        results[int(data.utt2spk[key])] += [] if word.text in silent else [word]
    for key in sorted(starts.keys() - hypotheses.keys()):
        warn(f"{files[int(data.utt2spk[key])]}: the piece from {starts[key]:.1f} s could not be decoded")
    return results


def _mfcc_options(model: Hybrid) -> Options:
    if model.pipeline.fmllr:
        raise Error(
            f"{model.dir} reads fMLLR features, whose transforms take a GMM pass over each speaker; "
            "train on a speaker-independent system such as tri2, or use decode.py with --transform-dir"
        )
    if model.description.mfcc is None:
        raise Error(
            f"{model.dir} was trained on features that we cannot make from audio (taken as they were, or with no "
            "matching conf/mfcc.conf); compute them with your own scripts and use decode.py"
        )
    return checked(model.description.mfcc, model.dir / DESCRIPTION)


def _make_features(work: Work, files: Sequence[Path], options: Options) -> tuple[DataDir, dict[str, float]]:
    folder, starts, rate = work.folder(), {}, number(options, "sample-frequency", 16000)
    for path in files:  # find a bad file before spending time on the good ones
        with audio.opened(path, rate) as file:
            if file.frames < SHORTEST_SECONDS * file.samplerate:
                warn(f"{path} is too short to hold speech")
    with writing(work, "mfcc", f"{mfcc.command(options)} ark:- ark:- | {mfcc.indexed(folder, 'mfcc')}") as stream:
        for index, path in enumerate(files):
            with audio.opened(path, rate) as file:
                for piece, (start, samples) in enumerate(audio.pieces(file)):
                    if len(samples) >= SHORTEST_SECONDS * file.samplerate:
                        starts[key := f"{index:07}-{piece:07}"] = start
                        stream.write(f"{key} ".encode() + audio.riff(_with_noise_floor(samples), file.samplerate))
        if not starts:
            raise Error("none of the files is long enough to hold speech")
    write_table(folder / "feats.scp", mfcc.index(folder, ["mfcc"]))
    write_speakers(folder, {key: key.split("-")[0] for key in starts})
    return DataDir(folder, shown=files[0] if len(files) == 1 else Path("the audio")), starts


def _with_noise_floor(samples: np.ndarray) -> np.ndarray:
    """No model has heard digital silence, and its huge negative logs would skew the file's mean."""
    blocks = samples[: len(samples) // 100 * 100].reshape(-1, 100)
    silent = ~blocks.any(axis=1)
    blocks[silent] = np.random.default_rng(0).integers(-2, 3, blocks[silent].shape)
    return samples
