"""TIMIT, however it was repacked, as lhotse manifests and Kaldi data directories.

lhotse's own prepare_timit knows one layout, keeps the SA sentences and skips damaged utterances in silence, so we take
only its speaker lists.
"""

import re
from collections import defaultdict
from pathlib import Path

from ..core.errors import Error, some
from ..core.files import read_text, write_table
from ..core.progress import progress
from ..kaldi.data import write_speakers
from .kinds import TIMIT_SPEAKER, walk

RATE = 16_000
SENTENCES = 8  # a speaker, without the two SA sentences that everyone reads
TRAIN_SPEAKERS, SAMPLE_SPEAKERS = 462, 16
SAMPLE_SPLIT = {"dev": ["falk0", "mbma1"], "test": ["fblv0", "marc0"]}
SLACK = 400  # samples by which labels and audio may disagree

SENTENCE = re.compile(r"(s[ix]\d+)\.(phn|wav|sph|flac|wav\.wav|txt|wrd)")
AUDIO = "wav", "sph", "flac", "wav.wav"

Speakers = dict[str, dict[str, dict[str, Path]]]  # speaker, sentence, file type


def find(root: Path) -> dict[str, Speakers]:
    """The files of each part: "train" and "test", or "sample". Case does not matter, nor what lies above."""
    parts: dict[str, Speakers] = defaultdict(dict)
    for path, names in walk(root):
        if not (speaker := TIMIT_SPEAKER.fullmatch(path.name.lower())):
            continue
        sentences = parts["sample" if speaker[1] else path.parent.parent.name.lower()].setdefault(speaker[2], {})
        for name in names:
            if match := SENTENCE.fullmatch(name.lower()):
                first = sentences.setdefault(match[1], {}).setdefault(match[2], path / name)
                if (
                    match[2] == "phn"
                    and first != path / name
                    and read_text(first).split() != read_text(path / name).split()
                ):
                    raise Error(f"{first} and {path / name} differ; point --corpus at one copy of TIMIT")
    if not parts.keys() & {"train", "test", "sample"}:
        raise Error(f"{root} has TIMIT's speakers, but not in folders like TRAIN/DR1/FCJF0 and TEST/DR1/FAKS0")
    return parts


def signatures(root: Path) -> list[tuple[str, tuple[int, int]]]:
    sentences = (files for part in find(root).values() for speaker in part.values() for files in speaker.values())
    return [
        (str(path), (path.stat().st_size, path.stat().st_mtime_ns))
        for files in sentences
        for kind, path in files.items()
        if kind not in ("txt", "wrd")
    ]


def _split(root: Path, parts: dict[str, Speakers]) -> tuple[str, dict[str, Speakers]]:
    if "train" in parts or "test" in parts:
        from lhotse.recipes.timit import get_speakers

        kind, held, expected = "timit", dict(zip(("dev", "test"), get_speakers(), strict=True)), TRAIN_SPEAKERS
        train, others = parts["train"], parts["test"]
    else:
        kind, held, expected, others = "timit-sample", SAMPLE_SPLIT, SAMPLE_SPEAKERS - 4, parts["sample"]
        train = {name: files for name, files in others.items() if not any(name in names for names in held.values())}
    for name, speakers in held.items():
        if missing := sorted(set(speakers) - set(others)):
            raise Error(f"{root} lacks {name} speaker {some(missing)}; copy the corpus again")
    if len(train) != expected:
        # TIMIT's own list names speakers without their sex.
        lists = "".join(path.read_text("latin-1") for path in root.glob("**/[Ss][Pp][Kk][Rr][Ii][Nn][Ff][Oo].*"))
        listed = {(sex + name).lower() for name, sex in re.findall(r"(?m)^(\w{4}) +([FM]) +\d +TRN", lists)}
        missing = sorted(listed - set(train) - set(others))
        detail = f" (missing: {some(missing)})" if missing else ""
        raise Error(f"{root} has {len(train)} training speakers, not {expected}{detail}; copy the corpus again")
    return kind, {"train": train, **{name: {s: others[s] for s in speakers} for name, speakers in held.items()}}


def _check_complete(root: Path, speaker: str, sentences: dict[str, dict[str, Path]]) -> None:
    for files in sentences.values():
        for wanted, kinds in (".PHN", ["phn"]), ("audio", AUDIO):
            if not files.keys() & kinds:
                beside = next(iter(files.values()))
                raise Error(f"{beside.parent / beside.name.split('.')[0]} has no {wanted} file; copy the corpus again")
    if len(sentences) != SENTENCES:
        raise Error(
            f"speaker {speaker} in {root} has {len(sentences)} SI and SX sentences, not 8; copy the corpus again"
        )


def _labels(path: Path, audio: Path, samples: int, rate: int, phones: set[str]) -> list[tuple[float, float, str]]:
    """Start, end and phone, in seconds."""
    rows = []
    for number, line in enumerate(read_text(path).lower().splitlines(), 1):
        if not line.strip():
            continue
        match = re.fullmatch(r"\s*(\d+)\s+(\d+)\s+(\S+)\s*", line)
        if not match or match[3] not in phones:
            raise Error(f"{path}:{number}: {line!r} is not a start, an end and a TIMIT phone; copy the file again")
        rows.append((int(match[1]), int(match[2]), match[3]))
    # Whoever resampled the audio may or may not have counted the labels anew.
    end, original = rows[-1][1] if rows else 0, round(samples * RATE / rate)
    if abs(end - original) <= abs(end - samples):
        samples, rate = original, RATE
    if len(rows) < 3 or (rows[-1][2] != "h#" and rows[-1][1] < samples - SLACK):
        raise Error(f"{path} is cut short: its labels end before the audio does; copy the file again")
    if rows[-1][1] > samples + SLACK:
        raise Error(
            f"{audio} is cut short: it has {samples} samples, and its labels {rows[-1][1]}; copy the file again"
        )
    return [(start / rate, end / rate, phone) for start, end, phone in rows]


def prepare(root: Path, phones: set[str], out: Path, home: Path) -> tuple[str, int]:
    """Write into `out`, which will be moved to `home`. Returns "timit" or "timit-sample", and the sample rate."""
    from lhotse import AudioSource, Recording, RecordingSet, SupervisionSegment, SupervisionSet
    from lhotse.qa import validate_recordings_and_supervisions
    from lhotse.supervision import AlignmentItem

    from ..kaldi import audio

    kind, sets = _split(root, find(root))
    for speakers in sets.values():
        for speaker, sentences in speakers.items():
            _check_complete(root, speaker, sentences)
    lowest = 0  # the first recording's rate: a copy of TIMIT may be at 8 kHz, but then all of it is
    for name, speakers in sets.items():
        utterances = {f"{s}_{sentence}": files for s in speakers for sentence, files in speakers[s].items()}
        (out / name / "wav").mkdir(parents=True)
        recordings, supervisions = [], []
        with progress(name, len(utterances)) as report:
            for key, files in sorted(utterances.items()):
                source = next(files[kind] for kind in AUDIO if kind in files)
                with audio.opened(source, lowest) as file:
                    samples, rate = file.read(), file.rate
                lowest = lowest or min(rate, RATE)
                duration, wav = len(samples) / rate, Path(name, "wav", f"{key}.wav")
                labels = _labels(files["phn"], source, len(samples), rate, phones)
                (out / wav).write_bytes(audio.riff(samples, rate))  # Kaldi cannot read SPHERE
                recordings.append(
                    Recording(key, [AudioSource("file", [0], str(home / wav))], rate, len(samples), duration)
                )
                marks = {"phone": [AlignmentItem(phone, start, end - start) for start, end, phone in labels]}
                text, speaker = " ".join(phone for *_, phone in labels), key.split("_")[0]
                supervisions.append(
                    SupervisionSegment(key, key, 0, duration, text=text, speaker=speaker, alignment=marks)
                )
                report(len(recordings))
        manifests = RecordingSet.from_recordings(recordings), SupervisionSet.from_segments(supervisions)
        validate_recordings_and_supervisions(*manifests)
        for label, manifest in zip(("recordings", "supervisions"), manifests, strict=True):
            manifest.to_file(out / name / f"{label}.jsonl")
        write_table(out / name / "wav.scp", {recording.id: recording.sources[0].source for recording in recordings})
        write_table(out / name / "text", {segment.id: segment.text for segment in supervisions})
        write_speakers(out / name, {segment.id: str(segment.speaker) for segment in supervisions})
    return kind, lowest
