"""lhotse's manifests: recordings with supervisions, or cuts."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..core.errors import Error
from .kinds import AUDIO, MANIFEST
from .parts import part_named
from .utterances import Skips, Utterance


def manifest_files(root: Path) -> list[Path]:
    return [root / name for name in sorted(os.listdir(root)) if MANIFEST.fullmatch(name) and not name.startswith(".")]


def _located(name: str, root: Path) -> Path:
    beside = (base / name for base in (Path.cwd(), root, *root.parents))
    return next((file for file in beside if os.path.exists(file)), Path(name).absolute())


def named_files(root: Path) -> Iterator[Path]:
    """The manifests and their audio, found without lhotse, which takes seconds to import."""
    for path in manifest_files(root):
        yield path
        with suppress(OSError, EOFError, ValueError, zlib.error):  # reading it in earnest will say what is wrong
            content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            for name in sorted(set(re.findall(rb'"source": *("(?:[^"\\]|\\.){1,4096}")', content))):
                yield _located(json.loads(name), root)


def _load(path: Path) -> list[Any]:
    from lhotse import load_manifest

    try:
        return list(load_manifest(path) or ())
    except Exception as error:  # lhotse passes on whatever its parsers raise
        raise Error(f"{path} is not a lhotse manifest ({str(error)[:200]})") from None


def _supervised(root: Path, skips: Skips) -> Iterator[tuple[Path, Any, Any, float]]:
    """Each supervision with its manifest, its recording, and the time from which it counts."""
    files = manifest_files(root)
    supervisions = [path for path in files if "supervisions" in path.name]
    for path in supervisions:
        # Ids need be unique only within one pair of manifests.
        twin = path.with_name(path.name.replace("supervisions", "recordings"))
        sources = [twin] if twin.exists() else [other for other in files if "recordings" in other.name]
        recordings = {recording.id: recording for source in sources for recording in _load(source)}
        used = set()
        for supervision in _load(path):
            used.add(supervision.recording_id)
            if supervision.recording_id in recordings:
                yield path, supervision, recordings[supervision.recording_id], 0.0
            else:
                skips.add("a transcript without a recording", supervision.id)
        for name in sorted(recordings.keys() - used) if twin.exists() else ():
            skips.add("a recording without a transcript", name)
    for path in [] if supervisions else [path for path in files if "cuts" in path.name]:
        for cut in _load(path):
            if getattr(cut, "recording", None) is None or not cut.supervisions:
                skips.add("a cut without a transcript and a recording of its own", cut.id)
                continue
            for supervision in cut.supervisions:
                yield path, supervision, cut.recording, cut.start


def read_manifests(root: Path, rendered: Path, skips: Skips) -> list[Utterance]:
    """Audio that only lhotse can load, such as a command's or a transformed recording's, is written into `rendered`."""
    utterances = []
    for number, (path, supervision, recording, offset) in enumerate(_supervised(root, skips)):
        start, source = offset + supervision.start, recording.sources[0]
        channels = supervision.channel if isinstance(supervision.channel, list) else [supervision.channel]
        place: dict[str, Any] = {"audio": rendered / f"{number}.flac"}
        is_file = len(recording.sources) == 1 and source.type == "file" and not recording.transforms
        if is_file and Path(source.source).suffix.lower() in AUDIO and set(channels) <= set(source.channels):
            place = {"audio": _located(source.source, root)}
            if start or supervision.duration < recording.duration - 0.01:
                place |= {"start": start, "end": start + supervision.duration}
            if len(channels) == 1 < len(source.channels):
                place["channel"] = source.channels.index(channels[0])
        elif fault := _render(recording, channels, start, supervision.duration, place["audio"]):
            skips.add("unreadable audio", f"{supervision.id}: {fault}")
            continue
        part = part_named([re.sub(r".*?(supervisions|cuts)", "", path.name), path.name])
        speaker, text = supervision.speaker or recording.id, supervision.text or ""
        utterances.append(
            Utterance(
                name=supervision.id,
                key=supervision.id,
                speaker=str(speaker),
                text=text,
                part=part,
                origin=path.name,
                **place,
            )
        )
    return utterances


def _render(recording: Any, channels: list[int], start: float, duration: float, target: Path) -> str | None:
    import soundfile

    try:
        samples = recording.load_audio(channels, start, duration)
    except Exception as error:  # from any of lhotse's audio backends
        return str(error).splitlines()[0][:200] if str(error) else type(error).__name__
    target.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(target, samples.mean(axis=0).clip(-1, 1), recording.sampling_rate)
    return None
