"""Options for Kaldi's feature programs, as kept in files like cmvn_opts and mfcc.conf."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..core.errors import Error
from ..core.files import read_text

Options = tuple[str, ...]

# Kaldi runs a file name that ends in "|". Options may come from a stranger's model, so none may name a file.
PLAIN = re.compile(r"--(?!config)[a-z][a-z0-9-]*(=([\w.+-]+|[\d:]+))?", re.ASCII)


def checked(options: Iterable[str], source: Path) -> Options:
    options = tuple(re.sub(r"^[^=]+", lambda name: name[0].lower().replace("_", "-"), option) for option in options)
    for option in options:
        if not PLAIN.fullmatch(option):
            raise Error(f"{source}: cannot use {option!r}; write options as --name=value, with a number or a word")
    return options


def read_options(path: Path) -> Options:
    """No file means no options."""
    if not path.exists():
        return ()
    return checked(re.sub(r"=[ \t]+(?!--)", "=", re.sub(r"#.*", "", read_text(path))).split(), path)


def values(options: Options, defaults: dict) -> dict:
    """The value that Kaldi gives to each option of `defaults`, of its default's type."""
    found = dict(defaults)
    for option in options:
        name, _, text = option.removeprefix("--").partition("=")
        if isinstance(defaults.get(name), bool):
            found[name] = text.lower() in ("", "true", "t", "1")
        elif isinstance(defaults.get(name), str):
            found[name] = text
        elif name in defaults:
            try:
                found[name] = float(text)
            except ValueError:
                raise Error(f"{option} should be a number") from None
    return found
