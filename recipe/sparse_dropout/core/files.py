"""Reading text, writing whole files or none, and telling when a file has changed."""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from .errors import Error, NewerFormat, some, warn

# The version that each kind of file is written in. Every earlier one is read, and has a sample in tests/formats.
FORMATS = {"model": 2, "stamp": 2, "score": 2, "corpus": 2, "history": 1, "results": 1, "checkpoint": 1, "speed": 1}
ASIDE = "set_aside"


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Error(f"{path} is not UTF-8 text; save it as UTF-8") from None


def fields(line: str) -> list[str]:
    """Split as Kaldi does, on ASCII white space alone: a no-break space is part of a word."""
    return line.split() if line.isascii() else re.findall(r"\S+", line, re.ASCII)


def read_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and the fields of each line that has any."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if row := fields(line):
            yield number, row


def read_table(path: Path) -> dict[str, str]:
    """A Kaldi text table: each line is a key, then its value."""
    table: dict[str, str] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if match := re.match(r"\s*(\S+)\s*", line, re.ASCII):
            if match[1] in table:
                raise Error(f"{path}:{number}: {match[1]} appears twice; keep one line for it")
            table[match[1]] = line[match.end() :].rstrip(" \t\f\v")
    return table


def write_lines(path: Path, lines: Iterable[object]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
    return path


def write_table(path: Path, table: Mapping[str, object]) -> Path:
    # Python's order of strings is Kaldi's LC_ALL=C order of their UTF-8 bytes.
    return write_lines(path, (f"{key} {table[key]}".rstrip(" ") for key in sorted(table)))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a file to write, which takes the place of `path` only if all goes well."""
    partial = path.with_name(f"{path.name}.partial")
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def move_aside(folder: Path, names: Sequence[str], reason: str) -> None:
    """Get files out of the way without losing them: someone may have put work into them."""
    if not names:
        return
    place = next(path for number in count(1) if not (path := folder / ASIDE / str(number)).exists())
    for name in names:
        (place / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).rename(place / name)
    warn(f"{some([str(folder / name) for name in names])} {reason}; moved to {place}")


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    with replacing(path) as partial:
        write_lines(partial, [json.dumps({"version": FORMATS[kind], **content}, indent=1)])


def read_json(path: Path, kind: str, /, **required: Any) -> dict[str, Any]:
    """`required` gives the type of each key that must be there."""
    try:
        content = json.loads(read_text(path))
        check_version(path, kind, content["version"])
        if all(isinstance(content[key], wanted) for key, wanted in required.items()):
            return content
    except (ValueError, KeyError, TypeError, RecursionError):
        pass
    raise Error(f"{path} is damaged; restore it, or delete it and run again")


def check_version(path: Path, kind: str, version: int) -> None:
    if version not in range(1, FORMATS[kind] + 1):
        raise NewerFormat(f"{path} has format version {version}, and this release reads up to {FORMATS[kind]}; upgrade")


def digest(path: Path) -> str:
    status = path.stat()
    return _digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


@cache
def _digest(path: Path, *_state: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def digests(folder: Path, *names: str) -> dict[str, str]:
    """Digests of those of the named files that exist."""
    return {name: digest(folder / name) for name in names if (folder / name).exists()}


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:20]


def files_in(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def require(folder: Path, what: str, *names: str) -> None:
    for name in names:
        if not (folder / name).exists():
            raise Error(f"{folder / name} is missing: {folder} should be {what}")


@contextmanager
def locked(path: Path, refusal: str | None = None) -> Iterator[None]:
    """Waits its turn, unless given a `refusal`. The kernel frees the lock when its holder dies, so none is left."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if refusal:
                raise Error(refusal) from None
            warn(f"waiting for another run that is using {path.parent}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
