"""data/lang for a corpus: its phones or words, their pronunciations, and the language model."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import Error, some
from ..core.files import read_table, write_lines
from ..core.step import Work
from ..kaldi.align import lang_inputs
from ..kaldi.data import DataDir
from ..kaldi.jobs import run, sh
from ..kaldi.lang import write_bigram
from ..kaldi.models import copy_files
from ..kaldi.word_lang import NOISE, Lexicon, write_word_lang
from . import ngram
from .text import UNKNOWN, capital_i, letters_of, spelling, words_of

MISSING = "missing_words.txt"
# For aligning words that the lang lacks: the rest of the user's lexicon, and a mark that words are spelt.
SPARE_WORDS, SPELT = "spare_lexicon.txt", "spelt"
MOST_UNPRONOUNCEABLE = 0.5  # of the training words


@dataclass(frozen=True)
class Pronouncer:
    """By the user's lexicon, or else by spelling."""

    lexicon: Lexicon | None = None

    def words(self, texts: Sequence[str]) -> list[list[str]]:
        """Of each transcript. They come together, because what a capital stands for depends on the language."""
        return [words_of(text, self.lexicon or ()) for text in map(capital_i(texts), texts)]

    def pronunciations(self, word: str) -> dict[tuple[str, ...], float]:
        if self.lexicon is not None:
            return self.lexicon.get(word, {})
        return {tuple(letters): 1.0} if (letters := letters_of(word)) else {}

    def count_units(self, text: str) -> int:
        """In the shortest way of saying it; 0 if it has no words."""
        words = text.split()
        return (
            sum(min(map(len, self.pronunciations(word)), default=1) for word in words) if set(words) - {UNKNOWN} else 0
        )


def write_words_lang(work: Work, lang: Path, train: DataDir, pronouncer: Pronouncer, lm: Path | None) -> set[str]:
    """For the training words and the language model's: dev and test have no say. Returns the words it can output."""
    counts = Counter(word for text in train.text.values() for word in text if word != UNKNOWN)
    lexicon = {word: found for word in counts if (found := pronouncer.pronunciations(word))}
    if (lost := sum(counts[word] for word in counts.keys() - lexicon)) > MOST_UNPRONOUNCEABLE * counts.total():
        common = [word for word, _ in counts.most_common() if word not in lexicon]
        raise Error(f"the lexicon lacks {lost / counts.total():.0%} of the training words, such as {some(common)}")
    spellings = {}
    if lm:
        heard = {phone for found in lexicon.values() for phones in found for phone in phones}
        # Of "Bill" and "bill", the likelier stands for both.
        unigrams = ngram.unigrams(lm)
        cased = capital_i(unigrams)
        likeliest = {spelling(cased(word)): word for word in sorted(unigrams, key=unigrams.__getitem__)}
        for word, written in likeliest.items():
            found = pronouncer.pronunciations(word) if word not in (ngram.START, ngram.END, UNKNOWN) else {}
            if found and (pronouncer.lexicon is not None or heard.issuperset(*found)):
                lexicon[word], spellings[written] = found, word
    spare = {word: found for word, found in (pronouncer.lexicon or {}).items() if word not in lexicon}
    more_phones = {phone for found in spare.values() for phones in found for phone in phones}
    write_word_lang(work, lang, lexicon | {UNKNOWN: {(NOISE,): 1.0}}, UNKNOWN, more_phones)
    write_lines(lang / SPARE_WORDS, (f"{word} {' '.join(phones)}" for word, found in spare.items() for phones in found))
    if pronouncer.lexicon is None:
        write_lines(lang / SPELT, [])
    return write_grammar(work, lang, train, lm, spellings)


def copy_lang(source: Path, lang: Path) -> None:
    lang_inputs(source)
    copy_files(
        source, lang, *(str(path.relative_to(source)) for kind in ("*", "phones/*") for path in source.glob(kind))
    )


def write_grammar(
    work: Work, lang: Path, train: DataDir, lm: Path | None, spellings: Mapping[str, str] | None = None
) -> set[str]:
    """G.fst, from an ARPA file or from the training text. Returns its words."""
    known = set(read_table(lang / "words.txt")) - {UNKNOWN}
    if lm:
        spellings = spellings if spellings is not None else {w: w for w in ngram.unigrams(lm) if w in known}
        if not set(spellings) - {ngram.START, ngram.END}:
            raise Error(f"{lm} has no word that the lexicon has")
        entries: Iterable[ngram.Entry] = ngram.respelt(ngram.read_arpa(lm), spellings)
        words = set(spellings.values())
    else:
        texts = [[word for word in text if word in known] for text in train.text.values()]
        entries, words = ngram.kneser_ney(texts), {word for text in texts for word in text}
    ngram.write_arpa(entries, arpa := work.folder() / "lm.arpa")
    script = "arpa2fst --disambig-symbol=#0 --read-symbol-table={} {} {}"
    run(work, "grammar", sh(script, lang / "words.txt", arpa, lang / "G.fst"))
    return words


def write_phone_grammar(work: Work, lang: Path, train: DataDir, lm: Path | None) -> None:
    if lm:
        write_grammar(work, lang, train, lm)
    else:
        write_bigram(work, lang, train.text.values())


def report_missing(sets: Mapping[str, DataDir], in_lexicon: set[str], in_lm: set[str], out: Path) -> list[str]:
    """List the words that cannot be recognised, and return a note on their share."""
    counts = {
        name: Counter(w for text in data.text.values() for w in text if w != UNKNOWN) for name, data in sets.items()
    }
    everything = sum(counts.values(), Counter())
    cause = {word: "lexicon" if word not in in_lexicon else "LM" for word in everything if word not in in_lm}
    if not cause:
        return []
    write_lines(out / MISSING, (f"{word} {n} {cause[word]}" for word, n in everything.most_common() if word in cause))
    test, kinds = counts["test"], Counter(cause.values())
    shares = {kind: sum(n for w, n in test.items() if cause.get(w) == kind) / max(test.total(), 1) for kind in kinds}
    found = [
        f"{kinds[kind]:,} from the {kind} ({shares[kind]:.1%} of test words)" for kind in sorted(kinds, reverse=True)
    ]
    examples = some([word for word, _ in everything.most_common() if word in cause])
    return [f"Missing words, listed in data/{MISSING}: {' and '.join(found)}: {examples}."]
