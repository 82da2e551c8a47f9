"""What the commands share: common options, and failing without a traceback."""

import argparse
import os
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..core import settings
from ..core.code import Code, named_code
from ..core.config import Config
from ..core.errors import Error
from ..core.step import Resources

PACKAGE = Path(__file__).parents[1]
# run.sh, conf/ and the rest. A wheel carries a copy; a checkout is its own.
LAYOUT = PACKAGE / "layout" if (PACKAGE / "layout").exists() else PACKAGE.parents[1]
# How long an idle OpenMP thread spins before it sleeps. At the default it holds its core for milliseconds, which on a
# busy machine keeps out the very thread that it waits for.
SPIN_COUNT = "10000"


@dataclass(frozen=True)
class Invocation:
    arguments: Sequence[str]
    prog: str
    conf: Path  # holds paper.toml

    def parser(
        self, description: str, *paths: str, settings: bool = True, resources: bool = True
    ) -> argparse.ArgumentParser:
        """A parser with the common options, and a positional argument for each of `paths`."""
        parser = argparse.ArgumentParser(prog=self.prog, description=description, allow_abbrev=False)
        for name in paths:
            parser.add_argument(name.replace("-", "_"), type=path, metavar=f"<{name}>")
        if settings:
            meaning = "settings that differ from conf/paper.toml; repeatable"
            parser.add_argument("--config", type=path, action="append", default=[], metavar="FILE", help=meaning)
            parser.add_argument(
                "--set", action="append", default=[], metavar="KEY=VALUE", help="one setting; repeatable"
            )
        if resources:
            parser.add_argument(
                "--nj", type=count, default=Resources().nj, metavar="N", help="Kaldi jobs at once (cores)"
            )
            parser.add_argument("--cmd", type=_cmd, default="", help="run.pl, queue.pl or slurm.pl, with its options")
            parser.add_argument(
                "--device", type=_device, default="auto", help="auto (a GPU if any), cpu, cuda or cuda:N"
            )
        return parser

    def config(self, args: argparse.Namespace, defaults: Sequence[str] = (), base: Config | None = None) -> Config:
        """`base` or paper.toml, then each --config or else these `defaults` from conf/, then each --set."""
        files = [self._located(file) for file in args.config] or [self.conf / name for name in defaults]
        if not base and (self.conf / "paper.toml").exists():
            files.insert(0, self.conf / "paper.toml")
        return settings.load(files, args.set, base)

    def _located(self, file: Path) -> Path:
        """conf/cpu.toml is the recipe's own, unless there is one here."""
        ours = self.conf / file.name
        return ours if not file.exists() and file.parent == Path("conf") and ours.exists() else file


def path(text: str) -> Path:
    return Path(text).expanduser()  # a shell leaves the ~ of --work=~/x alone


def count(text: str, most: int = 100_000) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= most:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up to {most:,}, not {text!r}")
    return int(text)


def _device(text: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", text):
        raise argparse.ArgumentTypeError(f"must be auto, cpu, cuda or cuda:N, not {text!r}")
    return text


def _cmd(text: str) -> str:
    if (words := shlex.split(text)) and not shutil.which(words[0]):
        raise argparse.ArgumentTypeError(f"{words[0]} is not on PATH; source your path.sh, or give its path")
    return text.strip()


def resources(args: argparse.Namespace) -> Resources:
    return Resources(args.nj, args.cmd, args.device, getattr(args, "tensorboard", None))


def add_tensorboard_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tensorboard", type=path, metavar="DIR", help="log each epoch here, for TensorBoard")


def add_best_path_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--best-path", action="store_true", help="no lattices and our own scoring: quick for phones")


def add_code_option(parser: argparse.ArgumentParser) -> None:
    meaning = "your own rule or network, if the model was trained with one; repeatable"
    parser.add_argument("--code", type=path, action="append", default=[], metavar="FILE.py", help=meaning)


def code_of(args: argparse.Namespace, config: Config | None = None) -> list[Code]:
    """The files that the user has named, by --code or in the settings."""
    return [*map(Code.read, args.code), *(named_code(config).values() if config else ())]


def guarded(main: Callable[[], object]) -> None:
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", SPIN_COUNT)  # read when torch is imported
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
