#!/usr/bin/env python3
from sparse_dropout import cli
from sparse_dropout.export import export_step
from sparse_dropout.stamps import Resources


def main() -> None:
    about = "Write a native nnet3 final.mdl, for steps/nnet3/decode.sh."
    args = cli.parser(about, "model-dir", "nnet3-dir", settings=False, resources=False).parse_args()
    export_step(args.model_dir, args.nnet3_dir).run(Resources())


if __name__ == "__main__":
    cli.run(main)
