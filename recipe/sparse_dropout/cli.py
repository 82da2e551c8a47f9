"""What the commands share: common options, and failing without a traceback."""

import argparse
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from . import config
from .errors import Error
from .stamps import Resources


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up, not {text!r}")
    return int(text)


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text):
        raise argparse.ArgumentTypeError(f"must be auto, cpu, cuda or cuda:N, not {text!r}")
    return text


def _cmd(text: str) -> str:
    if (words := shlex.split(text)) and not shutil.which(words[0]):
        raise argparse.ArgumentTypeError(f"{words[0]} is not on PATH; source your path.sh, or give its path")
    return text.strip()


def parser(
    description: str, *paths: str, settings: bool = True, resources: bool = True, prog: str | None = None
) -> argparse.ArgumentParser:
    """A parser with the common options, and a positional argument for each of `paths`."""
    parser = argparse.ArgumentParser(prog=prog, description=description, allow_abbrev=False)
    for name in paths:
        parser.add_argument(name.replace("-", "_"), type=Path, metavar=f"<{name}>")
    if settings:
        parser.add_argument("--config", type=Path, metavar="FILE", help="settings that differ from conf/paper.toml")
        parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="one setting; repeatable")
    if not resources:
        return parser
    parser.add_argument("--nj", type=positive, default=Resources().nj, metavar="N", help="Kaldi jobs at once (cores)")
    parser.add_argument("--cmd", type=_cmd, default="", help="run.pl, queue.pl or slurm.pl, with its options")
    parser.add_argument("--device", type=_device, default="auto", help="auto (a GPU if any), cpu, cuda or cuda:N")
    return parser


def resources(args: argparse.Namespace) -> Resources:
    return Resources(args.nj, args.cmd, args.device)


def settings(args: argparse.Namespace, script: str) -> config.Config:
    """The paper.toml of the script's recipe, then --config, then --set."""
    base = Path(script).absolute().parents[1] / "conf" / "paper.toml"
    return config.load([base] * base.exists() + [args.config] * bool(args.config), args.set)


def run(main: Callable[[], object]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except Error as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
    except KeyboardInterrupt:
        print("interrupted; the same command continues from here", file=sys.stderr)
        sys.exit(130)
