"""The options that `run` and `dnn` share: seeds and a sweep."""

import argparse
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..core.code import Code
from ..core.config import Config
from ..core.errors import Error
from ..experiment.plan import Experiment
from ..experiment.systems import Sweep, System
from .common import add_tensorboard_option, count

MOST_SEEDS = 100


def add_options(parser: argparse.ArgumentParser) -> None:
    seeds = partial(count, most=MOST_SEEDS)
    parser.add_argument("--seeds", type=seeds, default=1, metavar="N", help="train each network N times")
    meaning = "also try these values of one setting"
    parser.add_argument("--sweep", action="append", default=[], metavar="KEY=V1,V2,...", help=meaning)
    add_tensorboard_option(parser)


def experiment_of(
    args: argparse.Namespace, config: Config, start: Sequence[object],
    systems_of: Callable[[Config, int, Sweep | None], tuple[list[System], dict[str, Any]]],
) -> Experiment:  # fmt: skip
    """`start` is the command with its own options."""
    if len(args.sweep) > 1:
        raise Error("--sweep takes one setting a run; sweep the first, then --set its best value and sweep the next")
    sweep = Sweep.parse(args.sweep[0]) if args.sweep else None
    systems, swept = systems_of(config, args.seeds, sweep)
    command = list(map(str, start))
    given = {
        "--config": args.config,
        "--set": args.set,
        "--seeds": [args.seeds] if args.seeds > 1 else [],
        "--sweep": args.sweep,
    }
    for option, values in given.items():
        command += [word for value in values for word in (option, str(value))]
    read = cache(Code.read)
    code = {
        value: read(Path(value.rpartition(":")[0])) for system in systems for value in system.config.own_code.values()
    }
    return Experiment(
        config=config, systems=systems, code=code, sweep_key=sweep.key if sweep else None, swept=swept, command=command
    )
