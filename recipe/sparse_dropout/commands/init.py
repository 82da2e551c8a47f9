"""`sparse-dropout init DIR`: lay the recipe, or just its DNN stage, into a directory."""

import re
import shlex
import sys
from pathlib import Path

from ..core.errors import Error, some
from .common import LAYOUT, Invocation

DNN_STAGE = "steps_py/*.py", "local/run_dnn.sh", "conf/*.toml"
WHOLE_RECIPE = "run.sh", "path.sh", "steps_py/*.py", "local/*.*", "conf/*"
SIGNS_OF_A_SETUP = "run.sh", "path.sh", "cmd.sh", "steps", "utils", "data", "exp", "local"


def _bound(text: str) -> str:
    """Tie a script to this Python, whatever a setup's path.sh puts first."""
    python = sys.executable
    if re.fullmatch(r"[\w./+-]{,120}", python):
        shebang = f"#!{python}"
    else:  # a shebang cannot quote, so use a line that is a command to sh and a string to Python
        shebang = f"#!/bin/sh\n''':'\nexec {shlex.quote(python)} \"$0\" \"$@\"\n'''"
    text = text.replace("#!/usr/bin/env python3", shebang, 1)
    return text.replace("=$sparse_dropout_root/.venv/bin/python3", "=" + shlex.quote(python))


def init(target: Path) -> str:
    ours = (target / "local/stage.py").exists()
    existing = not ours and any((target / name).exists() for name in SIGNS_OF_A_SETUP)
    sources = [
        path for pattern in (DNN_STAGE if existing else WHOLE_RECIPE) for path in LAYOUT.glob(pattern) if path.is_file()
    ]
    files = {target / path.relative_to(LAYOUT): _bound(path.read_text(encoding="utf-8")).encode() for path in sources}
    taken = [
        str(path) for path, new in files.items() if path.is_symlink() or path.exists() and path.read_bytes() != new
    ]
    if taken:
        raise Error(f"nothing was written, because it would replace {some(sorted(taken))}; move those away first")
    for path, content in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        if content.startswith(b"#!"):
            path.chmod(0o755)
    what, command = ("DNN stage", "local/run_dnn.sh exp/YOUR_GMM exp/dnn") if existing else ("recipe", "./run.sh")
    return f"The {what} is in {target}. From there, run: {command}"


def main(invocation: Invocation) -> None:
    about = "Lay out the recipe in a new directory, or add the DNN stage to a Kaldi setup."
    print(init(invocation.parser(about, "dir", settings=False, resources=False).parse_args(invocation.arguments).dir))
