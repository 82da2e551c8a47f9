"""A lang directory's words, for aligning transcripts as people type them."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from ..core.files import fields, read_rows, read_table, read_text, write_table
from ..core.step import Work
from ..corpora.language import SPARE_WORDS, SPELT
from ..corpora.setup import units_of_lang
from ..corpora.text import capital_i, letters_of, spelling, words_of
from ..kaldi.align import lang_inputs
from ..kaldi.models import copy_files, without_position
from ..kaldi.word_lang import compile_lexicon, placed


class Vocabulary:
    def __init__(self, lang: Path) -> None:
        lang_inputs(lang)
        self.lang, self.ids, self.phones = lang, read_table(lang / "words.txt"), read_table(lang / "phones.txt")
        self.are_phones = not (lang / SPARE_WORDS).exists() and units_of_lang(lang) == "phones"
        self.cased = capital_i(self.ids)
        self.spellings = {spelling(self.cased(word)): word for word in self.ids}
        self.spare: dict[str, list[list[str]]] = {}
        for _, (word, *phones) in read_rows(lang / SPARE_WORDS) if (lang / SPARE_WORDS).exists() else ():
            self.spare.setdefault(word, []).append(placed(phones))
        self.known = self.spellings.keys() | self.spare.keys()
        has_noise = (lang / "oov.txt").exists() and not self.are_phones
        self.noise = read_text(lang / "oov.txt").strip() if has_noise else None
        self.pause = read_text(lang / "phones/optional_silence.txt").strip()
        self.noise_phones = set(map(without_position, fields(read_text(lang / "phones/silence.txt")))) - {self.pause}

    def tokens(self, text: str) -> list[str]:
        """Phones are never normalised."""
        if self.are_phones:
            return fields(text)
        return [self.spellings.get(word, word) for word in words_of(self.cased(text), self.known)]

    def _extra(self, word: str) -> list[list[str]]:
        """Pronunciations of a word that the graph has no use for: from the rest of the lexicon, or by its letters."""
        if (self.lang / SPELT).exists() and (letters := letters_of(word)):
            return [placed(letters)] if self.phones.keys() >= set(placed(letters)) else []
        return self.spare.get(word, [])

    def can_say(self, word: str) -> bool:
        return (word in self.ids and word not in ("<eps>", "#0")) or bool(self._extra(word))

    @cached_property
    def _lexicon(self) -> dict[str, list[list[str]]]:
        lexicon: dict[str, list[list[str]]] = {}
        for _, (word, _, *phones) in read_rows(self.lang / "phones/align_lexicon.txt"):
            lexicon.setdefault(word, []).append(phones)
        return lexicon

    def lang_for(self, work: Work, words: Iterable[str]) -> Path:
        """A lang with these words. If it is one of ours, they are all that it has, which makes it quick to load."""
        if not (self.lang / SPARE_WORDS).exists():
            return self.lang
        lang, words = work.folder(), sorted(set(words))
        ids = {word: str(number) for number, word in enumerate(["<eps>", *words])}
        write_table(lang / "words.txt", ids)
        entries = [(word, phones, 1.0) for word in words for phones in self._lexicon.get(word) or self._extra(word)]
        compile_lexicon(work, lang / "L.fst", entries, self.phones, ids)
        copy_files(self.lang, lang, "phones/disambig.int", "phones/word_boundary.int")
        return lang
