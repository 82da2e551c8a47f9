"""What the pretraining and training steps share."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.config import PAPER_UNITS, Config
from ..core.errors import Error
from ..core.files import write_json
from ..core.progress import say
from ..core.step import Resources, Step, Work, temporary_work
from ..kaldi import models
from ..kaldi.features import Features, Pipeline, unnormalised_dims
from ..kaldi.frontend import FrontEnd
from ..nnet.board import check_installed
from ..nnet.info import HISTORY, ModelInfo
from .encode import Encoded

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, kw_only=True)
class DeviceStep(Step):
    """Under torchrun every process trains, and only rank 0 writes."""

    config: Config

    def make_on(self, work: Work, device: "torch.device") -> None:
        raise NotImplementedError

    def board(self, work: Work) -> Path | None:
        return work.resources.tensorboard and work.resources.tensorboard / self.dir.absolute().name

    def make(self, work: Work) -> None:
        from ..nnet.devices import choose_device, enough_memory
        from ..nnet.parallel import on_rank0, rank

        check_installed(work.resources.tensorboard)
        if rank() == 0:
            on_rank0(lambda: True)  # tells the others, waiting in `run`, that there is work
        device = choose_device(work.resources.device)
        if device.type == "cpu" and max(self.config.network.units) >= PAPER_UNITS:
            say("  this network is sized for a GPU; on a CPU, try --config conf/cpu.toml or conf/medium.toml")
        with enough_memory():
            self.make_on(work, device)

    def run(self, resources: Resources, before: Callable[[], object] = lambda: None) -> bool:
        if int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return super().run(resources, before)
        from ..nnet.devices import choose_device
        from ..nnet.parallel import on_rank0, process_group, rank

        with process_group(choose_device(resources.device)):
            if rank() == 0 and super().run(resources, before):
                return True
            if on_rank0(lambda: False):
                with temporary_work(resources) as work:
                    self.make(work)
        return False


def check_size(config: Config, device_name: str, dim: int = 39, pdfs: int = 183) -> None:
    """Refuse a network that cannot fit, before any work is spent on it."""
    weights, widest = config.network.weights(dim, pdfs), max(*config.network.units, pdfs)
    # Weights and optimiser state, several times over for checkpoints and checks, and a block of activations.
    needed = weights * (60 if config.finetune.optimizer == "adamw" else 44) + 16 * 8192 * widest
    if needed < 2**30 and not device_name.startswith("cuda"):
        return
    from ..nnet.devices import choose_device, memory

    device = choose_device(device_name)
    if needed > memory(device):
        raise Error(
            f"a network of {weights / 1e6:,.0f}M weights needs about {needed / 2**30:,.0f} GiB to train, and "
            f"{device} has {memory(device) / 2**30:,.0f} GiB; lower network.hidden_units or network.hidden_layers"
        )


def describe_model(work: Work, kind: str, config: Config, features: Features | Encoded, like: Path | None) -> ModelInfo:
    """`like` is the GMM whose pipeline this is."""
    import numpy as np

    if isinstance(features, Encoded):
        name = config.features.model
        return ModelInfo(
            kind=kind,
            config=config,
            pipeline=features.pipeline.to_json(),
            mfcc=list(features.front_end.options),
            feature_kind=features.front_end.kind,
            raw_dim=features.front_end.dim,
            dim=features.files.dim,
            encoder_place=str(features.files.folder) if Path(name).expanduser().is_dir() else name,
            encoder_digest=features.files.digest,
            outside_data=[Path(name).name],
        )
    data, pipeline = features.data, features.pipeline
    dim = next(features.read(work))[1].shape[1]
    if like and dim != (expected := models.info(work, like, "gmm-info")["dimension"]):
        raise Error(
            f"{data.path} gives {dim} features through the pipeline of {like}, whose GMM has {expected}; "
            "to use features of another kind as they are, give --raw-feats"
        )
    keys = list(data.utt2spk)
    raw = np.concatenate([m for _, m in Features(data).read(work, keys[:: 1 + len(keys) // 500])], dtype=np.float64)
    if pipeline.cmvn is None:  # such features may have been through anything, unless their own directory says not
        front_end = FrontEnd.recorded_in(data.path, raw.shape[1])
    else:
        front_end = FrontEnd.of(data, raw.shape[1])
        if dims := unnormalised_dims(work, data):
            pipeline = replace(pipeline, cmvn=(*pipeline.cmvn, f"--skip-dims={':'.join(map(str, dims))}"))
    return ModelInfo(
        kind=kind,
        config=config,
        pipeline=pipeline.to_json(),
        mfcc=list(front_end.options) if front_end else None,
        feature_kind=front_end.kind if front_end else "mfcc",
        raw_dim=raw.shape[1],
        raw_moments=[raw.mean(0).tolist(), np.square(raw).mean(0).tolist()],
        dim=dim,
    )


def save_model(
    work: Work, info: ModelInfo, pipeline: Pipeline, tensors: dict[str, Any], history: dict[str, Any]
) -> None:
    from ..nnet.store import save_tensors

    info.write(work.out)
    save_tensors(work.out, tensors)
    write_json(work.out / HISTORY, "history", history)
    if pipeline.lda:
        shutil.copyfile(pipeline.lda, work.out / "final.mat")
