#!/usr/bin/env python3
from pathlib import Path

from sparse_dropout import cli
from sparse_dropout.pretraining import pretraining_step
from sparse_dropout.training import run_training


def main() -> None:
    parser = cli.parser("Pretrain a deep belief network, one RBM at a time.", "data", "dbn-dir")
    parser.add_argument(
        "--feats-like",
        type=Path,
        metavar="ALI_DIR",
        help="copy this GMM's feature pipeline (else: features as they are)",
    )
    args = parser.parse_args()
    step = pretraining_step(args.data, args.dbn_dir, cli.settings(args, __file__), args.feats_like)
    run_training(step, cli.resources(args))


if __name__ == "__main__":
    cli.run(main)
