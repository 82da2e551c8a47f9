"""The pretraining step: from Kaldi's features to a DBN directory."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from .config import Config
from .errors import Error
from .kaldi.data import DataDir
from .kaldi.features import Features, Pipeline
from .progress import say
from .stamps import Step, Work
from .training import check_size, new_description, on_device, save

if TYPE_CHECKING:
    import torch


def pretraining_step(data: Path, target: Path, config: Config, feats_like: Path | None) -> Step:
    def features() -> Features:
        return Features(DataDir(data), Pipeline.of_gmm(feats_like) if feats_like else Pipeline(), feats_like)

    def inputs() -> dict[str, object]:
        if not config.pretrain.enabled:
            raise Error("pretrain.enabled is false: leave pretraining out, or set it to true")
        settings = {name: asdict(config)[name] for name in ("seed", "network", "pretrain", "data")}
        return {"features": features().inputs(), **settings}

    def make(work: Work, device: "torch.device") -> None:
        from .nnet.devices import describe
        from .nnet.frames import Frames
        from .nnet.pretrain import pretrain

        source = features()
        description = new_description(work, "dbn", config, source, feats_like)
        check_size(config, work.resources.device, description.dim)
        frames = Frames(source.read(work), work.tmp, device, config.data.memory_gib)
        say(f"  {frames.count:,} frames, on {describe(device)}")
        tensors, histories = pretrain(frames, config, work.keep)
        save(work, description, source.pipeline, tensors, layers=histories, device=describe(device))

    return Step("pretrain", target, inputs, on_device(make, config))
