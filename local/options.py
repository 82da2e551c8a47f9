"""run.sh's command line. Needs only the standard library, so that mistakes are found before set-up."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sparse_dropout import cli
from sparse_dropout.config import Config
from sparse_dropout.errors import Error
from sparse_dropout.files import read_json
from sparse_dropout.scoring import CORPUS
from sparse_dropout.stamps import Resources
from sparse_dropout.systems import Sweep, System, plan_systems

CONF = Path(__file__).absolute().parents[1] / "conf"
LAST_STAGE = 7


@dataclass(frozen=True)
class Options:
    corpus: Path | None  # None is the TIMIT sample
    work: Path
    first: int
    last: int
    config: Config
    systems: list[System]
    sweep: Sweep | None
    resources: Resources
    command: list[str]  # repeats the experiment


def _parser() -> argparse.ArgumentParser:
    parser = cli.parser(
        "Stages: 0 data, 1 features, 2 GMM, 3 alignments, 4 DBN, 5 fine-tuning, 6 hybrid decoding, 7 report. "
        "Without --corpus: a TIMIT sample, with conf/sample.toml.",
        prog="./run.sh",
    )
    stages = range(LAST_STAGE + 1)
    parser.add_argument("--corpus", type=Path, metavar="DIR", help="TIMIT, or a Kaldi setup with phone transcripts")
    parser.add_argument("--stage", type=int, choices=stages, default=0, metavar="N", help="start here")
    parser.add_argument("--stop-stage", type=int, choices=stages, default=LAST_STAGE, metavar="N", help="end here")
    parser.add_argument("--work", type=Path, default=Path(), metavar="DIR", help="receives data/ and exp/ (.)")
    parser.add_argument("--seeds", type=cli.positive, default=1, metavar="N", help="train each network N times")
    parser.add_argument("--sweep", metavar="KEY=V1,V2,...", help="also try these for dropout.gamma or dropout.rate")
    return parser


def parse(arguments: Sequence[str]) -> Options:
    args = _parser().parse_args(arguments)
    if args.stage > args.stop_stage:
        raise Error(f"--stage {args.stage} comes after --stop-stage {args.stop_stage}")
    args.work = args.work.expanduser()  # a shell leaves the ~ of --work=~/x alone
    corpus = _corpus(args)
    if corpus and args.work.resolve().is_relative_to(corpus):
        raise Error(f"the results would be written into the corpus, {corpus}; choose a --work outside it")
    if {"|", "\n"} & set(str(args.work.absolute())):
        raise Error(
            f"Kaldi cannot open paths with a | or a line break; choose another --work than {args.work.absolute()}"
        )

    command = [
        "./run.sh",
        *["--corpus", str(corpus)] * bool(corpus),
        *["--config", str(args.config)] * bool(args.config),
    ]
    command += [word for setting in args.set for word in ("--set", setting)]
    command += ["--seeds", str(args.seeds)] * (args.seeds > 1) + ["--sweep", args.sweep] * bool(args.sweep)
    args.config = args.config or (None if corpus else CONF / "sample.toml")
    config = cli.settings(args, __file__)
    sweep = Sweep.parse(args.sweep, config) if args.sweep else None
    systems = plan_systems(config, args.seeds, sweep)
    return Options(corpus, args.work, args.stage, args.stop_stage, config, systems, sweep, cli.resources(args), command)


def _corpus(args: argparse.Namespace) -> Path | None:
    if args.corpus:
        if not args.corpus.expanduser().is_dir():
            raise Error(f"--corpus {args.corpus} is not a directory")
        return Path(args.corpus.expanduser().resolve())
    record = args.work / "data" / CORPUS
    earlier = read_json(record)["corpus"] if record.exists() else None
    if earlier and args.stage == 0:  # a forgotten option must not replace hours of work with the sample's
        raise Error(f"{args.work.absolute()} holds a run on {earlier}; give that --corpus, or another --work")
    return Path(earlier) if earlier else None


def main() -> None:
    options = parse(sys.argv[1:])
    print(options.first, options.last, f"{options.work.absolute()}/.")  # the dot keeps a trailing space from the shell


if __name__ == "__main__":
    cli.run(main)
