"""Recordings with transcripts, whichever reader found them: checked, divided, and written as data directories."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..core.errors import Error, some, warn
from ..core.files import write_lines, write_table
from ..core.progress import progress
from ..kaldi.data import write_speakers
from ..kaldi.wavs import MAX_OVERSHOOT
from .parts import FEWEST_SPEAKERS, divide

SKIPPED = "skipped.txt"
SHORTEST_SECONDS, LONGEST_SECONDS = 0.1, 300
SECONDS_PER_UNIT = 0.03  # an HMM of three states takes three frames at least
MOST_AT_A_LOWER_RATE = 0.1  # so few are skipped; with more, the whole corpus is taken at their rate


@dataclass(frozen=True, kw_only=True)
class Utterance:
    name: str  # what to call it in messages
    key: str  # unique within its speaker, if it can be
    speaker: str
    text: str
    audio: Path
    start: float = 0.0
    end: float | None = None  # None is the recording's
    channel: int | None = None  # None mixes them
    part: str | None = None  # train, dev or test, if the corpus says
    origin: str = ""  # the folder or manifest that says so
    folders: tuple[str, ...] = ()  # the others that it lies in
    # Known once the audio has been read:
    seconds: float = 0.0
    rate: int = 0
    content: bytes = b""


@dataclass
class Skips:
    """What is left out, and why."""

    by_reason: dict[str, list[str]] = field(default_factory=dict)

    def add(self, reason: str, name: object) -> None:
        self.by_reason.setdefault(reason, []).append(repr(str(name))[1:-1])

    def report(self, folder: Path, home: Path) -> list[str]:
        """Name them, and return a note for the table."""
        if not self.by_reason:
            return []
        for reason, names in self.by_reason.items():
            warn(f"skipped {len(names)} for {reason}: {some(names)}")
        write_lines(
            folder / SKIPPED, (f"{reason}: {name}" for reason, names in self.by_reason.items() for name in names)
        )
        counts = ", ".join(f"{len(names)} for {reason}" for reason, names in self.by_reason.items())
        return [f"Skipped, and listed in {home.name}/{SKIPPED}: {counts}."]


def _measured(utterance: Utterance) -> Utterance | Error:
    from ..kaldi import audio

    try:
        with audio.opened(utterance.audio, name=utterance.name) as recording:
            duration = recording.length / recording.rate
            end = duration if utterance.end is None else utterance.end
            if utterance.start < 0 or end > duration + MAX_OVERSHOOT or utterance.start > duration:
                raise Error(f"{utterance.name} lies outside its recording of {duration:.2f} s")
            seconds, content = min(end, duration) - utterance.start, b""
            if SHORTEST_SECONDS <= seconds <= LONGEST_SECONDS:
                if utterance.start:
                    recording.file.seek(round(utterance.start * recording.rate))
                samples = recording.read(round(seconds * recording.rate), utterance.channel)
                content = hashlib.sha256(samples.tobytes()).digest() if samples.any() else b""
            return replace(utterance, seconds=seconds, rate=recording.rate, content=content)
    except OSError as error:
        return Error(f"{utterance.name}: {error.strerror}")
    except Error as error:
        return error


def usable(
    found: Sequence[Utterance], count_units: Callable[[str], int], skips: Skips, jobs: int, highest_rate: int = 16_000
) -> tuple[list[Utterance], int]:
    """Those that can be trained or tested on, and the sample rate that they all reach."""
    measured = []
    with ThreadPoolExecutor(jobs) as pool, progress("reading the audio", len(found)) as report:
        for done, result in enumerate(pool.map(_measured, found), 1):
            if isinstance(result, Error):
                skips.add("unreadable audio", result)
            else:
                measured.append(result)
            report(done)
    rates = sorted(utterance.rate for utterance in measured) or [highest_rate]
    rate, kept, seen = rates[int(MOST_AT_A_LOWER_RATE * len(rates))], [], set[bytes]()
    # Test's copy of a repeated recording is the one to keep: dropping it would shrink the test set.
    for utterance in sorted(measured, key=lambda each: {"test": 0, "dev": 1}.get(each.part or "", 2)):
        if reason := _fault(utterance, count_units(utterance.text), min(rate, highest_rate), seen):
            skips.add(reason, utterance.name)
        else:
            kept.append(utterance)
            seen.add(utterance.content)
    return kept, min((utterance.rate for utterance in kept), default=rate)


def _fault(utterance: Utterance, units: int, rate: int, seen: set[bytes]) -> str | None:
    faults = {
        "empty or too short audio": utterance.seconds < SHORTEST_SECONDS,
        f"being over {LONGEST_SECONDS} s long (mark its utterances in a TextGrid)": utterance.seconds > LONGEST_SECONDS,
        "audio that is all zeros": not utterance.content,
        f"a sample rate below {rate} Hz": utterance.rate < rate,
        "a transcript with no words": not units,
        "a transcript too long for its audio": units * SECONDS_PER_UNIT > utterance.seconds,
        "being a copy of another recording": utterance.content in seen,
    }
    return next((reason for reason, holds in faults.items() if holds), None)


def _plain(name: str) -> str:
    """Kaldi needs ids with no spaces, which sort as their speakers do."""
    return re.sub(r"[\x00-\x2d/\s]", "_", name) or "_"


def _outer_folders(utterances: dict[str, Utterance]) -> dict[str, str]:
    """For those that lie two or more folders deep, below any that all share."""
    shared = len(os.path.commonprefix([each.folders for each in utterances.values()]))
    return {key: each.folders[shared] for key, each in utterances.items() if len(each.folders) > shared + 1}


def write_sets(utterances: Sequence[Utterance], out: Path) -> tuple[list[str], list[str]]:
    """Write out/{train,dev,test}. Returns notes for the table, and a line on each set."""
    by_key: dict[str, Utterance] = {}
    taken = Counter[str]()
    for utterance in sorted(utterances, key=lambda each: (each.name, each.start)):
        key = _plain(utterance.speaker) + "-" + re.sub(r"[\x00-\x20/\s]", "_", utterance.key)
        taken[key] += 1
        by_key[key if taken[key] == 1 else f"{key}~{taken[key]}"] = utterance
    # In anna/day1 the person is the outer folder, and in wales/anna the inner. Keeping outer ones apart suits both.
    outer = _outer_folders(by_key)
    by_outer = len(set(outer.values())) >= FEWEST_SPEAKERS
    given: dict[str, dict[str, str]] = {}
    for key, utterance in by_key.items():
        given.setdefault(utterance.part or "train", {})[key] = by_outer and outer.get(key) or _plain(utterance.speaker)
    if len(given) == 1:  # one folder that happens to be called "test" is all that there is
        given = {"train": next(iter(given.values()))}
    sets, notes = divide(given)
    if shared := sorted({outer[key] for key in sets["test"] if key in outer} & set(map(outer.get, sets["train"]))):
        notes.append(
            f"Speakers are the innermost folders. Train and test share the folders around them: {some(shared)}."
        )
    for name, keys in sets.items():
        if len(origins := sorted({by_key[key].origin for key in keys})) > 1:
            notes.append(f"The {name} set joins {', '.join(origin or 'what names no set' for origin in origins)}.")
    lines = []
    for name, keys in sets.items():
        members = {key: by_key[key] for key in keys}
        write_speakers(out / name, {key: _plain(each.speaker) for key, each in members.items()})
        write_table(out / name / "text", {key: each.text for key, each in members.items()})
        _write_audio(members, out / name)
        hours, speakers = sum(each.seconds for each in members.values()) / 3600, {u.speaker for u in members.values()}
        lines.append(f"{name}: {hours:.2f} hours, {len(keys):,} utterances, {len(speakers)} speakers")
    return notes, lines


def _write_audio(members: dict[str, Utterance], folder: Path) -> None:
    if all(each.end is None and each.channel is None for each in members.values()):
        write_table(folder / "wav.scp", {key: each.audio for key, each in members.items()})
        return
    recordings: dict[Path, str] = {}
    segments = {}
    for key, each in sorted(members.items()):
        times = f"{each.start:.6f} {each.start + each.seconds:.6f}"
        segments[key] = (
            f"{recordings.setdefault(each.audio, key)} {times} {'' if each.channel is None else each.channel}"
        )
    write_table(folder / "wav.scp", {key: path for path, key in recordings.items()})
    write_table(folder / "segments", segments)
