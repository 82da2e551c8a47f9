from ..kaldi.data import DataDir
from ..steps.hybrid import Hybrid, forward
from .common import Invocation, add_code_option, code_of, path, resources


def main(invocation: Invocation) -> None:
    parser = invocation.parser("Write a network's log-likelihoods or posteriors.", "model-dir", "data", settings=False)
    parser.add_argument(
        "wspecifier", metavar="<wspecifier>", help="such as ark:out.ark, ark,t:- or 'ark:|gzip >out.gz'"
    )
    parser.add_argument("--transform-dir", type=path, metavar="DIR", help="fMLLR transforms for this data")
    parser.add_argument("--posteriors", action="store_true", help="probabilities, not divided by the priors")
    parser.add_argument("--fp32", action="store_true", help="full precision, even where the hardware has bf16")
    add_code_option(parser)
    args = parser.parse_args(invocation.arguments)
    model = Hybrid(args.model_dir, code_of(args), "fp32" if args.fp32 else "auto", args.device)
    forward(
        model, model.features(DataDir(args.data), args.transform_dir), args.wspecifier, resources(args), args.posteriors
    )
