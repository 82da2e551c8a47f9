"""Dividing a corpus into train, dev and test, where it does not come so."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping

from ..core.errors import Error
from .record import SETS

HELD_OUT_SHARE, MOST_HELD_OUT = 0.1, 500  # for each of dev and test; in utterances
FEWEST_SPEAKERS, FEWEST_UTTERANCES = 10, 10
NAMES = {
    "train": "train|training",
    "dev": "dev|devel|development|devtest|val|valid|validation",
    "test": "test|testing|eval|evaltest|evaluation",
}


def part_named(names: Iterable[str]) -> str | None:
    """The set that the first of these folder or file names stands for, as "train-clean" stands for train."""
    for name in names:
        for word in re.split(r"[^a-z]+", name.lower()):
            if part := next((part for part, pattern in NAMES.items() if re.fullmatch(pattern, word)), None):
                return part
    return None


def _drawn(names: Iterable[str]) -> list[str]:
    """In an order that looks random, and that adding recordings disturbs little."""
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())


def divide(given: Mapping[str, Mapping[str, str]]) -> tuple[dict[str, list[str]], list[str]]:
    """From the utt2spk of each set that there is, the utterances of all three; and notes on how they were chosen."""
    sets = {name: list(utt2spk) for name, utt2spk in given.items() if utt2spk}
    if not (missing := [name for name in SETS[1:] if name not in sets]) and "train" in sets:
        return {name: sets[name] for name in SETS}, []
    utt2spk = given.get("train", {})
    if len(utt2spk) < FEWEST_UTTERANCES:
        raise Error(f"there are {len(utt2spk)} usable training utterances, and the recipe needs {FEWEST_UTTERANCES}")
    wanted = min(MOST_HELD_OUT, round(HELD_OUT_SHARE * len(utt2spk)))
    sizes = Counter(utt2spk.values())
    minor = [speaker for speaker, size in sizes.items() if size <= 2 * HELD_OUT_SHARE * len(utt2spk)]
    by_speaker = len(sizes) >= FEWEST_SPEAKERS and sum(sizes[speaker] for speaker in minor) >= len(utt2spk) * 0.6
    groups: dict[str, list[str]] = {}
    for key, speaker in utt2spk.items():
        groups.setdefault(speaker if by_speaker else key, []).append(key)
    order = iter(_drawn(minor if by_speaker else groups))
    for name in missing:
        sets[name] = []
        while len(sets[name]) < wanted:
            sets[name] += groups.pop(next(order))
    sets["train"] = [key for keys in groups.values() for key in keys]
    how = "by speaker" if by_speaker else "by utterance, as there are too few speakers to spare"
    return {name: sets[name] for name in SETS}, [f"Held out of the training data, {how}: {' and '.join(missing)}."]
