"""The one training loop: for RBMs and for every kind of network, in one process or several."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ..core.errors import Error, warn
from ..core.progress import progress, say
from .board import epoch_log
from .checkpoint import Checkpoint, Record
from .frames import FrameBuffer, Frames
from .parallel import average, on_rank0, rank, world_size
from .updater import Method, Updater, block_steps

BLOCKS_PER_CHECK = 16  # reading the loss makes the host wait for the GPU
MAX_RETRIES = 4
# A small checkpoint is written after every epoch. A large one goes by the clock, as a GPU's epochs take seconds.
SMALL_CHECKPOINT_BYTES, SECONDS_BETWEEN_CHECKPOINTS = 2**24, 60


class Task(Protocol):
    """What differs between pretraining and fine-tuning."""

    name: str
    module: Any
    epochs: int
    example_frames: int  # 1 to train on shuffled frames, and more to train on stretches of them
    method: Method
    updater: Updater

    def examples(self, buffer: FrameBuffer, starts: Tensor) -> tuple[Tensor, Tensor | None]:
        """The inputs and labels of the examples that start at these frames."""

    def schedule(self, history: list[Record], position: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Learning rates and momenta, for steps that end at each `position`, counted in epochs of `steps`."""

    def fault(self, loss: float, history: list[Record], steps: int, final: bool) -> str | None:
        """What is wrong, if a recent loss per frame shows that training has failed."""

    def evaluate(self) -> Record: ...


class Diverged(Exception):
    pass


@torch.no_grad()
def train(
    task: Task, frames: Frames, seed: list[int], path: Path, until: int | None = None, board: Path | None = None
) -> list[Record]:
    """Train from the checkpoint at `path`, if any, to the end of epoch `until`. Returns a record of each epoch."""
    live, last_epoch = task.updater.state(), until or task.epochs

    def restore(checkpoint: Checkpoint) -> None:
        for tensor, kept in zip(live, checkpoint.tensors, strict=True):
            tensor.copy_(kept)

    good = on_rank0(lambda: Checkpoint.load(path)) or Checkpoint([tensor.clone() for tensor in live])
    restore(good)
    if len(good.history) < last_epoch and rank() == 0:
        precision = "fp32" if task.method.dtype == torch.float32 else "bf16"
        say(f"  {task.name} trains with {task.updater.name}, in {precision}")
    saved_at = time.monotonic()
    with (
        progress(task.name, task.epochs * frames.count, len(good.history) * frames.count) as report,
        epoch_log(board if rank() == 0 else None, len(good.history)) as log,
    ):
        while len(good.history) < last_epoch:
            start = time.monotonic()
            try:
                record = _epoch(task, frames, seed, good, report)
                average(live)
                record |= _evaluate(task, good.history)
                record["seconds"] = time.monotonic() - start
                good = Checkpoint([tensor.clone() for tensor in live], [*good.history, record], good.retries)
            except Diverged as fault:
                good = _with_half_the_rate(task, good, fault)
                restore(good)
                continue
            except KeyboardInterrupt:
                if good.history and rank() == 0:
                    good.save(path)
                raise
            overdue = time.monotonic() - saved_at > SECONDS_BETWEEN_CHECKPOINTS
            if rank() == 0 and (overdue or good.bytes < SMALL_CHECKPOINT_BYTES or len(good.history) == last_epoch):
                good.save(path)
                saved_at = time.monotonic()
            record["seconds"] = time.monotonic() - start  # again, so that the speed includes the checkpoint
            if rank() == 0:
                _announce(task, good.history)
                log(good.history)
    return good.history


def _evaluate(task: Task, history: list[Record]) -> Record:
    record = on_rank0(task.evaluate)
    # The training loss cannot show what the last few steps did.
    if any(record["accuracy"] < old["accuracy"] / 2 for old in history if "accuracy" in old):
        raise Diverged("lost half its held-out accuracy")
    return record


def _with_half_the_rate(task: Task, good: Checkpoint, fault: Diverged) -> Checkpoint:
    where = f"{task.name} {fault} in epoch {len(good.history) + 1}"
    if good.retries == MAX_RETRIES:
        remedy = "Lower the learning rate; with very little data, add epochs of pretraining and fine-tuning"
        raise Error(f"{where}, even at 1/{2**MAX_RETRIES} of its learning rate. {remedy}") from None
    warn(f"{where}; repeating the epoch at half the learning rate")
    return replace(good, retries=good.retries + 1)


def _epoch(task: Task, frames: Frames, seed: list[int], good: Checkpoint, report: Callable[[int], None]) -> Record:
    epoch, device = len(good.history), frames.device
    batch, batch_frames = task.method.batch, task.method.batch * task.example_frames
    shuffle = np.random.default_rng([*seed, epoch])
    plan = frames.plan(shuffle)
    # Each process takes the same number of whole batches; the few frames left over differ from epoch to epoch.
    counts = [sum(frames.lengths(keys)) // (batch_frames * world_size()) for keys in plan]
    steps, earlier = sum(counts), int(sum(record["steps"] for record in good.history))
    if not steps:
        raise Error(
            f"a batch of {batch_frames} is more frames than there are; lower batch_size or raise data.memory_gib"
        )
    numbers = np.arange(1, steps + 1)
    rates, momenta = task.schedule(good.history, epoch + numbers / steps, steps)
    rates = rates / 2**good.retries
    schedule = torch.tensor(np.stack([rates, momenta, earlier + numbers], 1), dtype=torch.float32, device=device)

    done, checked, blocks, total = 0, 0, 0, 0.0
    recent = torch.zeros(1, device=device)
    for buffer, count in zip(frames.buffers(plan), counts, strict=True):
        order_seed = int(shuffle.integers(2**31))
        torch.manual_seed(order_seed)  # the processes share one order, and each takes its part of it
        order = torch.randperm(len(buffer) // task.example_frames, device=device) * task.example_frames
        order = order[rank() :: world_size()][: count * batch]
        torch.manual_seed(order_seed + 1 + rank())
        for starts in order.split(block_steps(batch_frames) * batch) if count else ():
            size = len(starts) // batch
            inputs, labels = task.examples(buffer, starts)
            labels = None if labels is None else labels.unflatten(0, (size, batch))
            recent += task.updater(inputs.unflatten(0, (size, batch)), labels, schedule[done : done + size])
            average(list(task.module.parameters()))
            done, blocks = done + size, blocks + 1
            report(epoch * frames.count + frames.count * done // steps)
            if done == steps or (blocks % BLOCKS_PER_CHECK == 0 and steps - done > size):
                average([recent])
                loss, final = recent.item(), done == steps and epoch + 1 == task.epochs
                if fault := task.fault(loss / ((done - checked) * batch_frames), good.history, earlier + done, final):
                    raise Diverged(fault)
                total, checked = total + loss, done
                recent.zero_()
    if not all(parameter.isfinite().all() for parameter in task.module.parameters()):
        raise Diverged("blew up")
    seen = steps * batch_frames
    return {"steps": steps, "frames": seen * world_size(), "rate": rates[-1], "loss": total / seen}


def _announce(task: Task, history: list[Record]) -> None:
    record = history[-1]
    held_out = f", held-out accuracy {record['accuracy']:.2f}%" if "accuracy" in record else ""
    speed = f"{record['frames'] / record['seconds']:,.0f} frames/s"
    say(f"  {task.name}, epoch {len(history)}/{task.epochs}: loss {record['loss']:.3f}{held_out}, {speed}")
