"""Transcripts as people type them, turned into words; and words into letters, for want of a lexicon."""

import re
import unicodedata
from collections.abc import Callable, Container, Iterable

UNKNOWN = "<unk>"  # stands for a word that cannot be pronounced, and for a noise
APOSTROPHES = str.maketrans(
    dict.fromkeys("’‘`´", "'") | {"İ": "i", "‐": "-", "‑": "-", "\ufeff": "", "\u00ad": "", "\u200b": " "}
)
NOT_SPOKEN = {"<s>", "</s>", "<sil>", "<eps>", "!sil"}
BRACKETED = r"\[[^\[\]]*\]|<[^<>]*>|\{[^{}]*\}"
# Scripts written without spaces, in which a character is about a syllable: kana and Han.
SYLLABIC = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\U00020000-\U0003ffff"
TURKIC_SHARE = 0.01  # of characters: a few Turkish names in another language stay under it


def spelling(word: str) -> str:
    """The one form in which transcripts, lexicons and language models are matched."""
    return unicodedata.normalize("NFC", word.translate(APOSTROPHES).lower())


def capital_i(texts: Iterable[str]) -> Callable[[str], str]:
    """What to do to these texts before `spelling`. In Turkish and its kin, I is the capital of ı, and İ that of i."""
    joined = "".join(texts)
    is_turkic = joined.count("ı") + joined.count("İ") > TURKIC_SHARE * len(joined)
    return (lambda text: re.sub(r"(?<![<!]S)I", "ı", text)) if is_turkic else str  # <SIL> is no Turkish


def _is_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN" or character in "\u200c\u200d"  # joiners shape some scripts


def words_of(text: str, known: Container[str] = ()) -> list[str]:
    """Without capitals or punctuation, except that a word which is `known` stays as it is, like "a.m." or "'em"."""
    words = []
    for token in re.findall(rf"{BRACKETED}|(?:(?!{BRACKETED})\S)+", spelling(text)):
        if token in NOT_SPOKEN:
            continue
        ends_a_sentence = token.endswith(".") and token.count(".") == 1 and token[:-1] in known  # "in." is also an inch
        if token in known and not ends_a_sentence and any(map(_is_letter, token)):
            words.append(token)
        elif re.fullmatch(BRACKETED, token):
            words.append(UNKNOWN)
        else:
            # Between digits, a point or a comma is part of the number.
            marks = {match.start() for match in re.finditer(r"(?<=\d)[.,:](?=\d)", token)}
            kept = "".join(c if _is_letter(c) or c in "'-" or i in marks else " " for i, c in enumerate(token))
            words += [word for piece in re.split(r" |--+", kept) for word in _within(piece, known)]
    return words


def _within(piece: str, known: Container[str]) -> list[str]:
    bare = piece.strip("'-")
    if not bare.strip("\u200c\u200d\ufe0f"):  # what is left of an emoji
        return []
    # The modifier letter ʼ is a consonant in many languages, and an apostrophe only where the lexicon says so.
    if found := next((form for form in (piece, bare, bare.replace("ʼ", "'")) if form in known), None):
        return [found]
    if "-" in bare and all(part in known for part in bare.split("-")):
        return bare.split("-")
    return [word for part in re.findall(f"[{SYLLABIC}]|[^{SYLLABIC}]+", bare) if (word := part.strip("'-"))]


def letters_of(word: str) -> list[str]:
    """An accent or a tone mark stays with its letter. A Hangul syllable is its two or three letters."""
    if word == UNKNOWN:
        return []
    spelt = re.sub("[\uac00-\ud7a3]", lambda syllable: unicodedata.normalize("NFD", syllable[0]), word)
    return re.findall(".[\u0300-\u036f]*", "".join(c for c in spelt if unicodedata.category(c)[0] in "LMN"))
