"""The Python interface to audio: load a model once, then transcribe and align."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from ..core.code import Name, read_code
from ..core.config import Decode
from ..core.errors import Error, warn
from ..core.step import Resources, Work, temporary_work
from ..kaldi import fmllr, models, times
from ..kaldi.data import DataDir, shards
from ..kaldi.features import Features
from ..kaldi.lang import silent_words
from ..kaldi.search import Graph, Search
from ..report.scoring import weight_of
from ..steps.hybrid import Hybrid
from . import tuning
from .acoustic import AcousticModel
from .aligner import Aligner
from .batch import Audio
from .spans import Alignment, Span, Transcript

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
        self.model = AcousticModel(self.dir, read_code(code), self.resources.device)
        self.search_settings = self.model.hybrid.info.config.decode if self.model.hybrid else Decode()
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
            batch = self.model.batch(work, [Audio(audio, rate)], whole=True)
            if not batch.pieces:
                raise batch.faults.get(0, Error("the audio is too short to have features"))
            features = self._adapted(work, batch.data)
            read = self.model.hybrid.features(batch.data, features.transform_dir) if self.model.hybrid else features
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
                results = self._aligner(work, pairs[first : first + RECORDINGS_AT_ONCE])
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
    def _aligner(self) -> Aligner:
        if not self._lang:
            raise Error(f"we cannot tell which lang goes with {self.dir}; name one, or copy it to {self.dir / 'lang'}")
        with temporary_work(self.resources) as work:
            return Aligner(work, self.model, self._lang)

    @cached_property
    def _silent(self) -> set[str]:
        return silent_words(self.graph.dir) | {"<eps>"}

    def _network(self) -> Hybrid:
        if not self.model.hybrid:
            raise Error(f"{self.dir} is a GMM, and only a network has posteriors and hidden layers")
        return self.model.hybrid

    def _adapted(self, work: Work, data: DataDir) -> Features:
        features = Features(data, self.model.pipeline)
        if not features.pipeline.fmllr:
            return features
        return fmllr.adapt_to_own_output(work, features, self.model.gmm, self.graph.dir)

    def _transcribe(self, work: Work, recordings: Sequence[Audio], with_times: bool) -> list[Transcript | Error]:
        graph, batch = self.graph, self.model.batch(work, recordings, whole=False)
        results, model = [Transcript([]) for _ in recordings], self.model.mdl
        if batch.pieces:
            search = Search(work, graph.dir, model, partial(self.model.sources, work, self._adapted(work, batch.data)))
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
                    words = [self.model.span(graph.words[word], piece, a, b, frames) for word, a, b in timed[key]]
                results[piece.recording].words.extend(word for word in words if word.text not in self._silent)
        return [batch.faults.get(number, result) for number, result in enumerate(results)]


def _only(results: Iterator[Result | Error]) -> Result:
    (result,) = results
    if isinstance(result, Error):
        raise result
    return result
