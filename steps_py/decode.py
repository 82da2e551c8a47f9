#!/usr/bin/env python3
import os
from pathlib import Path

from sparse_dropout import cli
from sparse_dropout.decoding import Decoding, summary


def main() -> None:
    parser = cli.parser("Decode with a network or a GMM, and score.", "graph-dir", "data", "decode-dir")
    parser.add_argument("--transform-dir", type=Path, metavar="DIR", help="fMLLR transforms for this data")
    parser.add_argument("--srcdir", type=Path, metavar="MODEL_DIR", help="the model (default: above <decode-dir>)")
    parser.add_argument("--weights-from", type=Path, metavar="DECODE_DIR", help="use the weight that was best there")
    parser.add_argument("--best-path", action="store_true", help="no lattices and our own scoring: quick for phones")
    args = parser.parse_args()
    model = args.srcdir or Path(os.path.normpath(args.decode_dir / ".."))
    options = cli.settings(args, __file__), args.transform_dir, args.best_path, args.weights_from
    Decoding(args.graph_dir, args.data, model, args.decode_dir, *options).step().run(cli.resources(args))
    print(summary(args.decode_dir))


if __name__ == "__main__":
    cli.run(main)
