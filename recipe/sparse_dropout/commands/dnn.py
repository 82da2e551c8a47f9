"""The DNN stage on an existing Kaldi setup."""

import os
from functools import partial
from pathlib import Path

from ..experiment.dropin import DropIn, find_graph, graph_tag
from ..experiment.plan import Evaluation
from ..experiment.systems import one_system
from . import experiments
from .common import Invocation, add_best_path_option, path, resources

FOLDERS = {
    "--train": "training data (data/train)",
    "--dev": "data for the schedule and the weights (data/dev; else a tenth of train is held out)",
    "--lang": "(data/lang)",
    "--graph": "(<gmm-dir>/graph)",
    "--ali": "alignments of the training data (<gmm-dir>_ali; else they are made)",
    "--ali-dev": "(<gmm-dir>_ali_dev; else they are made)",
    "--raw-feats": "the network reads DIR/train, DIR/dev and so on as they are, such as filterbanks",
}
REPEATABLE = {
    "--test": "(data/test)",
    "--transform-dir": "fMLLR transforms for dev or a test set (<gmm-dir>/decode_*; else they are made)",
}


def main(invocation: Invocation) -> None:
    about = "Pretrain, fine-tune and decode a network on a Kaldi setup, and compare it with the GMM."
    parser = invocation.parser(about, "gmm-dir", "model-dir")
    for name, meaning in FOLDERS.items():
        parser.add_argument(name, type=path, metavar="DIR", help=meaning)
    for name, meaning in REPEATABLE.items():
        parser.add_argument(name, type=path, metavar="DIR", action="append", default=[], help=f"{meaning}; repeatable")
    add_best_path_option(parser)
    experiments.add_options(parser)
    args = parser.parse_args(invocation.arguments)

    gmm, model = Path(os.path.normpath(args.gmm_dir)), Path(os.path.normpath(args.model_dir))
    # Another setup's GMM goes with that setup's data and scoring.
    root = next((folder.parent for folder in gmm.parents if folder.name.startswith("exp")), Path())
    data = root / "data" if (root / "data").is_dir() else Path("data")
    graph = args.graph or find_graph(gmm)
    evaluation = Evaluation(
        lang=args.lang or data / "lang",
        dev=args.dev or (data / "dev" if (data / "dev").exists() else None),
        tests=args.test or ([data / "test"] if (data / "test").exists() else []),
        script=(root if (root / "local/score.sh").exists() else Path()).resolve() / "local/score.sh",
        best_path=args.best_path,
        tag=graph_tag(graph),
        raw_feats=args.raw_feats,
    )
    command: list[object] = [*invocation.prog.split(), gmm, model]
    for name in [*FOLDERS, *REPEATABLE]:
        given = getattr(args, name[2:].replace("-", "_")) or []
        command += [word for folder in (given if name in REPEATABLE else given and [given]) for word in (name, folder)]
    if args.best_path:
        command.append("--best-path")
    drop_in = DropIn(
        gmm=gmm,
        graph=graph,
        model=model,
        train=args.train or data / "train",
        experiment=experiments.experiment_of(args, invocation.config(args), command, partial(one_system, model.name)),
        evaluation=evaluation,
        ali=args.ali,
        ali_dev=args.ali_dev,
        transform_dirs=args.transform_dir,
        resources=resources(args),
    )
    print(drop_in.run())
