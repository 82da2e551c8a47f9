"""Kaldi archives. The only module that uses kaldiio.

kaldiio ignores a pipe's exit status and unpickles some records, so it is given only what a checked Kaldi program has
just written, and never a file or command of the user's.
"""

import re
import struct
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING

from ..core.errors import Error
from ..core.files import replacing
from ..core.step import Work
from .jobs import reading, sh, writing

if TYPE_CHECKING:
    from numpy import ndarray

Utterances = Iterator[tuple[str, "ndarray"]]


def read_matrices(work: Work, name: str, script: str) -> Utterances:
    import kaldiio

    damaged = False
    with reading(work, name, script) as stream:
        try:
            yield from kaldiio.load_ark(stream)
        except (ValueError, AssertionError, struct.error):
            damaged = True  # most likely the program died, and leaving this block says why
            stream.read()
    if damaged:
        raise Error(f"{name} wrote a damaged archive\nThe log is {work.log / name}.log")


def load_own_archive(path: Path) -> Utterances:
    """Only for a file that `write_matrices` has just written."""
    import kaldiio

    return kaldiio.load_ark(str(path))


def read_integers(work: Work, name: str, script: str) -> Utterances:
    """From a text archive, which numpy parses much faster than kaldiio does a binary one."""
    import numpy as np

    with reading(work, name, script) as stream:
        for line in stream:
            key, _, values = line.decode().rstrip(" \n").partition(" ")
            yield key, np.fromstring(values, dtype=np.int32, sep=" ")


def write_matrices(stream: IO[bytes], matrices: Iterable[tuple[str, "ndarray"]]) -> None:
    import kaldiio

    for key, matrix in matrices:
        kaldiio.save_ark(stream, {key: matrix})


def write_to(work: Work, wspecifier: str, matrices: Utterances) -> None:
    """To any wspecifier. An archive on its own appears only when whole, because a cut one can look complete."""
    kind, _, target = wspecifier.partition(":")
    if not target or not {"ark", "scp"} & set(kind.split(",")):
        raise Error(f"{wspecifier!r} is not a wspecifier; write one like ark:out.ark or ark,t:-")
    matrices = chain([next(matrices)], matrices)  # bad input is found before an earlier output is overwritten

    def through(script: str) -> None:
        with writing(work, "write", script) as stream:
            write_matrices(stream, matrices)

    if "scp" not in kind and target.startswith("|"):  # Kaldi would only warn if the command failed
        through(sh("copy-matrix ark:- {}:- | bash -o pipefail -c {}", kind, target[1:]))
    elif "scp" in kind or re.fullmatch(r"-|/dev/.*", target) or Path(target).is_fifo():
        through(sh("copy-matrix ark:- {}", wspecifier))
    elif kind == "ark":
        with replacing(Path(target).resolve()) as partial, partial.open("wb") as file:
            write_matrices(file, matrices)
    else:
        with replacing(Path(target).resolve()) as partial:
            through(sh("copy-matrix ark:- {}:- >{}", kind, partial))


def write_matrix(path: Path, matrix: "ndarray") -> None:
    import kaldiio

    with path.open("wb") as file:
        kaldiio.save_mat(file, matrix.astype("float32"))
