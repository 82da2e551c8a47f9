"""Users' own classes, which settings name as FILE.py:Class."""

import hashlib
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from .config import Config
from .errors import Error

T = TypeVar("T")
Name = str | PathLike[str]


@dataclass(frozen=True)
class Code:
    """A file as it was when read, so that what runs is what the digest describes."""

    path: Path
    source: bytes

    @classmethod
    def read(cls, path: Path) -> "Code":
        if not path.expanduser().is_file():
            raise Error(f"{path} does not exist (looked from {Path.cwd()})")
        return cls(path, path.expanduser().read_bytes())

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source).hexdigest()[:20]

    def load_class(self, name: str, base: type[T]) -> type[T]:
        found = getattr(_run(self), name, None)
        if not isinstance(found, type) or not issubclass(found, base):
            raise Error(f"{self.path} has no class {name} that derives from sparse_dropout.{base.__name__}")
        return found


@cache
def _run(code: Code) -> ModuleType:
    module = sys.modules[f"own_code_{code.digest}"] = ModuleType(f"own_code_{code.digest}")
    module.__file__ = str(code.path)
    try:
        compiled = compile(code.source, code.path, "exec")
    except SyntaxError as error:
        raise Error(f"{code.path}:{error.lineno}: {error.msg}") from None
    with blaming([code]):
        exec(compiled, vars(module))
    return module


@contextmanager
def blaming(codes: Iterable[Code]) -> Iterator[None]:
    """Report an exception that came through these files by the line there, without our part of the traceback."""
    try:
        yield
    except Exception as error:
        names = {str(code.path) for code in codes}
        theirs = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in names]
        if not theirs:
            raise
        raise Error(f"{theirs[-1].filename}:{theirs[-1].lineno}: {type(error).__name__}: {error}") from error


def read_code(code: Name | Sequence[Name] | None) -> list[Code]:
    names = [code] if isinstance(code, str | PathLike) else code or []
    return [Code.read(Path(name)) for name in names]


def named_code(config: Config) -> dict[str, Code]:
    """The file of each setting that names one. Never call this on the settings that a model brings with it."""
    return {key: Code.read(Path(value.rpartition(":")[0])) for key, value in config.own_code.items()}


def class_name(setting: str) -> str:
    return setting.rpartition(":")[2]
