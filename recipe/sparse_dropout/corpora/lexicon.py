"""Pronunciation dictionaries: Kaldi's, CMUdict's and the Montreal Forced Aligner's."""

import re
from pathlib import Path

from ..core.errors import Error
from ..kaldi.word_lang import NOISE, SILENCE, Lexicon
from .text import NOT_SPOKEN, capital_i, spelling
from .utterances import Skips

MOST_NUMBERS = 4  # MFA gives a pronunciation's probability, then three figures on silence
MOST_MALFORMED = 0.2
RESERVED = re.compile(r"<eps>|#\d+")


def _has_figures(after_word: list[str]) -> bool:
    """All of MFA's, some of which a spreadsheet may have turned from 1.0 into 1."""
    figures = after_word[:MOST_NUMBERS]
    numeric = all(re.fullmatch(r"\d*\.?\d+(e-?\d+)?", figure) for figure in figures)
    return len(after_word) > MOST_NUMBERS and numeric and "." in "".join(figures[1:])


def read_lexicon(path: Path, skips: Skips) -> Lexicon:
    # CMUdict has a few lines in Latin-1. They are skipped like any other bad line.
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    rows = {number: re.sub(r"\s#(\s.*|$)", "", line).split() for number, line in enumerate(lines, 1)}
    rows = {
        number: row for number, row in rows.items() if row and not row[0].startswith(";;") and row[0] not in ("#", "##")
    }
    # In X-SAMPA a phone may be a digit, so a bare 1 is a probability only where nearly every line has one.
    weighted = sum(bool(re.fullmatch(r"[\d.e-]+", "".join(row[1:2]))) for row in rows.values()) > 0.9 * len(rows)
    number_form = re.compile(r"\d*\.\d+(e-?\d+)?|\d\.?e-?\d+" + (r"|\d+" if weighted else ""))
    cased = capital_i(row[0] for row in rows.values())
    lexicon: Lexicon = {}
    malformed = []
    for number, (word, *phones) in rows.items():
        count = MOST_NUMBERS if _has_figures(phones) else int(bool(phones and number_form.fullmatch(phones[0])))
        while count < len(phones) and re.fullmatch(r"\d*\.\d+", phones[count]):
            count += 1
        figures, phones = list(map(float, phones[:count])), phones[count:]
        word, probability = spelling(re.sub(r"(?<=.)\(\d+\)$", "", cased(word))), figures[0] if figures else 1.0
        garbled = any(c in "\ufffd\0" for c in word + "".join(phones))
        if not phones or garbled or not 0 < probability <= 1 or any(map(RESERVED.fullmatch, [word, *phones])):
            malformed.append(f"{path}:{number}")
        elif word not in NOT_SPOKEN:
            own = tuple({"SIL": SILENCE, "SPN": NOISE}.get(phone, phone) for phone in phones)
            lexicon.setdefault(word, {}).setdefault(own, probability)
    if not lexicon or len(malformed) > max(3, MOST_MALFORMED * len(rows)):
        where = f" ({malformed[0]} is the first that does not)" if malformed else ""
        raise Error(f"{path} is not a lexicon: each line should be UTF-8 text, with a word and then its phones{where}")
    for place in malformed:
        skips.add("a malformed lexicon line", place)
    return lexicon
