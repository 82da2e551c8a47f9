#!/usr/bin/env python3
from pathlib import Path

from sparse_dropout import cli
from sparse_dropout.finetuning import Finetuning
from sparse_dropout.training import run_training


def main() -> None:
    paths = "data-train", "data-cv", "lang", "ali-train", "ali-cv", "model-dir"
    parser = cli.parser("Fine-tune a network on alignments, with sparse dropout unless the settings differ.", *paths)
    parser.add_argument("--dbn", type=Path, metavar="DBN_DIR", help="start from this DBN, and use its feature pipeline")
    parser.add_argument("--raw-feats", action="store_true", help="take features as they are, not as the GMM did")
    args = parser.parse_args()
    folders = args.data_train, args.data_cv, args.lang, args.ali_train, args.ali_cv, args.model_dir
    finetuning = Finetuning(*folders, cli.settings(args, __file__), args.dbn, args.raw_feats)
    run_training(finetuning.step(), cli.resources(args))


if __name__ == "__main__":
    cli.run(main)
