"""A folder of recordings, each with its transcript beside it, as the Montreal Forced Aligner takes them."""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..core.errors import Error
from ..core.files import read_text
from .kinds import AUDIO, walk
from .parts import part_named
from .utterances import Skips, Utterance

TEXT = ".lab", ".txt", ".textgrid"  # in order of preference
NOT_UTTERANCES = {
    "phones",
    "phone",
    "phonemes",
    "syllables",
    "gloss",
    "notes",
    "note",
    "comments",
    "translation",
}  # tiers
NOT_SPEAKERS = {"words", "word", "utterances", "utterance", "text", "transcript", "sentence", "sentences"}
NOT_TRANSCRIPTS = {"readme", "license", "licence", "lexicon"}


def _stem(path: Path) -> str:
    return unicodedata.normalize("NFC", path.stem)  # macOS may spell one name in two ways


def pairs(folder: Path, names: list[str], skips: Skips) -> Iterator[tuple[Path, Path]]:
    """Each recording in one folder with its transcript."""
    paths = [folder / name for name in names]
    texts = {_stem(path): path for suffix in reversed(TEXT) for path in paths if path.suffix.lower() == suffix}
    paired = set()
    for audio in (path for path in paths if path.suffix.lower() in AUDIO):
        stem = next((name for name in (_stem(audio), audio.name) if name in texts), None)  # a.txt, or a.wav.txt
        if stem is None:
            skips.add("a recording without a transcript", audio)
        elif stem in paired:
            skips.add("being a second recording of one transcript", audio)
        elif any(c in "\r\n" or "\ud800" <= c <= "\udfff" for c in str(audio)):
            skips.add("a name that has a line break or is not UTF-8", audio)
        else:
            yield audio, texts[stem]
        paired.add(stem)
    for stem, path in texts.items():
        if stem not in paired and stem.lower() not in NOT_TRANSCRIPTS:
            skips.add("a transcript without a recording", path)


def read_folder(root: Path, skips: Skips) -> list[Utterance]:
    utterances: list[Utterance] = []
    for folder, names in walk(root):
        levels = folder.relative_to(root).parts
        place = next((level for level in range(len(levels)) if _is_set(root.joinpath(*levels[: level + 1]))), None)
        others = tuple(name for level, name in enumerate(levels) if level != place)
        # A speaker has one name in train/ and in test/, so that the table can say when they share one.
        speaker, part = "_".join(others) or None, None if place is None else part_named([levels[place]])
        origin = "" if place is None else levels[place]
        for audio, text in pairs(folder, names, skips):
            try:
                found = read_transcript(audio, text, speaker, part)
                utterances += [replace(each, folders=others, origin=origin) for each in found]
            except (Error, OSError) as error:
                skips.add("an unreadable transcript", error)
    return utterances


def _is_set(folder: Path) -> bool:
    """Val and Dev are people too, unless they lie beside a Train."""
    if folder.name in ("Val", "Dev"):
        return any(part_named([other.name]) == "train" for other in folder.parent.iterdir())
    return bool(part_named([folder.name]))


def read_transcript(audio: Path, text: Path, speaker: str | None = None, part: str | None = None) -> list[Utterance]:
    whole = Utterance(name=str(audio), key=_stem(audio), speaker=speaker or "speaker", text="", audio=audio, part=part)
    if text.suffix.lower() != ".textgrid":
        return [replace(whole, text=read_text(text))]
    from praatio import textgrid

    try:
        grid = textgrid.openTextgrid(str(text), False, reportingMode="silence", duplicateNamesMode="rename")
    except Exception as error:  # praatio's parser fails in many ways
        raise Error(f"{text} is not a TextGrid that we can read ({type(error).__name__})") from None
    kinds = {tier.name: tier.name.lower().rpartition(" - ")[2] for tier in grid.tiers}  # as in "anna - words"
    tiers = [
        t for t in grid.tiers if t.tierType == "IntervalTier" and t.entries and kinds[t.name] not in NOT_UTTERANCES
    ]
    # Beside a tier of utterances, one of words would bring the same speech in again.
    tiers = [tier for tier in tiers if kinds[tier.name] not in ("word", "words")] or tiers
    if not tiers:
        raise Error(f"{text} has no interval tier of utterances")
    found = []
    for tier in tiers:
        # With several tiers, each is a speaker.
        named = tier.name.lower() not in NOT_SPEAKERS and (len(tiers) > 1 or not speaker)
        for start, end, label in tier.entries:
            name, key = f"{audio} at {start:.2f} s", f"{whole.key}-{round(start * 100):07}"
            who = tier.name.partition(" - ")[0] if named else whole.speaker
            found.append(replace(whole, name=name, key=key, speaker=who, text=label, start=start, end=end))
    return found
