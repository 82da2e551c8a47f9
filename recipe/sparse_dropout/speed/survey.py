"""The checks and the timed rounds, as one record."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from ..core.config import Config, Dropout
from ..nnet.devices import product_type
from ..nnet.fast.choice import check_fast_step
from ..nnet.network import Network
from ..nnet.updater import Method
from . import stock
from .nnet1 import Nnet1
from .ours import DIM, PDFS, Workload

Row = dict[str, Any]


def has_fast_steps(config: Config) -> bool:
    """And is a network that nnet1 can train too."""
    return config.network.kind == "mlp" and not config.on_encoder


def checks(workload: Workload) -> Iterator[Row]:
    """Each fast step against autograd: the configured shape, under each kind of rule and optimiser."""
    config, device = workload.config, workload.device
    if not has_fast_steps(config):
        return
    dtype = product_type(config.precision, device)
    cases: dict[str, tuple[Any, Method]] = {}
    for rbm in workload.rbms():
        cases[f"{'Gaussian' if rbm.gaussian else 'binary'} RBM"] = rbm, Method(config.pretrain.batch_size, dtype)
    for activation, adam in ("sigmoid", False), ("relu", True):
        for dropout in Dropout(0.0), Dropout(0.0, 0.4), Dropout(1.2):
            shape = replace(config.network, activation=activation)
            network = Network(replace(config, network=shape, dropout=dropout), DIM, PDFS)
            network.encoder.initialise(network.log_priors)
            method = Method(config.finetune.batch_size, dtype, adam, decay=0.05 if adam else 0.0)
            cases[f"{activation}, {'AdamW' if adam else 'SGD'}, {dropout}"] = network.to(device), method
    for name, (module, method) in cases.items():
        try:
            yield {"step": name, "passed": True, "difference": check_fast_step(module, method, device.type == "cuda")}
        except Exception as error:  # Triton raises many kinds, and each is a finding
            yield {"step": name, "passed": False, "fault": f"{type(error).__name__}: {str(error)[:2000]}"}


def _peers(workload: Workload, programs: Path | None) -> dict[str, dict[str, Callable[[], float]]]:
    """For each of the workload's methods, by name."""
    if not has_fast_steps(workload.config):
        eager, compiled = (partial(workload.stock_finetuning, compiled) for compiled in (False, True))
        return {"finetuning": {"stock PyTorch": eager, "stock PyTorch, compiled": compiled}, "forward": {}}
    config, device, nnet1 = workload.config, workload.device, Nnet1(workload, programs)
    sizes, dtype = config.network.sizes(DIM, PDFS), product_type(config.precision, device)
    tuning, pretraining = Method(config.finetune.batch_size, dtype), Method(config.pretrain.batch_size, dtype)
    peers: dict[str, dict[str, Callable[[], float]]] = {
        "finetuning": {
            "stock PyTorch": lambda: stock.finetuning(sizes, tuning, device),
            "the matrix products alone": lambda: stock.finetuning_limit(sizes, tuning, device),
        },
        "second_rbm": {"the matrix products alone": lambda: stock.rbm_limit(sizes[0], sizes[1], pretraining, device)},
        "forward": {},
    }
    for work, others in peers.items():
        if nnet1.found:
            others[nnet1.label] = getattr(nnet1, work)
    return peers


def speeds(workload: Workload, programs: Path | None, rounds: int) -> Iterator[Row]:
    """In frames a second. We and the peers take turns, and ratios are taken within a round, as a machine drifts."""
    for work, others in _peers(workload, programs).items():
        ours, theirs, faults = [], {name: list[float]() for name in others}, dict[str, str]()
        for _ in range(rounds):
            ours.append(getattr(workload, work)())
            for name in others.keys() - faults:
                try:
                    theirs[name].append(others[name]())
                except Exception as error:  # a peer that cannot run must not cost the other figures
                    faults[name] = str(error)[:500]
        ratios = {
            name: [a / b for a, b in zip(ours, theirs[name], strict=True)] for name in others if name not in faults
        }
        yield {
            "work": work,
            "frames_per_second": median(ours),
            "peers": {name: {"frames_per_second": median(theirs[name]), "ratios": ratios[name]} for name in ratios},
            "faults": faults,
        }
