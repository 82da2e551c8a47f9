from ..steps.pretrain import Pretraining
from .common import Invocation, add_tensorboard_option, path, resources


def main(invocation: Invocation) -> None:
    parser = invocation.parser("Pretrain a deep belief network, one RBM at a time.", "data", "dbn-dir")
    meaning = "copy this GMM's feature pipeline (else: features as they are)"
    parser.add_argument("--feats-like", type=path, metavar="ALI_DIR", help=meaning)
    add_tensorboard_option(parser)
    args = parser.parse_args(invocation.arguments)
    step = Pretraining(dir=args.dbn_dir, data=args.data, config=invocation.config(args), feats_like=args.feats_like)
    step.run(resources(args))
