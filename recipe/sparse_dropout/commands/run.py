"""The recipe, from a corpus to the table."""

import argparse
from pathlib import Path

from ..core.errors import Error
from ..core.files import locked, require
from ..core.gpus import installed_gpus
from ..core.progress import say
from ..corpora.kinds import kind_of
from ..corpora.record import Corpus, CorpusRecord
from ..experiment.recipe import REPORT, STAGES, Recipe
from ..experiment.systems import table_of_systems
from ..kaldi.frontend import FrontEnd
from ..kaldi.options import read_options
from . import experiments
from .common import Invocation, path, resources


def parse(invocation: Invocation) -> Recipe:
    """Settings and users' code are read here, once, so that editing them cannot affect a run under way."""
    listed = ", ".join(f"{number} {name}" for number, name in enumerate(STAGES))
    parser = invocation.parser(f"Stages: {listed}. Without --corpus: a TIMIT sample, with conf/sample.toml.")
    kinds = "TIMIT, a folder of recordings with transcripts, lhotse manifests, speechocean762, or a Kaldi setup"
    parser.add_argument("--corpus", type=path, metavar="DIR", help=kinds)
    parser.add_argument("--units", choices=("phones", "words"), help="what the transcripts hold, if it is in doubt")
    parser.add_argument("--lexicon", type=path, metavar="FILE", help="pronunciations (else: words are spelt)")
    parser.add_argument(
        "--lm", type=path, metavar="FILE.arpa[.gz]", help="a language model (else: from the training text)"
    )
    parser.add_argument("--stage", type=int, choices=range(REPORT + 1), default=0, metavar="N", help="start here")
    parser.add_argument(
        "--stop-stage", type=int, choices=range(REPORT + 1), default=REPORT, metavar="N", help="end here"
    )
    parser.add_argument("--work", type=path, default=Path(), metavar="DIR", help="receives data/ and exp/ (.)")
    experiments.add_options(parser)
    args = parser.parse_args(invocation.arguments)
    if args.stage > args.stop_stage:
        raise Error(f"--stage {args.stage} comes after --stop-stage {args.stop_stage}")
    corpus, kind = _corpus(args)
    _check_work(args.work, corpus)

    command: list[object] = [invocation.prog] if invocation.prog.startswith(".") else list(invocation.prog.split())
    for name, value in vars(corpus).items():
        command += ["--corpus" if name == "path" else f"--{name}", value] if value else []
    config = invocation.config(args, _default_files(corpus, kind, args.device))
    require(invocation.conf, "the recipe's configuration", "mfcc.conf")
    return Recipe(
        corpus=corpus,
        work=args.work,
        first=args.stage,
        last=args.stop_stage,
        experiment=experiments.experiment_of(args, config, command, table_of_systems),
        front_end=FrontEnd(read_options(invocation.conf / "mfcc.conf")),
        phone_map=invocation.conf / "phones.61-39.map",
        resources=resources(args),
    )


def _corpus(args: argparse.Namespace) -> tuple[Corpus, str]:
    """With its kind. After stage 0, what the command leaves out is as it was then."""
    if args.corpus and not args.corpus.is_dir():
        raise Error(f"--corpus {args.corpus} is not a directory")
    for option in "lexicon", "lm":
        if (file := getattr(args, option)) and not file.is_file():
            raise Error(f"--{option} {file} is not a file")
    given = {"path": args.corpus, "lexicon": args.lexicon, "lm": args.lm}
    options = {name: file.resolve() for name, file in given.items() if file} | (
        {"units": args.units} if args.units else {}
    )
    earlier = CorpusRecord.find(args.work / "data") if args.stage or not args.corpus else None
    if earlier and earlier.corpus and args.stage == 0:  # a forgotten option must not replace hours of work
        raise Error(f"{args.work.absolute()} holds a run on {earlier.corpus}; give that --corpus, or another --work")
    if earlier and args.stage:
        kept = {name: value if name == "units" else Path(value) for name, value in earlier.options.items()}
        corpus = Corpus(**{"path": earlier.corpus and Path(earlier.corpus), **kept, **options})
        return corpus, earlier.kind
    return Corpus(**options), kind_of(options.get("path"))


def _check_work(work: Path, corpus: Corpus) -> None:
    if corpus.path and any((work / name).resolve().is_relative_to(corpus.path) for name in (".", "data", "exp")):
        raise Error(f"the results would be written into the corpus, {corpus.path}; choose a --work outside it")
    if {"|", "\n"} & set(str(work.absolute())):
        raise Error(f"Kaldi cannot open paths with a | or a line break; choose another --work than {work.absolute()}")


def _default_files(corpus: Corpus, kind: str, device: str) -> list[str]:
    """What stands in for --config."""
    if not corpus.path:
        return ["sample.toml"]
    if kind in ("timit", "timit-sample", "kaldi"):
        return []
    return ["tdnn.toml", "sat.toml", *([] if device != "cpu" and installed_gpus() else ["quick.toml"])]


def main(invocation: Invocation) -> None:
    recipe = parse(invocation)
    recipe.work.mkdir(parents=True, exist_ok=True)
    with locked(recipe.work / ".lock", f"another run is using {recipe.work}; wait for it, or choose another --work"):
        for stage in range(recipe.first, recipe.last + 1):
            say(f"== Stage {stage}: {STAGES[stage]}")
            recipe.run_stage(stage)
