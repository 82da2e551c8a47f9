"""TIMIT, however it was repacked, as lhotse manifests and Kaldi data directories.

lhotse's own prepare_timit knows one layout, keeps the SA sentences and skips damaged utterances in silence, so we take
only its speaker lists.
"""

import os
import re
from collections import defaultdict
from pathlib import Path

from sparse_dropout.errors import Error, some
from sparse_dropout.files import read_text, signature, write_table
from sparse_dropout.kaldi.data import write_speakers
from sparse_dropout.progress import progress

RATE = 16_000
SENTENCES = 8  # a speaker, without the two SA sentences that everyone reads
TRAIN_SPEAKERS, SAMPLE_SPEAKERS = 462, 16
SAMPLE_SPLIT = {"dev": ["falk0", "mbma1"], "test": ["fblv0", "marc0"]}
SLACK = 400  # samples by which labels and audio may disagree

SPEAKER = re.compile(r"(dr\d-)?([fm][a-z]{3}\d)")
SENTENCE = re.compile(r"(s[ix]\d+)\.(phn|wav|sph|flac|wav\.wav|txt|wrd)")
AUDIO = "wav", "sph", "flac", "wav.wav"

Speakers = dict[str, dict[str, dict[str, Path]]]  # speaker, sentence, file type


def _worth_entering(folder: Path) -> bool:
    leads_back = folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
    return not leads_back and not folder.name.startswith((".", "__MACOSX"))


def find(root: Path) -> dict[str, Speakers]:
    """The files of each part: "train" and "test", or "sample". Case does not matter, nor what lies above."""
    parts: dict[str, Speakers] = defaultdict(dict)
    for folder, subfolders, names in os.walk(root, followlinks=True):
        path = Path(folder)
        subfolders[:] = sorted(name for name in subfolders if _worth_entering(path / name))
        if not (speaker := SPEAKER.fullmatch(path.name.lower())):
            continue
        sentences = parts["sample" if speaker[1] else path.parent.parent.name.lower()].setdefault(speaker[2], {})
        for name in sorted(names):
            if match := SENTENCE.fullmatch(name.lower()):
                first = sentences.setdefault(match[1], {}).setdefault(match[2], path / name)
                if (
                    match[2] == "phn"
                    and first != path / name
                    and read_text(first).split() != read_text(path / name).split()
                ):
                    raise Error(f"{first} and {path / name} differ; point --corpus at one copy of TIMIT")
    if not parts.keys() & {"train", "test", "sample"}:
        raise Error(
            f"{root} is neither TIMIT (with folders like TRAIN/DR1/FCJF0) nor a Kaldi setup (with data/train/utt2spk)"
        )
    return parts


def signatures(root: Path) -> list[tuple[str, tuple[int, int]]]:
    sentences = (files for part in find(root).values() for speaker in part.values() for files in speaker.values())
    return [
        (str(path), signature(path))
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


def _labels(path: Path, audio: Path, samples: int, phones: set[str]) -> list[tuple[int, int, str]]:
    rows = []
    for number, line in enumerate(read_text(path).lower().splitlines(), 1):
        if not line.strip():
            continue
        match = re.fullmatch(r"\s*(\d+)\s+(\d+)\s+(\S+)\s*", line)
        if not match or match[3] not in phones:
            raise Error(f"{path}:{number}: {line!r} is not a start, an end and a TIMIT phone; copy the file again")
        rows.append((int(match[1]), int(match[2]), match[3]))
    if len(rows) < 3 or (rows[-1][2] != "h#" and rows[-1][1] < samples - SLACK):
        raise Error(f"{path} is cut short: its labels end before the audio does; copy the file again")
    if rows[-1][1] > samples + SLACK:
        raise Error(
            f"{audio} is cut short: it has {samples} samples, and its labels {rows[-1][1]}; copy the file again"
        )
    return rows


def prepare(root: Path, phones: set[str], out: Path, home: Path) -> str:
    """Write into `out`, which will be moved to `home`. Returns "timit" or "timit-sample"."""
    from lhotse import AudioSource, Recording, RecordingSet, SupervisionSegment, SupervisionSet
    from lhotse.qa import validate_recordings_and_supervisions
    from lhotse.supervision import AlignmentItem

    from sparse_dropout.kaldi import audio

    kind, sets = _split(root, find(root))
    for speakers in sets.values():
        for speaker, sentences in speakers.items():
            _check_complete(root, speaker, sentences)
    for name, speakers in sets.items():
        utterances = {f"{s}_{sentence}": files for s in speakers for sentence, files in speakers[s].items()}
        (out / name / "wav").mkdir(parents=True)
        recordings, supervisions = [], []
        with progress(name, len(utterances)) as report:
            for key, files in sorted(utterances.items()):
                source = next(files[kind] for kind in AUDIO if kind in files)
                with audio.opened(source, RATE) as file:
                    samples, rate = audio.read(file), file.samplerate
                duration, wav = len(samples) / rate, Path(name, "wav", f"{key}.wav")
                labels = _labels(files["phn"], source, round(duration * RATE), phones)
                (out / wav).write_bytes(audio.riff(samples, rate))  # Kaldi cannot read SPHERE
                recordings.append(
                    Recording(key, [AudioSource("file", [0], str(home / wav))], rate, len(samples), duration)
                )
                marks = {"phone": [AlignmentItem(phone, a / RATE, (b - a) / RATE) for a, b, phone in labels]}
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
    return kind
