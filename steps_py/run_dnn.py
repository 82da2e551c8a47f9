#!/usr/bin/env python3
import os
from pathlib import Path

from sparse_dropout import cli, dropin


def main() -> None:
    about = "Pretrain, fine-tune and decode a network on a Kaldi setup, and compare it with the GMM."
    parser = cli.parser(about, "gmm-dir", "model-dir", prog="local/run_dnn.sh")
    for name, meaning in {
        "--train": "training data (data/train)",
        "--dev": "data for the schedule and the weights (data/dev; else a tenth of train is held out)",
        "--lang": "(data/lang)",
        "--graph": "(<gmm-dir>/graph)",
        "--ali": "alignments of the training data (<gmm-dir>_ali; else they are made)",
        "--ali-dev": "(<gmm-dir>_ali_dev; else they are made)",
        "--raw-feats": "the network reads DIR/train, DIR/dev and so on as they are, such as filterbanks",
    }.items():
        parser.add_argument(name, type=Path, metavar="DIR", help=meaning)
    parser.add_argument("--test", type=Path, metavar="DIR", action="append", help="repeatable (data/test)")
    args = parser.parse_args()

    gmm, model = Path(os.path.normpath(args.gmm_dir)), Path(os.path.normpath(args.model_dir))
    # Another setup's GMM goes with that setup's data.
    root = next((folder.parent for folder in gmm.parents if folder.name.startswith("exp")), Path())
    data = root / "data" if (root / "data").is_dir() else Path("data")
    setup = dropin.Setup(
        gmm,
        model,
        cli.settings(args, __file__),
        train=args.train or data / "train",
        dev=args.dev or (data / "dev" if (data / "dev").exists() else None),
        tests=args.test or [data / "test"] * (data / "test").exists(),
        lang=args.lang or data / "lang",
        graph=args.graph or dropin.find_graph(gmm),
        ali=args.ali,
        ali_dev=args.ali_dev,
        raw_feats=args.raw_feats,
    )
    print(dropin.run(setup, cli.resources(args)))


if __name__ == "__main__":
    cli.run(main)
