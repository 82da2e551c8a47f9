import shlex

from ..core.progress import say
from ..core.step import Resources
from ..kaldi.frontend import FrontEnd
from ..steps.export import ONLINE, Export
from .common import Invocation, add_code_option


def main(invocation: Invocation) -> None:
    about = "Write a native nnet3 final.mdl, for steps/nnet3/decode.sh and for online decoding."
    parser = invocation.parser(about, "model-dir", "nnet3-dir", settings=False, resources=False)
    add_code_option(parser)  # so that such a model is refused for the true reason
    args = parser.parse_args(invocation.arguments)
    Export(dir=args.nnet3_dir, model=args.model_dir).run(Resources())
    if (online := args.nnet3_dir / ONLINE).exists():
        words = [
            "steps/online/nnet3/prepare_online_decoding.sh",
            "--online-cmvn-config",
            online / "conf/online_cmvn.conf",
        ]
        if front_end := FrontEnd.recorded_in(online):
            kind = front_end.kind
            words += ["--feature-type", kind, f"--{kind}-config", online / f"conf/{kind}.conf"]
        say(f"  for online decoding: {shlex.join(map(str, words))} data/lang {shlex.quote(str(online))} exp/online")
