"""A corpus becomes data/{train,dev,test,lang}, with a record of what was found and how it is scored."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ..core.errors import Error, some
from ..core.files import digest, digests, fields, fingerprint, read_table, read_text, replacing, write_table
from ..core.progress import say
from ..core.stamp import Stamp
from ..core.step import Step, Work
from ..corpora import language, setup, speechocean, timit
from ..corpora.folder import TEXT, read_folder
from ..corpora.kinds import AUDIO, kind_of, walk
from ..corpora.lexicon import read_lexicon
from ..corpora.manifests import named_files, read_manifests
from ..corpora.record import SETS, Corpus, CorpusRecord
from ..corpora.text import BRACKETED, UNKNOWN
from ..corpora.timit_sample import sample_dir
from ..corpora.utterances import Skips, usable, write_sets
from ..kaldi.data import DataDir
from ..kaldi.lang import silent_words, write_phone_lang
from ..report.scoring import Convention

SILENCE_NAMES = "sil", "SIL", "h#", "<sil>", "!SIL", "pau"
TIMIT_PHONES = 61
LISTS = "*/wav.scp", "*/feats.scp", "*/cmvn.scp", "*/recordings.jsonl"  # these name files by their full paths


@dataclass(frozen=True, kw_only=True)
class Preparation(Step):
    corpus: Corpus
    phone_map: Path  # folds TIMIT's phones for scoring

    kind = "prepare"
    editable = True

    def inputs(self) -> dict[str, object]:
        corpus = self.corpus
        inputs = {"corpus": str(corpus.path), "corpus files": self._signatures, "phone map": read_table(self.phone_map)}
        files = {"lexicon": corpus.lexicon, "language model": corpus.lm}
        inputs |= {name: (lambda path=path: digest(path)) for name, path in files.items() if path}
        return inputs | ({"units": corpus.units} if corpus.units else {})

    def _signatures(self) -> object:
        """Sizes and times stand in for digests where there are thousands of files. A false alarm changes nothing."""
        root, kind = self.corpus.path or sample_dir(), kind_of(self.corpus.path)
        if kind == "timit":
            return timit.signatures(root)
        if kind == "kaldi":
            return setup.signatures(root)
        if kind == "speechocean762":
            return digests(root, *speechocean.LISTS)
        paths = (folder / name for folder, names in walk(root) for name in names)
        wanted = named_files(root) if kind == "manifests" else (p for p in paths if p.suffix.lower() in {*AUDIO, *TEXT})
        return [(str(p), os.path.exists(p) and (p.stat().st_size, p.stat().st_ctime_ns)) for p in wanted]

    def make(self, work: Work) -> None:
        corpus, kind, skips = self.corpus, kind_of(self.corpus.path), Skips()
        lexicon = read_lexicon(corpus.lexicon, skips) if corpus.lexicon else None
        pronouncer = language.Pronouncer(lexicon)
        options = {name: str(value) for name, value in vars(corpus).items() if value and name != "path"}
        record = CorpusRecord(
            corpus=str(corpus.path) if corpus.path else None, kind=kind, conventions={}, options=options
        )
        try:
            if kind == "timit":
                record = self._timit(work, record)
            elif kind == "kaldi":
                record = self._setup(work, record, pronouncer)
            elif kind == "speechocean762":
                record = self._speechocean(work, record)
            else:
                record = self._recordings(work, record, pronouncer, skips)
        finally:  # what was skipped may be why it failed
            skipped = skips.report(work.out, self.dir)
        record = replace(record, notes=record.notes + skipped)
        vocabulary = {token for text in DataDir(work.out / "train").text.values() for token in text}
        for line in [f"{len(vocabulary):,} different {record.units} in train", *record.notes]:
            say(f"  {line}")
        record.write(work.out)

    def _only_phones(self, what: str) -> None:
        if self.corpus.lexicon or self.corpus.units == "words":
            raise Error(f"{what} transcribed in phones, so --lexicon and --units words do not apply")

    def _timit(self, work: Work, record: CorpusRecord) -> CorpusRecord:
        self._only_phones("TIMIT is")
        if len(fold := read_table(self.phone_map)) != TIMIT_PHONES:
            raise Error(f"{self.phone_map} has {len(fold)} lines; it needs one for each of TIMIT's 61 phones")
        kind, rate = timit.prepare(self.corpus.path or sample_dir(), set(fold), work.out, self.dir.resolve())
        write_phone_lang(work, work.out / "lang", fold, silence="h#", optional_silence=False)
        language.write_phone_grammar(work, work.out / "lang", DataDir(work.out / "train"), self.corpus.lm)
        scoring = {"Kaldi s5": Convention(fold), "edge silences removed": Convention(fold, trim="sil")}
        return replace(record, kind=kind, rate=rate, conventions=_as_json(scoring))

    def _speechocean(self, work: Work, record: CorpusRecord) -> CorpusRecord:
        self._only_phones("speechocean762 is taken as")
        speechocean.prepare(Path(str(record.corpus)), work.out)
        return self._phones(work, record, None)

    def _setup(self, work: Work, record: CorpusRecord, pronouncer: language.Pronouncer) -> CorpusRecord:
        root = Path(str(record.corpus))
        notes, rate = setup.import_sets(work, root)
        record, sets = replace(record, notes=notes, rate=rate), _sets(work)
        theirs = root / "data/lang" if (root / "data/lang").exists() and not self.corpus.lexicon else None
        tokens = (token for text in sets["train"].text.values() for token in text)
        units = self.corpus.units or ("words" if self.corpus.lexicon else None)
        if theirs:
            language.copy_lang(theirs, work.out / "lang")
        if (
            units or (setup.units_of_lang(theirs) if theirs else setup.units_of_text(tokens, root / "data"))
        ) == "phones":
            return self._phones(work, record, theirs)
        if theirs:
            return self._words(work, record, None)
        for data in sets.values():
            texts = pronouncer.words([" ".join(text) for text in data.text.values()])
            write_table(data.path / "text", dict(zip(data.text, map(" ".join, texts), strict=True)))
        return self._words(work, record, pronouncer)

    def _recordings(
        self, work: Work, record: CorpusRecord, pronouncer: language.Pronouncer, skips: Skips
    ) -> CorpusRecord:
        root, are_phones, rendered = Path(str(record.corpus)), self.corpus.units == "phones", work.out / "wav"
        found = read_folder(root, skips) if record.kind == "folder" else read_manifests(root, rendered, skips)
        typed = [each.text for each in found]
        texts = map(fields, typed) if are_phones else pronouncer.words(typed)
        found = [replace(each, text=" ".join(text)) for each, text in zip(found, texts, strict=True)]
        count_units = (lambda text: len(fields(text))) if are_phones else pronouncer.count_units
        kept, rate = usable(found, count_units, skips, work.resources.nj)
        home = self.dir.resolve() / rendered.name
        kept = [replace(each, audio=home / each.audio.name) if each.audio.parent == rendered else each for each in kept]
        notes, lines = write_sets(kept, work.out)
        for line in lines:
            say(f"  {line}")
        record = replace(record, notes=notes, rate=rate)
        return self._phones(work, record, None) if are_phones else self._words(work, record, pronouncer)

    def _phones(self, work: Work, record: CorpusRecord, their_lang: Path | None) -> CorpusRecord:
        self._only_phones("the corpus is")
        sets, lang = _sets(work), work.out / "lang"
        phones = {phone for data in sets.values() for text in data.text.values() for phone in text}
        if not their_lang:
            silence = next((name for name in SILENCE_NAMES if name in phones), "sil")
            write_phone_lang(work, lang, phones, silence, optional_silence=True)
        elif unknown := sorted(phones - set(read_table(lang / "words.txt"))):
            raise Error(
                f"the transcripts in {their_lang.parent} have {some(unknown)}, which {their_lang}/words.txt lacks"
            )
        language.write_phone_grammar(work, lang, sets["train"], self.corpus.lm)
        return replace(record, conventions=_as_json({"silence unscored": Convention.ignoring(silent_words(lang))}))

    def _words(self, work: Work, record: CorpusRecord, pronouncer: language.Pronouncer | None) -> CorpusRecord:
        """With no `pronouncer`, the setup's own lang is in place."""
        sets, lang = _sets(work), work.out / "lang"
        if pronouncer:
            in_lm = language.write_words_lang(work, lang, sets["train"], pronouncer, self.corpus.lm)
            said = {word for data in sets.values() for text in data.text.values() for word in text}
            in_lexicon = {word for word in said if pronouncer.pronunciations(word)}
        else:
            in_lm = in_lexicon = set(read_table(lang / "words.txt"))
            if self.corpus.lm or not (lang / "G.fst").exists():
                in_lm = language.write_grammar(work, lang, sets["train"], self.corpus.lm)
        notes = record.notes + language.report_missing(sets, in_lexicon, in_lm, work.out)
        tokens = {
            *read_table(lang / "words.txt"),
            *(w for data in sets.values() for t in data.text.values() for w in t),
        }
        noises = {token for token in tokens - {"<eps>", "<s>", "</s>"} if re.fullmatch(BRACKETED, token)}
        words = Convention.ignoring({*silent_words(lang), UNKNOWN, *noises})
        scoring = {"words": words, "characters": replace(words, characters=True)}
        return replace(record, units="words", notes=notes, conventions=_as_json(scoring))


def _sets(work: Work) -> dict[str, DataDir]:
    return {name: DataDir(work.out / name) for name in SETS}


def _as_json(scoring: Mapping[str, Convention]) -> dict[str, dict]:
    return {name: convention.to_json() for name, convention in scoring.items()}


def follow_move(data: Path) -> None:
    """After the work directory is moved or copied, point the lists at its own files again. Users' edits stay."""
    stamp, here = Stamp.read(data / "prepare.stamp.json"), str(data.resolve())
    if not stamp.place or stamp.place == fingerprint(here):
        return

    def moved(match: re.Match[str]) -> str:
        # The stamp keeps a fingerprint of the old place, which tells our paths from any that the user put there.
        ends = [found.end() for found in re.finditer(r"/data(?=/)", match[0])]
        end = next((end for end in ends if fingerprint(match[0][:end]) == stamp.place), None)
        return match[0] if end is None else here + match[0][end:]

    owners = [Stamp.read(path) for path in sorted(data.glob("features_*.stamp.json"))] + [stamp]
    for path in (path for pattern in LISTS for path in data.glob(pattern)):
        name = str(path.relative_to(data))
        intact = [owner for owner in owners if owner.is_as_written(name)]
        pattern = r'(?<="source": ")/[^"]*' if path.suffix == ".jsonl" else r"(?m)(?<= )/.*$"
        with replacing(path) as partial:
            partial.write_text(re.sub(pattern, moved, read_text(path)), encoding="utf-8")
        for owner in intact:
            owner.files[name] = digest(path)
    for owner in owners:
        replace(owner, place=fingerprint(here)).write()
