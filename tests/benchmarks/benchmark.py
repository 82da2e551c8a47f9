#!/usr/bin/env python3
"""Times us and our peers side by side, through the commands that users call. See docs/speed.md."""

import argparse
import tempfile
from pathlib import Path

from networks import Networks
from pipeline import Recipe
from sparse_dropout.nnet.devices import describe


def main():
    rows = ["rbm", "finetune", "forward", "export", "gmm", "streaming", "stages", "commands"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setup", type=Path, help="a Kaldi setup with phone transcripts and alignments")
    parser.add_argument("--gmm", default="mono", help="exp/GMM_ali gives the features and the pdfs (mono)")
    parser.add_argument("--kaldi-scripts", type=Path, help="egs/wsj/s5 in a checkout of Kaldi")
    parser.add_argument(
        "--nnet1", type=lambda p: Path(p).absolute(), help="a folder with CUDA builds of nnet1's programs"
    )
    parser.add_argument("--utterances", type=int, help="for the networks (80 on a CPU, all on a GPU)")
    parser.add_argument("--rounds", type=int, default=3, help="turns that we and the peers take on a network row (3)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="another shape or batch size")
    parser.add_argument("--only", nargs="+", choices=rows, default=rows)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        networks, recipe = Networks(args, Path(scratch)), Recipe(args, Path(scratch))
        print(f"On {describe(networks.device)}")
        for row in args.only:
            getattr(networks if hasattr(networks, row) else recipe, row)()


if __name__ == "__main__":
    main()
