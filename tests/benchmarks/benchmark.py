#!/usr/bin/env python3
"""Times the recipe beside Kaldi's scripts, through the commands that users call. See docs/speed.md."""

import argparse
import shlex
import tempfile
from pathlib import Path

from commands import Commands
from pipeline import Recipe


def main():
    rows = ["gmm", "sat", "streaming", "stages", "commands", "recordings"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setup", type=Path, help="a Kaldi setup with phone transcripts and alignments")
    parser.add_argument("--gmm", default="mono", help="exp/GMM_ali gives the features and the pdfs (mono)")
    parser.add_argument("--kaldi-scripts", type=Path, help="egs/wsj/s5 in a checkout of Kaldi")
    parser.add_argument(
        "--corpus", type=lambda text: Path(text).absolute(), help="for the sat row, in the setup's place"
    )
    parser.add_argument("--options", type=shlex.split, default=[], help="more of run.sh's, for that corpus")
    parser.add_argument("--model", help="for the recordings row: exp/MODEL, a network without fMLLR; needs wav.scp")
    parser.add_argument("--only", nargs="+", choices=rows, default=rows)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for row in args.only:
            kind = Commands if hasattr(Commands, row) else Recipe
            getattr(kind(args, Path(scratch)), row)()


if __name__ == "__main__":
    main()
