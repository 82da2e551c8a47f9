"""Our own speeds: whole epochs of the real loop, on random frames."""

import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch

from ..core.config import Config
from ..kaldi.archives import load_own_archive, write_matrices
from ..nnet import loop
from ..nnet.devices import product_type
from ..nnet.finetune import FinetuneTask
from ..nnet.frames import Frames
from ..nnet.inference import outputs
from ..nnet.network import Network
from ..nnet.pretrain import RbmTask
from ..nnet.rbm import Rbm
from . import stock

DIM, PDFS, UTTERANCE_FRAMES = 39, 183, 300  # TIMIT's
ENCODER_DIM = 768  # of a base-size wav2vec 2.0
EPOCHS, HELD_OUT_SHARE = 3, 0.04


class Unlearnable(FinetuneTask):
    """Random labels would be taken for a failure to learn."""

    def fault(self, loss: float, history: list[loop.Record], steps: int, final: bool) -> str | None:
        return None if np.isfinite(loss) else "blew up"

    def evaluate(self) -> loop.Record:
        return {"held_out_loss": super().evaluate()["held_out_loss"], "accuracy": 0.0}


class Workload:
    def __init__(self, config: Config, device: torch.device, frames: int, folder: Path) -> None:
        self.config = replace(
            config,
            finetune=replace(config.finetune, max_epochs=EPOCHS, max_frames=0),
            pretrain=replace(config.pretrain, gaussian_epochs=EPOCHS, binary_epochs=EPOCHS),
        )
        self.device, self.folder, draw = device, folder, np.random.default_rng(0)
        self.dim = ENCODER_DIM if config.on_encoder else DIM
        keys = [f"{number:07}" for number in range(max(1, frames // UTTERANCE_FRAMES))]
        features = {key: draw.standard_normal((UTTERANCE_FRAMES, self.dim), dtype=np.float32) for key in keys}
        self.labels = {key: draw.integers(PDFS, size=UTTERANCE_FRAMES, dtype=np.int32) for key in keys}
        self.frames, self.held_out = (
            Frames(((key, features[key]) for key in some), folder, device, config.data.memory_gib)
            for some in (keys, keys[: 1 + int(HELD_OUT_SHARE * len(keys))])
        )
        for each in self.frames, self.held_out:
            each.relabel(self.labels)
        for name, some in ("all", keys), ("one", keys[:1]):
            with (folder / f"{name}.ark").open("wb") as file:
                write_matrices(file, ((key, features[key]) for key in some))

    def network(self) -> Network:
        network = Network(self.config, self.dim, PDFS).eval()
        network.set_priors(self.frames.label_counts(PDFS))
        network.encoder.initialise(network.log_priors)
        return network.to(self.device)

    def rbms(self) -> list[Rbm]:
        inputs, units = self.config.network.sizes(self.dim, PDFS)[:2]
        return [Rbm(inputs, units, gaussian=True).to(self.device), Rbm(units, units, gaussian=False).to(self.device)]

    def _speed(self, task: Any) -> float:
        """Of the median epoch: the first may compile, and the last writes a checkpoint."""
        epochs = loop.train(task, self.frames, [0], checkpoint := self.folder / "checkpoint")
        checkpoint.unlink()
        return median(record["frames"] / record["seconds"] for record in epochs)

    def _task(self) -> Unlearnable:
        return Unlearnable("DNN", self.network(), self.config, self.frames.count, self.held_out, self.dim)

    def finetuning(self) -> float:
        return self._speed(self._task())

    def stock_finetuning(self, compiled: bool) -> float:
        task, buffer = self._task(), self.frames.load(list(self.frames.spans))
        inputs, labels = task.examples(buffer, torch.arange(task.method.batch, device=self.device))
        assert labels is not None
        return stock.same_module(task.module, (inputs, labels), task.method, compiled)

    def second_rbm(self) -> float:
        first, second = self.rbms()
        return self._speed(RbmTask(second, [first], self.config))

    def forward(self) -> float:
        """From one archive to another, as nnet-forward."""
        network, dtype = self.network(), product_type(self.config.precision, self.device)
        for name in "one", "all":  # the first is to warm up
            start = time.perf_counter()
            with (self.folder / "out.ark").open("wb") as file:
                write_matrices(file, outputs(network, load_own_archive(self.folder / f"{name}.ark"), dtype=dtype))
        return self.frames.count / (time.perf_counter() - start)
