"""Telling what kind of corpus a directory holds."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ..core.errors import Error
from .record import SETS

AUDIO = set(".wav .flac .ogg .oga .opus .mp3 .aif .aiff .aifc .sph .au .caf .w64 .rf64".split())  # noqa: SIM905
TIMIT_SPEAKER = re.compile(r"(dr\d-)?([fm][a-z]{3}\d)")
MANIFEST = re.compile(r".*(recordings|supervisions|cuts).*\.jsonl?(\.gz)?")


def walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder with its files, in order. Links are followed, and the litter of file managers is left out."""

    def leads_back(folder: Path) -> bool:
        return folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())

    def refuse(error: OSError) -> None:
        raise error

    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        visible = [name for name in sorted(subfolders) if not name.startswith((".", "__MACOSX"))]
        subfolders[:] = [name for name in visible if not leads_back(Path(folder, name))]
        yield Path(folder), sorted(name for name in names if not name.startswith("."))


def kind_of(root: Path | None) -> str:
    if root is None:
        return "timit"
    if any((root / "data" / name / "utt2spk").exists() for name in SETS):
        return "kaldi"
    if (root / "resource/text-phone").exists() and (root / "train/wav.scp").exists():
        return "speechocean762"
    if any(MANIFEST.fullmatch(name) for name in os.listdir(root)):
        return "manifests"
    has_audio = False
    for folder, names in walk(root):
        suffixes = {Path(name).suffix.lower() for name in names}
        if TIMIT_SPEAKER.fullmatch(folder.name.lower()) and ".phn" in suffixes:
            return "timit"
        has_audio = has_audio or bool(suffixes & AUDIO)
    if has_audio:
        return "folder"
    raise Error(
        f"{root} is neither TIMIT (with folders like TRAIN/DR1/FCJF0), a Kaldi setup (with data/train/utt2spk), lhotse "
        "manifests, nor a folder of recordings with a .txt beside each"
    )
