import os
from pathlib import Path

from ..report.outcome import Outcome
from ..steps.decode import decoding_steps
from .common import Invocation, add_best_path_option, add_code_option, code_of, path, resources


def main(invocation: Invocation) -> None:
    parser = invocation.parser("Decode with a network or a GMM, and score.", "graph-dir", "data", "decode-dir")
    parser.add_argument("--transform-dir", type=path, metavar="DIR", help="fMLLR transforms for this data")
    parser.add_argument("--srcdir", type=path, metavar="MODEL_DIR", help="the model (default: above <decode-dir>)")
    parser.add_argument("--weights-from", type=path, metavar="DECODE_DIR", help="use the weight that was best there")
    add_best_path_option(parser)
    add_code_option(parser)
    args = parser.parse_args(invocation.arguments)
    config = invocation.config(args)
    steps = decoding_steps(
        dir=args.decode_dir,
        graph=args.graph_dir,
        data=args.data,
        model=args.srcdir or Path(os.path.normpath(args.decode_dir / "..")),
        config=config,
        code=code_of(args, config),
        transforms=args.transform_dir,
        best_path=args.best_path,
        script=Path("local/score.sh").absolute(),
        weights_from=args.weights_from,
    )
    for step in steps:
        step.run(resources(args))
    print(Outcome.read(args.decode_dir))
