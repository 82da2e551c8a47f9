#!/usr/bin/env python3
from pathlib import Path

from sparse_dropout import cli
from sparse_dropout.hybrid import Hybrid, forward


def main() -> None:
    parser = cli.parser("Write a network's log-likelihoods or posteriors.", "model-dir", "data", settings=False)
    parser.add_argument(
        "wspecifier", metavar="<wspecifier>", help="such as ark:out.ark, ark,t:- or 'ark:|gzip >out.gz'"
    )
    parser.add_argument("--transform-dir", type=Path, metavar="DIR", help="fMLLR transforms for this data")
    parser.add_argument("--posteriors", action="store_true", help="probabilities, not divided by the priors")
    parser.add_argument("--fp32", action="store_true", help="full precision on a GPU, as a CPU always uses")
    args = parser.parse_args()
    model = Hybrid(args.model_dir)
    features = model.features(args.data, args.transform_dir)
    forward(model, features, args.wspecifier, cli.resources(args), args.posteriors, args.fp32)


if __name__ == "__main__":
    cli.run(main)
