"""Reading text, writing whole files or none, and telling when a file has changed."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from .errors import Error, warn

FORMAT_VERSION = 1


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Error(f"{path} is not UTF-8 text; save it as UTF-8") from None


def read_table(path: Path) -> dict[str, str]:
    """A Kaldi text table: each line is a key, then its value."""
    table: dict[str, str] = {}
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if fields := line.strip().split(maxsplit=1):
            if fields[0] in table:
                raise Error(f"{path}:{number}: {fields[0]} appears twice; keep one line for it")
            table[fields[0]] = "".join(fields[1:])
    return table


def write_lines(path: Path, lines: Iterable[object]) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_table(path: Path, table: Mapping[str, object]) -> Path:
    # Python's order of strings is Kaldi's LC_ALL=C order of their UTF-8 bytes.
    return write_lines(path, (f"{key} {table[key]}".rstrip() for key in sorted(table)))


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


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with replacing(path) as partial:
        write_lines(partial, [json.dumps({"version": FORMAT_VERSION, **content}, indent=1)])


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(read_text(path))
        version = content["version"]
    except (ValueError, KeyError, TypeError):
        raise Error(f"{path} is damaged; restore it, or delete its directory and run again") from None
    if version != FORMAT_VERSION:
        raise Error(f"{path} has format version {version}, and this release reads {FORMAT_VERSION}; upgrade")
    return content


def signature(path: Path) -> tuple[int, int]:
    """Stands in for a digest where there are thousands of files to look at."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def digest(path: Path) -> str:
    return _digest(path, signature(path), path.stat().st_ino)


@cache
def _digest(path: Path, *_state: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


def digests(folder: Path, *names: str) -> dict[str, str]:
    """Digests of those of the named files that exist."""
    return {name: digest(folder / name) for name in names if (folder / name).exists()}


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:20]


def require(folder: Path, what: str, *names: str) -> None:
    for name in names:
        if not (folder / name).exists():
            raise Error(f"{folder / name} is missing: {folder} should be {what}")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The kernel frees the lock when its holder dies, so none is ever left behind."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            warn(f"waiting for another run that is using {path.parent}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield
