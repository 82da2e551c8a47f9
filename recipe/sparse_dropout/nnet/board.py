"""Each epoch's measurements, for TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from ..core.errors import Error

SHOWN = "loss", "held_out_loss", "accuracy", "rate"


def check_installed(folder: Path | None) -> None:
    if folder and not find_spec("tensorboard"):
        raise Error("--tensorboard needs it installed: run local/setup.sh tensorboard, or pip install tensorboard")


@contextmanager
def epoch_log(folder: Path | None, done: int) -> Iterator[Callable[[list[dict[str, float]]], None]]:
    """Yields a function to call with the history after each epoch. `done` epochs were logged by an earlier run."""
    if not folder:
        yield lambda history: None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(folder), purge_step=done + 1) as writer:

        def log(history: list[dict[str, float]]) -> None:
            record, epoch = history[-1], len(history)
            for name in record.keys() & SHOWN:
                writer.add_scalar(name, record[name], epoch)
            writer.add_scalar("frames_per_second", record["frames"] / record["seconds"], epoch)
            writer.flush()

        yield log
