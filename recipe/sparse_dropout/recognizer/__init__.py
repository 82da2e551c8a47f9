"""The Python interface to audio: load a model once, then transcribe and align."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..core.config import Decode
from ..core.errors import Error, some, warn
from ..core.files import read_table, write_table
from ..core.step import Resources, Work, temporary_work
from ..kaldi import align, fmllr, models, times
from ..kaldi.data import DataDir, shards, write_speakers
from ..kaldi.features import Features, Pipeline
from ..kaldi.frontend import FrontEnd
from ..kaldi.lang import silent_words
from ..kaldi.search import BestPath, Graph, Parts, Search, Source, gmm_sources
from ..kaldi.wavs import Wavs
from ..nnet.info import INFO
from ..report.scoring import weight_of
from ..steps.hybrid import SAT_GMM, Hybrid, front_end_of
from . import tuning
from .batch import Audio, Batch, Piece
from .spans import Alignment, Span, Transcript
from .vocabulary import Vocabulary

Name = str | PathLike[str]
Samples = Name | np.ndarray
Result = TypeVar("Result")
PIECES_PER_JOB = 20
RECORDINGS_AT_ONCE = 1000


class Recognizer:
    """A trained network, or one of the recipe's GMMs, ready for audio. Its methods raise sparse_dropout.Error.

    The graph, the lang and the language-model weight default to those that the model was tuned with. `code` names the
    file of any rule or network of your own. Audio is a file, or an array with its rate.
    """

    def __init__(
        self, model: Name, graph: Name | None = None, lang: Name | None = None, *, lm_weight: float | None = None,
        code: Name | Sequence[Name] | None = None, device: str = "auto", resources: Resources | None = None,
    ) -> None:  # fmt: skip
        self.dir, self.resources = Path(model).absolute(), resources or Resources(device=device)
        self.hybrid: Hybrid | None = None
        if (self.dir / INFO).exists() or not (self.dir / "final.mdl").exists() or not models.is_gmm(self.dir):
            from ..nnet.store import read_code

            self.hybrid = Hybrid(self.dir, read_code(code), device=self.resources.device)
            self.pipeline, front_end = self.hybrid.pipeline, front_end_of(self.hybrid.info, self.dir / INFO)
            self.gmm, self.search_settings = self.dir / SAT_GMM, self.hybrid.info.config.decode
            self.hybrid.network  # noqa: B018 (loaded now, so that a fault shows now)
        else:
            self.pipeline, front_end = Pipeline.of_gmm(self.dir), FrontEnd.recorded_in(self.dir)
            self.gmm, self.search_settings = self.dir, Decode()
        if front_end is None:
            raise Error(
                f"{model} was trained on features that we cannot make from audio, as their options were not recorded "
                "in conf/; compute them with your own scripts and use decode.py"
            )
        if self.pipeline.fmllr and not (self.gmm / "final.mdl").exists():
            raise Error(
                f"{model} reads fMLLR features; copy its GMM's final.mdl, final.alimdl and tree into {self.gmm}"
            )
        self.front_end = front_end
        tuned = tuning.tuned_on(self.dir, Path(graph) if graph else None)
        self._graph = Path(graph).absolute() if graph else tuning.find_graph(self.dir, tuned)
        self._lang = Path(lang).absolute() if lang else tuning.find_lang(self.dir, tuned)
        self.lm_weight = lm_weight or (weight_of(tuned.setting) if tuned else 1 / self.search_settings.acoustic_scale)

    def transcribe(self, audio: Samples, rate: int | None = None) -> Transcript:
        return _only(self.transcribe_all([Audio(audio, rate)]))

    def align(self, audio: Samples, text: str, rate: int | None = None) -> Alignment:
        return _only(self.align_all([(Audio(audio, rate), text)]))

    def posteriors(self, audio: Samples, rate: int | None = None) -> np.ndarray:
        """The probability of each HMM state: (frames, pdfs)."""
        ((_, matrix),) = self._network().outputs([("the audio", self.features(audio, rate))], posteriors=True)
        return matrix

    def hidden(self, audio: Samples, rate: int | None = None, *, layer: int = -1) -> np.ndarray:
        """A hidden layer's outputs: (frames, units). Layers are counted as in a list, from 0."""
        import torch

        network = self._network().network
        with torch.no_grad():
            layers = network.hidden_outputs(network.normalised(self.features(audio, rate)))
        if not -len(layers) <= layer < len(layers):
            raise Error(f"{self.dir} has {len(layers)} hidden layers, and so no layer {layer}")
        return layers[layer].cpu().numpy()

    def features(self, audio: Samples, rate: int | None = None) -> np.ndarray:
        """What the model reads, and what `load_model`'s network takes: (frames, dim)."""
        with temporary_work(self.resources) as work:
            batch = self._batch(work, [Audio(audio, rate)], whole=True)
            if not batch.pieces:
                raise batch.faults.get(0, Error("the audio is too short to have features"))
            features = self._adapted(work, batch.data)
            read = self.hybrid.features(batch.data, features.transform_dir) if self.hybrid else features
            ((_, matrix),) = read.read(work)
        return matrix

    def transcribe_all(self, recordings: Sequence[Audio], with_times: bool = True) -> Iterator[Transcript | Error]:
        """A result for each recording, in order. One that is bad gives its Error, and does not stop the rest."""
        for first in range(0, len(recordings), RECORDINGS_AT_ONCE):
            with temporary_work(self.resources) as work:
                results = self._transcribe(work, recordings[first : first + RECORDINGS_AT_ONCE], with_times)
            yield from results

    def align_all(self, pairs: Sequence[tuple[Audio, str]]) -> Iterator[Alignment | Error]:
        for first in range(0, len(pairs), RECORDINGS_AT_ONCE):
            with temporary_work(self.resources) as work:
                results = self._align(work, pairs[first : first + RECORDINGS_AT_ONCE])
            yield from results

    @cached_property
    def graph(self) -> Graph:
        if not self._graph:
            raise Error(
                f"we cannot tell which graph goes with {self.dir}; name one, or copy it to {self.dir / 'graph'}"
            )
        with temporary_work(self.resources) as work:
            models.check_graph(work, self._graph, self.dir)
        return Graph(self._graph)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        if not self._lang:
            raise Error(f"we cannot tell which lang goes with {self.dir}; name one, or copy it to {self.dir / 'lang'}")
        models.check_same_phones(self._lang, self.dir)
        return Vocabulary(self._lang)

    @cached_property
    def _silent(self) -> set[str]:
        return silent_words(self.graph.dir) | {"<eps>"}

    def _network(self) -> Hybrid:
        if not self.hybrid:
            raise Error(f"{self.dir} is a GMM, and only a network has posteriors and hidden layers")
        return self.hybrid

    def _adapted(self, work: Work, data: DataDir) -> Features:
        features = Features(data, self.pipeline)
        return fmllr.adapt_to_own_output(work, features, self.gmm, self.graph.dir) if self.pipeline.fmllr else features

    def _sources(self, work: Work, features: Features, parts: Parts) -> Iterator[Source]:
        if not self.hybrid:
            return gmm_sources(work, features, parts)
        return self.hybrid.sources(work, self.hybrid.features(features.data, features.transform_dir), parts)

    def _batch(self, work: Work, recordings: Sequence[Audio], whole: bool) -> Batch:
        on_encoder = bool(self.hybrid and self.hybrid.info.config.on_encoder)
        return Batch(work, recordings, self.front_end, whole, keep_audio=on_encoder)

    def _span(self, text: str, piece: Piece, first: int, after: int, frames: int) -> Span:
        options = self.front_end.values
        shift, window = options["frame-shift"] / 1000, options["frame-length"] / 1000
        # Frame i is centred half a window after i shifts, so frames' edges are later than Kaldi's CTMs say.
        lag = (window - shift) / 2 if options["snip-edges"] else 0

        def time(frame: int) -> float:
            inside = min(piece.start + frame * shift + lag, piece.end)
            return round(piece.start if frame == 0 else piece.end if frame >= frames else inside, 4)

        return Span(text, time(first), time(after))

    def _transcribe(self, work: Work, recordings: Sequence[Audio], with_times: bool) -> list[Transcript | Error]:
        graph, batch = self.graph, self._batch(work, recordings, whole=False)
        results, model = [Transcript([]) for _ in recordings], self.dir / "final.mdl"
        if batch.pieces:
            search = Search(work, graph.dir, model, partial(self._sources, work, self._adapted(work, batch.data)))
            parts, weight = shards(list(batch.pieces), PIECES_PER_JOB), self.lm_weight
            paths = search.best_paths(parts, [weight], self.search_settings.beam, frames=with_times)[weight]
            timed = times.word_frames(work, graph.dir, model, paths) if with_times and paths else {}
            for key, piece in batch.pieces.items():
                if key not in paths:
                    warn(f"{recordings[piece.recording]}: the piece from {piece.start:.1f} s could not be decoded")
                    continue
                words = [Span(word) for word in graph.spell(paths[key].word_ids)]
                if with_times:
                    frames = len(paths[key].transition_ids.split())
                    words = [self._span(graph.words[word], piece, a, b, frames) for word, a, b in timed[key]]
                results[piece.recording].words.extend(word for word in words if word.text not in self._silent)
        return [batch.faults.get(number, result) for number, result in enumerate(results)]

    def _align(self, work: Work, pairs: Sequence[tuple[Audio, str]]) -> list[Alignment | Error]:
        vocabulary, batch = self.vocabulary, self._batch(work, [audio for audio, _ in pairs], whole=True)
        results: dict[int, Alignment | Error] = dict(batch.faults)
        texts = {}
        for key, piece in batch.pieces.items():
            audio, text = pairs[piece.recording]
            unknown = [word for word in vocabulary.tokens(text) if not vocabulary.can_say(word)]
            if not (tokens := vocabulary.tokens(text)):
                results[piece.recording] = Error(f"the transcript of {audio} has no words")
            elif unknown and (not vocabulary.noise or len(unknown) == len(tokens)):
                results[piece.recording] = Error(
                    f"the transcript of {audio} has {some(unknown)}, which {vocabulary.lang} lacks"
                )
            else:
                texts[key] = tokens
        if texts:
            for key, found in self._align_texts(work, batch, texts).items():
                results[batch.pieces[key].recording] = found
                if found.unknown:
                    name = pairs[batch.pieces[key].recording][0]
                    warn(f"{name}: aligned as noise, for want of a pronunciation: {', '.join(found.unknown)}")
        misfit = "the transcript of {} does not fit its audio; is it too long, or of another recording?"
        return [results.get(number) or Error(misfit.format(audio)) for number, (audio, _) in enumerate(pairs)]

    def _align_texts(self, work: Work, batch: Batch, texts: dict[str, list[str]]) -> dict[str, Alignment]:
        vocabulary, folder, model = self.vocabulary, work.folder(), self.dir / "final.mdl"
        said = {
            key: [w if vocabulary.can_say(w) else str(vocabulary.noise) for w in text] for key, text in texts.items()
        }
        lang = vocabulary.lang_for(work, (word for text in said.values() for word in text))
        write_speakers(folder, {key: batch.data.utt2spk[key] for key in texts})
        write_table(folder / "feats.scp", {key: batch.data.feats[key] for key in texts})
        Wavs(batch.data).write_subset_if_found(folder, list(texts))
        write_table(folder / "text", {key: " ".join(text) for key, text in said.items()})
        features = Features(DataDir(folder, batch.data.shown), self.pipeline)
        if self.pipeline.fmllr:
            features = fmllr.adapt_to_transcripts(work, features, self.gmm, lang, vocabulary.lang)
        sources = self._sources(work, features, align.parts(features.data))
        frames = read_table(align.align(work, model, features.data, lang, sources))
        if not frames:
            return {}
        ids = read_table(lang / "words.txt")
        paths = {key: BestPath(" ".join(ids[word] for word in said[key]), frames[key]) for key in frames}
        words, phones = times.word_frames(work, lang, model, paths), times.phone_frames(work, model, paths)
        names = {number: re.sub(r"_[BEIS]$", "", phone) for phone, number in vocabulary.phones.items()}
        found = {}
        for key in paths:
            span = partial(self._span, piece=batch.pieces[key], frames=phones[key][-1][2])
            if len(words[key]) == len(texts[key]):
                found[key] = Alignment(
                    words=[
                        span(text, first=a, after=b) for text, (_, a, b) in zip(texts[key], words[key], strict=True)
                    ],
                    phones=[span(names[phone], first=a, after=b) for phone, a, b in phones[key]],
                    unknown=sorted({word for word in texts[key] if not vocabulary.can_say(word)}),
                )
        return found


def _only(results: Iterator[Result | Error]) -> Result:
    (result,) = results
    if isinstance(result, Error):
        raise result
    return result
