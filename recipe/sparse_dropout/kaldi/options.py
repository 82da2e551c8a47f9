"""Options for Kaldi's feature programs, as kept in files like cmvn_opts and mfcc.conf."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..errors import Error
from ..files import read_text

Options = tuple[str, ...]

# Kaldi runs a file name that ends in "|". Options may come from a stranger's model, so none may name a file.
PLAIN = re.compile(r"--(?!config)[a-z][a-z_-]*(=([\w.+-]+|[\d:]+))?", re.ASCII)


def checked(options: Iterable[str], source: Path) -> Options:
    options = tuple(options)
    for option in options:
        if not PLAIN.fullmatch(option):
            raise Error(f"{source}: cannot use {option!r}; write options as --name=value, with a number or a word")
    return tuple(re.sub(r"^[^=]+", lambda name: name[0].replace("_", "-"), option) for option in options)


def read_options(path: Path) -> Options:
    """No file means no options."""
    return checked(re.sub(r"#.*", "", read_text(path)).split(), path) if path.exists() else ()


def number(options: Options, name: str, default: float) -> float:
    values = [option.partition("=")[2] for option in options if option.startswith(f"--{name}=")]
    try:
        return float(values[-1]) if values else default
    except ValueError:
        raise Error(f"--{name}={values[-1]} should be a number") from None
