import argparse
from dataclasses import replace

from ..core.code import Code, named_code
from ..core.config import Config
from ..core.errors import Error
from ..nnet.info import ModelInfo
from ..steps.train import Labelled, Training
from .common import Invocation, add_code_option, add_tensorboard_option, code_of, path, resources


def main(invocation: Invocation) -> None:
    about = "Train a network on alignments, with sparse dropout unless the settings differ."
    parser = invocation.parser(about, "data-train", "data-cv", "lang", "ali-train", "ali-cv", "model-dir")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--dbn", type=path, metavar="DBN_DIR", help="start from this DBN, and use its feature pipeline")
    meaning = "continue this model, with its settings unless others are given"
    start.add_argument("--init", type=path, metavar="MODEL_DIR", help=meaning)
    features = parser.add_mutually_exclusive_group()
    features.add_argument("--raw-feats", action="store_true", help="take features as they are, not as the GMM did")
    meaning = "copy this GMM's feature pipeline (that of <ali-train>)"
    features.add_argument("--feats-like", type=path, metavar="GMM_DIR", help=meaning)
    add_code_option(parser)
    add_tensorboard_option(parser)
    args = parser.parse_args(invocation.arguments)
    if args.init:
        config, code = _continuing(invocation, args)
    else:
        config = invocation.config(args)
        code = named_code(config)
    step = Training(
        dir=args.model_dir,
        train=Labelled(args.data_train, args.ali_train),
        cv=Labelled(args.data_cv, args.ali_cv),
        lang=args.lang,
        config=config,
        code=code,
        dbn=args.dbn,
        init=args.init,
        feats_like=args.feats_like,
        raw_feats=args.raw_feats,
    )
    step.run(resources(args))


def _continuing(invocation: Invocation, args: argparse.Namespace) -> tuple[Config, dict[str, Code]]:
    if args.init.resolve() == args.model_dir.resolve():
        raise Error(f"{args.init} would be replaced; choose another <model-dir> than the --init model")
    info = ModelInfo.read(args.init)
    theirs = replace(info.config, pretrain=replace(info.config.pretrain, enabled=False))
    config = invocation.config(args, base=theirs)
    # A model's own settings must not choose what code runs, so we look at what the user alone has named.
    bare = replace(theirs, network=replace(theirs.network, kind="mlp"), dropout=replace(theirs.dropout, rule=""))
    given = invocation.config(args, base=bare)
    code = info.own_code(args.init, code_of(args, given))
    if any(config.own_code.get(key) != value for key, value in theirs.own_code.items() if key not in given.own_code):
        raise Error(f"{args.init} was trained with {' and '.join(theirs.own_code.values())}, and must go on with it")
    return config, code | named_code(given)
