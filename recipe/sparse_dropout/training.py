"""What the pretraining and fine-tuning steps share.

torch is imported inside the functions that train, so that a finished step is recognised at once.
"""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .config import PAPER_UNITS, Config
from .description import Description
from .errors import Error
from .files import write_json
from .kaldi import models
from .kaldi.features import Features, Pipeline
from .kaldi.mfcc import options_of
from .progress import say
from .stamps import Resources, Step, Work, temporary_work

if TYPE_CHECKING:
    import torch


HISTORY = "history.json"


def check_size(config: Config, device_name: str, dim: int = 39, pdfs: int = 183) -> None:
    """Refuse a network that cannot fit, before any work is spent on it."""
    units, weights = config.network.hidden_units, config.network.weights(dim, pdfs)
    # Weights and optimiser state, three times over for checkpoints, and a block of activations.
    needed = weights * (36 if config.finetune.optimizer == "adamw" else 24) + 16 * 8192 * max(units, pdfs)
    if needed < 2**30 and not device_name.startswith("cuda"):
        return
    from .nnet.devices import choose_device, memory

    device = choose_device(device_name)
    for place in device, choose_device("cpu"):
        if needed > memory(place):
            raise Error(
                f"a network of {weights / 1e6:,.0f}M weights needs about {needed / 2**30:,.0f} GiB to train, and "
                f"{place} has {memory(place) / 2**30:,.0f} GiB; lower network.hidden_units or network.hidden_layers"
            )


def run_training(step: Step, resources: Resources) -> None:
    """Like step.run, but under torchrun every process trains and only the first one writes."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        step.run(resources)
        return
    from .nnet.devices import choose_device, from_first, rank, team

    def lead(work: Work) -> None:
        from_first(lambda: True)
        step.make(work)

    with team(choose_device(resources.device)):
        if rank() == 0 and replace(step, make=lead).run(resources):
            return
        if from_first(lambda: False):  # the others learn here whether there is anything to train
            with temporary_work(resources) as work:
                step.make(work)


def new_description(work: Work, kind: str, config: Config, features: Features, like: Path | None) -> Description:
    """Look at the first utterance; `like` is the GMM whose pipeline this is."""
    raw_dim = next(Features(features.data).read(work))[1].shape[1]
    dim = next(features.read(work))[1].shape[1]
    if like and dim != (expected := models.info(work, like, "gmm-info")["dimension"]):
        raise Error(
            f"{features.data.path} gives {dim} features through the pipeline of {like}, whose GMM has {expected}; "
            "to use features of another kind as they are, give --raw-feats"
        )
    mfcc = options_of(features.data, raw_dim) if features.pipeline.cmvn is not None else None
    return Description(kind, config, features.pipeline.to_json(), mfcc, raw_dim, dim)


def save(work: Work, description: Description, pipeline: Pipeline, tensors: dict[str, Any], **history: Any) -> None:
    from .nnet.store import save_tensors

    description.write(work.out)
    save_tensors(work.out, tensors)
    write_json(work.out / HISTORY, history)
    if pipeline.lda:
        shutil.copyfile(pipeline.lda, work.out / "final.mat")


def on_device(train: Callable[[Work, "torch.device"], None], config: Config) -> Callable[[Work], None]:
    def make(work: Work) -> None:
        from .nnet.devices import choose_device, enough_memory

        device = choose_device(work.resources.device)
        if device.type == "cpu" and config.network.hidden_units >= PAPER_UNITS:
            say("  this network is sized for a GPU; on a CPU, try --config conf/cpu.toml or conf/small.toml")
        with enough_memory():
            train(work, device)

    return make
