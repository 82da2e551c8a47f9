"""What `transcribe` and `align` share: their audio files, and a quick start."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..core.errors import Error
from ..corpora.kinds import AUDIO, walk


def audio_files(given: Sequence[Path]) -> list[Path]:
    """A folder stands for all the audio in and below it."""
    files = []
    for path in given:
        inside = [folder / name for folder, names in walk(path) for name in names] if path.is_dir() else []
        found = [file for file in inside if file.suffix.lower() in AUDIO] if path.is_dir() else [path]
        if not found:
            raise Error(f"{path} has no audio files, such as .wav or .flac")
        files += found
    return files


def keys_of(files: Sequence[Path]) -> list[str]:
    """One word for each: its name, or its path where names repeat."""
    for name_of in (lambda file: file.stem), str:
        keys = ["_".join(name_of(file).split()) for file in files]
        if len(set(keys)) == len(keys):
            return keys
    return [f"{key}~{number}" for number, key in enumerate(keys, 1)]


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For loading a model. Searching torch's objects for garbage, on import and at exit, takes a third of a second."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
