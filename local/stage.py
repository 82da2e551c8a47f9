"""The steps of each of run.sh's stages: stage.py N [run.sh's options]."""

import sys
from pathlib import Path

from options import CONF, LAST_STAGE, Options, parse
from overlap import meanwhile
from prepare import SETS, preparation_step
from sparse_dropout import cli
from sparse_dropout.decoding import Decoding
from sparse_dropout.errors import Error
from sparse_dropout.files import require
from sparse_dropout.finetuning import Finetuning
from sparse_dropout.kaldi.align import alignment_step
from sparse_dropout.kaldi.gmm import graph_step, monophone_step
from sparse_dropout.kaldi.mfcc import features_step
from sparse_dropout.kaldi.options import read_options
from sparse_dropout.pretraining import pretraining_step
from sparse_dropout.stamps import Step
from sparse_dropout.training import check_size
from summary import report_step


def steps(stage: int, options: Options) -> list[Step]:
    config, data, exp = options.config, options.work / "data", options.work / "exp"
    train, dev, lang = data / "train", data / "dev", data / "lang"
    gmm, ali, ali_dev = exp / "gmm", exp / "gmm_ali", exp / "gmm_ali_dev"
    dbn = exp / "dbn" if config.pretrain.enabled else None

    def decodings(model: Path) -> list[Step]:
        return [
            Decoding(
                gmm / "graph", data / name, model, model / f"decode_{name}", config,
                best_path=True, weights_from=weights_from,
            ).step()
            for name, weights_from in (("dev", None), ("test", model / "decode_dev"))
        ]  # fmt: skip

    match stage:
        case 0:
            return [preparation_step(options.corpus, data)]
        case 1:
            return [features_step(data, name, CONF / "mfcc.conf") for name in SETS]
        case 2:
            return [monophone_step(train, lang, gmm, config.gmm), graph_step(lang, gmm, gmm / "graph"), *decodings(gmm)]
        case 3:
            return [alignment_step(train, lang, gmm, ali), alignment_step(dev, lang, gmm, ali_dev)]
        case 4:
            return [pretraining_step(train, dbn, config, feats_like=ali)] if dbn else []
        case 5:
            return [
                Finetuning(train, dev, lang, ali, ali_dev, exp / s.folder, s.config, dbn).step()
                for s in options.systems
            ]
        case 6:
            return [step for system in options.systems for step in decodings(exp / system.folder)]
    return [report_step(options, lambda: [(n, step) for n in range(LAST_STAGE) for step in steps(n, options)])]


def check_before_starting(options: Options) -> None:
    """Earlier stages must be up to date for these settings, and nothing must stand in the way of later ones."""
    require(CONF, "the recipe's configuration", "mfcc.conf")
    read_options(CONF / "mfcc.conf")
    for stage in range(options.first):
        for step in steps(stage, options):
            # The corpus itself may be gone by now; data/ has to come from it, though.
            if reason := step.why_stale(ignoring=["corpus files"]):
                raise Error(
                    f"--stage {options.first} needs {step.dir} ({step.name}), but {reason}; "
                    f"run with --stage {stage}, or give the options that it was made with"
                )
    for stage in range(options.first, options.last + 1):
        for step in steps(stage, options):
            step.check_ownership()
    if options.first <= 5 and options.last >= 4:
        check_size(options.config, options.resources.device)


def run_stage(stage: int, options: Options, report: Step) -> None:
    trained: Path | None = None
    for step in steps(stage, options):
        with meanwhile(trained, options):
            ran = step.run(options.resources, outdates=report)  # a table must not outlive the systems that it describes
        trained = step.dir if ran and stage == 5 else None


def main() -> None:
    stage, options = int(sys.argv[1]), parse(sys.argv[2:])
    if stage == options.first:
        check_before_starting(options)
    (report,) = steps(LAST_STAGE, options)
    run_stage(stage, options, report)
    if stage == LAST_STAGE:
        print((report.dir / "RESULTS").read_text(encoding="utf-8"))
        print(f"Figures are in {report.dir / 'report.html'}")


if __name__ == "__main__":
    cli.run(main)
