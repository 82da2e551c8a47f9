"""Pretraining: from Kaldi's features to a DBN directory. nnet/pretrain.py has the mathematics."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.config import Config, Dropout
from ..core.errors import Error
from ..core.progress import say
from ..core.step import Work
from ..kaldi.data import DataDir
from ..kaldi.features import Features, Pipeline
from .on_device import DeviceStep, check_size, describe_model, save_model

if TYPE_CHECKING:
    import torch


def dbn_settings(config: Config) -> Config:
    """One DBN serves every dropout rule, and every subclass of the MLP."""
    return replace(config, network=replace(config.network, kind="mlp"), dropout=Dropout())


@dataclass(frozen=True, kw_only=True)
class Pretraining(DeviceStep):
    data: Path
    feats_like: Path | None = None  # the GMM whose pipeline to copy; without one, features are taken as they are
    transforms: Path | None = None  # fMLLR's, if they are not with that GMM

    kind = "pretrain"

    def _features(self) -> Features:
        pipeline = Pipeline.of_gmm(self.feats_like) if self.feats_like else Pipeline()
        return Features(DataDir(self.data), pipeline, self.transforms or self.feats_like)

    def inputs(self) -> dict[str, object]:
        if not self.config.pretrain.enabled:
            raise Error("pretrain.enabled is false: leave pretraining out, or set it to true")
        if self.config.on_encoder:
            raise Error("a DBN is for the GMM's features; with features.kind=pretrained, leave pretraining out")
        settings = dbn_settings(self.config).inputs("seed", "precision", "network", "pretrain", "data")
        return {"features": self._features().inputs(), **settings}

    def make_on(self, work: Work, device: "torch.device") -> None:
        from ..nnet.devices import describe
        from ..nnet.frames import Frames
        from ..nnet.pretrain import pretrain

        features, config = self._features(), dbn_settings(self.config)
        info = describe_model(work, "dbn", config, features, self.feats_like)
        check_size(config, work.resources.device, info.dim)
        frames = Frames(features.read(work), work.tmp, device, config.data.memory_gib)
        say(f"  {frames.count:,} frames, on {describe(device)}")
        tensors, histories = pretrain(frames, config, work.keep, self.board(work))
        save_model(work, info, features.pipeline, tensors, {"layers": histories, "device": describe(device)})
