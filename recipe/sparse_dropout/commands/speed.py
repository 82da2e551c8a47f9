import tempfile
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import median

from ..core.errors import Error
from ..core.files import write_json
from .common import Invocation, count, path

FRAMES = {"cpu": 18_000, "cuda": 1_000_000}  # an epoch


def main(invocation: Invocation) -> None:
    about = "Check the fast training steps against autograd on this machine, and time them beside their peers."
    parser = invocation.parser(about)
    parser.add_argument("--out", type=path, default=Path("speed.json"), metavar="FILE", help="the results (speed.json)")
    parser.add_argument("--nnet1", type=path, metavar="DIR", help="CUDA builds of nnet1's programs, if PATH has others")
    parser.add_argument("--rounds", type=count, default=3, metavar="N", help="turns that we and the peers take (3)")
    parser.add_argument(
        "--frames",
        type=partial(count, most=10**8),
        metavar="N",
        help="in an epoch (18,000 on a CPU, a million on a GPU)",
    )
    args = parser.parse_args(invocation.arguments)
    config = invocation.config(args)
    if config.own_code:
        raise Error("this times the built-in networks and rule; a model's history.json has the speed of your own")
    if args.out.exists():
        raise Error(f"{args.out} exists; move it away, or choose another --out")
    import torch

    from ..nnet.devices import choose_device, describe, product_type
    from ..speed import survey
    from ..speed.ours import Workload

    device = choose_device(args.device)
    machine = {
        "device": describe(device),
        "products": str(product_type(config.precision, device)),
        "torch": torch.__version__,
    }
    print(*machine.values(), sep=", ")
    results: dict = {**machine, "config": asdict(config), "checks": [], "speeds": []}
    with tempfile.TemporaryDirectory() as folder:
        workload = Workload(config, device, args.frames or FRAMES[device.type], Path(folder))
        for row in survey.checks(workload):
            results["checks"].append(row)
            write_json(args.out, "speed", results)  # as we go, so that a crash loses nothing
            print(
                f"{row['step']}: " + (f"within {row['difference']:.2%} of autograd" if row["passed"] else row["fault"])
            )
        for row in survey.speeds(workload, args.nnet1, args.rounds):
            results["speeds"].append(row)
            write_json(args.out, "speed", results)
            print(f"{row['work']}: {row['frames_per_second']:,.0f} frames/s")
            for name, peer in row["peers"].items():
                low, middle, high = (summary(peer["ratios"]) for summary in (min, median, max))
                print(f"    {name}: {peer['frames_per_second']:,.0f}; ours is {middle:.2f}x ({low:.2f} to {high:.2f})")
            for name, fault in row["faults"].items():
                print(f"    {name} could not run: {fault}", flush=True)
    print(f"The results are in {args.out}")
    if failed := [row["step"] for row in results["checks"] if not row["passed"]]:
        raise Error(f"{len(failed)} fast steps failed their check; training would use autograd in their place")
