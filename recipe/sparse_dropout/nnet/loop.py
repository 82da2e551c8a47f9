"""The one training loop: RBMs and fine-tuning, plain and fused, one process or several."""

import json
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from ..errors import Error, warn
from ..files import FORMAT_VERSION, replacing
from ..progress import progress, say
from .devices import average, from_first, rank, team_size
from .frames import Chunk, Frames
from .plain import TrainStep, block_steps

BLOCKS_PER_CHECK = 16  # reading the loss makes the host wait for the GPU
MAX_RETRIES = 4

Record = dict[str, float]


class Course(Protocol):
    """What differs between pretraining and fine-tuning."""

    name: str
    epochs: int
    batch_size: int
    step: TrainStep

    def inputs(self, chunk: Chunk, frames: Tensor) -> Tensor: ...

    def schedule(self, history: list[Record], position: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Learning rates and momenta, for steps that end at each `position`, counted in epochs of `steps`."""

    def fault(self, loss: float, history: list[Record], steps: int, final: bool) -> str | None:
        """What is wrong, if a recent loss per frame shows that training has failed."""

    def evaluate(self) -> Record: ...


class Diverged(Exception):
    pass


@dataclass(frozen=True)
class Checkpoint:
    """All that the next epoch depends on. Its random numbers come from the seed and its number."""

    tensors: list[Tensor]
    history: list[Record] = field(default_factory=list)
    retries: int = 0

    def save(self, path: Path) -> None:
        state = json.dumps({"version": FORMAT_VERSION, "history": self.history, "retries": self.retries})
        try:
            # save_file lets go of the GIL, where save would stall the thread that feeds the GPU.
            with replacing(path) as partial:
                safetensors.torch.save_file({str(i): t for i, t in enumerate(self.tensors)}, partial, {"state": state})
        except safetensors.SafetensorError as error:
            raise Error(f"cannot write {path}: {error}") from None

    @classmethod
    def load(cls, path: Path) -> "Checkpoint | None":
        if not path.exists():
            return None
        try:
            with safetensors.safe_open(path, "pt") as file:
                state = json.loads(file.metadata()["state"])
                tensors = [file.get_tensor(str(i)).clone() for i in range(len(file.keys()))]
        except safetensors.SafetensorError:
            raise Error(f"{path} is damaged; delete it to train from the start") from None
        return cls(tensors, state["history"], state["retries"])


def train(course: Course, frames: Frames, seed: list[int], path: Path, until: int | None = None) -> list[Record]:
    """Train from the checkpoint at `path`, if any, to the end of epoch `until`. Returns a record of each epoch."""
    live = [tensor for parameter in course.step.parameters for tensor in parameter.tensors()]

    def snapshot() -> list[Tensor]:
        return [tensor.to("cpu", copy=True).contiguous() for tensor in live]

    def restore() -> None:
        for tensor, kept in zip(live, good.tensors, strict=True):
            tensor.copy_(kept)

    good = from_first(lambda: Checkpoint.load(path)) or Checkpoint(snapshot())
    restore()
    saving: Future[Any] | None = None
    total, done = course.epochs * frames.count, len(good.history) * frames.count
    with ThreadPoolExecutor(1) as writer, progress(course.name, total, done) as report, torch.no_grad():
        while len(good.history) < (until or course.epochs):
            start = time.monotonic()
            try:
                record = _epoch(course, frames, seed, good, report)
                average(live)
                record |= from_first(course.evaluate)
                # The training loss cannot show what the last few steps did.
                if any(record["accuracy"] < old["accuracy"] / 2 for old in good.history if "accuracy" in old):
                    raise Diverged("lost half its held-out accuracy")
            except Diverged as fault:
                where = f"{course.name} {fault} in epoch {len(good.history) + 1}"
                if good.retries == MAX_RETRIES:
                    remedy = "Lower the learning rate; with very little data, add epochs of pretraining and fine-tuning"
                    raise Error(f"{where}, even at 1/{2**MAX_RETRIES} of its learning rate. {remedy}") from None
                warn(f"{where}; repeating the epoch at half the learning rate")
                good = replace(good, retries=good.retries + 1)
                restore()
                continue
            tensors = snapshot()
            record["seconds"] = time.monotonic() - start
            good = Checkpoint(tensors, [*good.history, record], good.retries)
            if rank() == 0:
                if saving:
                    saving.result()
                saving = writer.submit(good.save, path)  # the disk must not hold up the next epoch
                _announce(course, good.history)
        if saving:
            saving.result()
    return good.history


def _epoch(course: Course, frames: Frames, seed: list[int], good: Checkpoint, report: Callable[[int], None]) -> Record:
    epoch, batch, device = len(good.history), course.batch_size, frames.device
    shuffle = np.random.default_rng([*seed, epoch])
    plan = frames.plan(shuffle)
    # Each process takes the same number of whole batches; the few frames left over differ from epoch to epoch.
    counts = [sum(frames.lengths(keys)) // (batch * team_size()) for keys in plan]
    steps, earlier = sum(counts), int(sum(record["steps"] for record in good.history))
    if not steps:
        raise Error(f"a batch of {batch} is more frames than there are; lower batch_size or raise data.memory_gib")
    numbers = np.arange(1, steps + 1)
    rates, momenta = course.schedule(good.history, epoch + numbers / steps, steps)
    rates = rates / 2**good.retries
    schedule = torch.tensor(np.stack([rates, momenta, earlier + numbers], 1), dtype=torch.float32, device=device)

    done, checked, blocks, total = 0, 0, 0, 0.0
    recent = torch.zeros(1, device=device)
    for chunk, count in zip(frames.chunks(plan), counts, strict=True):
        order_seed = int(shuffle.integers(2**31))
        torch.manual_seed(order_seed)
        order = torch.randperm(len(chunk), device=device)[rank() :: team_size()][: count * batch]
        torch.manual_seed(order_seed + 1 + rank())
        for index in order.split(block_steps(batch) * batch) if count else ():
            size = len(index) // batch
            labels = None if chunk.labels is None else chunk.labels[index].view(size, batch)
            inputs = course.inputs(chunk, index).view(size, batch, -1)
            recent += course.step(inputs, labels, schedule[done : done + size])
            average([parameter.value for parameter in course.step.parameters])
            done, blocks = done + size, blocks + 1
            report(epoch * frames.count + frames.count * done // steps)
            if done == steps or (blocks % BLOCKS_PER_CHECK == 0 and steps - done > size):
                average([recent])
                loss, final = recent.item(), done == steps and epoch + 1 == course.epochs
                if fault := course.fault(loss / ((done - checked) * batch), good.history, earlier + done, final):
                    raise Diverged(fault)
                total, checked = total + loss, done
                recent.zero_()
    if not all(parameter.value.isfinite().all() for parameter in course.step.parameters):
        raise Diverged("blew up")
    return {"steps": steps, "frames": steps * batch * team_size(), "rate": rates[-1], "loss": total / (steps * batch)}


def _announce(course: Course, history: list[Record]) -> None:
    record = history[-1]
    held_out = f", held-out accuracy {record['accuracy']:.2f}%" if "accuracy" in record else ""
    speed = f"{record['frames'] / record['seconds']:,.0f} frames/s"
    say(f"  {course.name}, epoch {len(history)}/{course.epochs}: loss {record['loss']:.3f}{held_out}, {speed}")
