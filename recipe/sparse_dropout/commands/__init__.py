"""The command line: one module for each command. Parsing needs only the standard library, and so is instant."""

import argparse
import sys
from importlib import import_module
from pathlib import Path

from .common import LAYOUT, Invocation, guarded

COMMANDS = {
    "init": "lay out the recipe in a new directory, or add the DNN stage to a Kaldi setup",
    "run": "from a corpus to a table of error rates, as ./run.sh",
    "dnn": "the DNN stage on a Kaldi setup, as local/run_dnn.sh",
    "pretrain": "pretrain a deep belief network",
    "train": "train a network on alignments",
    "forward": "write a network's log-likelihoods or posteriors",
    "decode": "decode a data directory, and score it",
    "export": "write a native nnet3 model",
    "transcribe": "print the words in audio files",
    "align": "find the times of a transcript's words and phones",
    "compare": "set finished decodings side by side",
    "speed": "check the fast training steps on this machine, and time them",
}


def run_script(command: str, script: str, prog: str | None = None) -> None:
    """For steps_py/, whose scripts take their default settings from the conf/ beside them."""
    _run(command, Invocation(sys.argv[1:], prog or Path(script).name, Path(script).absolute().parents[1] / "conf"))


def main() -> None:
    parser = argparse.ArgumentParser(prog="sparse-dropout", description="A Kaldi hybrid recipe with sparse dropout.")
    commands = parser.add_subparsers(required=True, dest="command", metavar="COMMAND")
    for name, meaning in COMMANDS.items():
        commands.add_parser(name, help=meaning)
    command = parser.parse_args(sys.argv[1:2]).command
    _run(command, Invocation(sys.argv[2:], f"sparse-dropout {command}", LAYOUT / "conf"))


def _run(command: str, invocation: Invocation) -> None:
    guarded(lambda: import_module(f".{command}", __name__).main(invocation))
