"""Prints the optional extras of pyproject.toml that a command's options call for, so that set-up can install them."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path

from sparse_dropout.commands.common import Invocation, path
from sparse_dropout.core.errors import Error

if __name__ == "__main__":
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config", type=path, action="append", default=[])
    for option in "--set", "--sweep", "--tensorboard":
        parser.add_argument(option, action="append", default=[])
    with suppress(Error, OSError, argparse.ArgumentError):  # the command itself will say what is wrong
        args = parser.parse_known_args()[0]
        config = Invocation(sys.argv, "", Path(__file__).absolute().parents[1] / "conf").config(args)
        wanted = {
            "pretrained": config.features.kind == "pretrained" or any("pretrained" in text for text in args.sweep),
            "tensorboard": args.tensorboard,
        }
        print(",".join(extra for extra in wanted if wanted[extra]))
