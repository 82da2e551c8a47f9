"""Forced alignment of recordings with their transcripts."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from ..core.errors import Error, some, warn
from ..core.files import read_table, write_table
from ..core.step import Work
from ..kaldi import align, fmllr, models, times
from ..kaldi.data import DataDir, write_speakers
from ..kaldi.features import Features
from ..kaldi.search import BestPath
from ..kaldi.wavs import Wavs
from .acoustic import AcousticModel
from .batch import Audio, Batch
from .edges import sharpened
from .fit import MOST_SHORTFALL, Fit
from .spans import Alignment
from .vocabulary import Vocabulary

UTTERANCES_PER_JOB = 50  # few, so that little is left for Kaldi to do when the network has finished


class Aligner:
    def __init__(self, work: Work, model: AcousticModel, lang: Path) -> None:
        models.check_same_phones(lang, model.dir)
        self.model, self.vocabulary = model, Vocabulary(lang)
        # A GMM has no Fit: scoring all its states would take many times as long as aligning.
        self.phone_pdfs = models.phone_pdfs(work, model.dir, lang) if model.hybrid else None

    def __call__(self, work: Work, pairs: Sequence[tuple[Audio, str]]) -> list[Alignment | Error]:
        batch = self.model.batch(work, [audio for audio, _ in pairs], whole=True)
        results: dict[int, Alignment | Error] = dict(batch.faults)
        texts = {}
        for key, piece in batch.pieces.items():
            try:
                texts[key] = self._tokens(*pairs[piece.recording])
            except Error as error:
                results[piece.recording] = error
        for key, found in self._align(work, batch, texts).items() if texts else ():
            results[batch.pieces[key].recording] = found
            audio, _ = pairs[batch.pieces[key].recording]
            if found.unknown:
                warn(f"{audio}: aligned as noise, for want of a pronunciation: {', '.join(found.unknown)}")
            if found.doubtful:
                warn(f"{audio} does not sound like its transcript; is that of another recording?")
        misfit = "the transcript of {} does not fit its audio; is it too long, or of another recording?"
        return [results.get(number) or Error(misfit.format(audio)) for number, (audio, _) in enumerate(pairs)]

    def _tokens(self, audio: Audio, text: str) -> list[str]:
        vocabulary = self.vocabulary
        if not (tokens := vocabulary.tokens(text)):
            raise Error(f"the transcript of {audio} has no words")
        unknown = [word for word in tokens if not vocabulary.can_say(word)]
        if unknown and (not vocabulary.noise or len(unknown) == len(tokens)):
            raise Error(f"the transcript of {audio} has {some(unknown)}, which {vocabulary.lang} lacks")
        return tokens

    def _align(self, work: Work, batch: Batch, texts: dict[str, list[str]]) -> dict[str, Alignment]:
        model, vocabulary = self.model, self.vocabulary
        said = {
            key: [w if vocabulary.can_say(w) else str(vocabulary.noise) for w in text] for key, text in texts.items()
        }
        lang = vocabulary.lang_for(work, (word for text in said.values() for word in text))
        data = _data_of(work, batch, said)
        fit = Fit(self.phone_pdfs, vocabulary.pause, vocabulary.noise_phones) if self.phone_pdfs else None
        if not (frames := self._search(work, data, lang, fit)):
            return {}
        ids = read_table(lang / "words.txt")
        paths = {key: BestPath(" ".join(ids[word] for word in said[key]), frames[key]) for key in frames}
        word_times, phone_times = (
            times.word_frames(work, lang, model.mdl, paths),
            times.phone_frames(work, model.mdl, paths),
        )
        names = {number: models.without_position(phone) for phone, number in vocabulary.phones.items()}
        found = {}
        for key, features in Features(data).read(work, paths):
            if len(word_times[key]) != len(texts[key]):
                continue
            words = [(text, a, b) for text, (_, a, b) in zip(texts[key], word_times[key], strict=True)]
            phones = [(names[phone], a, b) for phone, a, b in phone_times[key]]
            piece, length = batch.pieces[key], len(features)
            edge = sharpened([0, *(after for *_, after in phones)], features, model.front_end)
            found[key] = Alignment(
                words=[model.span(text, piece, edge[a], edge[b], length) for text, a, b in words],
                phones=[model.span(text, piece, edge[a], edge[b], length) for text, a, b in phones],
                unknown=sorted({word for word in texts[key] if not vocabulary.can_say(word)}),
                doubtful=fit is not None and fit.shortfall(key, phones) > MOST_SHORTFALL,
            )
        return found

    def _search(self, work: Work, data: DataDir, lang: Path, fit: Fit | None) -> dict[str, str]:
        """Transition ids."""
        model, features = self.model, Features(data, self.model.pipeline)
        if model.pipeline.fmllr:
            features = fmllr.adapt_to_transcripts(work, features, model.gmm, lang, self.vocabulary.lang)
        sources = partial(model.sources, work, features, tap=fit.noting if fit else iter)
        return read_table(align.align(work, model.mdl, data, lang, sources, UTTERANCES_PER_JOB))


def _data_of(work: Work, batch: Batch, texts: dict[str, list[str]]) -> DataDir:
    """The batch's pieces that have a transcript."""
    folder = work.folder()
    write_speakers(folder, {key: batch.data.utt2spk[key] for key in texts})
    write_table(folder / "feats.scp", {key: batch.data.feats[key] for key in texts})
    Wavs(batch.data).write_subset_if_found(folder, list(texts))
    write_table(folder / "text", {key: " ".join(text) for key, text in texts.items()})
    return DataDir(folder, batch.data.shown)
