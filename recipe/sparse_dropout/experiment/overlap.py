"""While a GPU trains one network, the idle cores run the decoding steps of the one before it."""

import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from ..core.errors import Error
from ..core.progress import say
from ..core.step import Resources, Step
from ..kaldi.jobs import Job, sh
from .plan import Plan


def on_gpu(resources: Resources) -> bool:
    from ..nnet.devices import choose_device

    return choose_device(resources.device).type == "cuda"


def train_all(plan: Plan, resources: Resources, before: Callable[[], object], decode: bool) -> None:
    """`decode` says that the decoding steps are to follow."""
    trained: Path | None = None
    for step in plan.training:
        background = nullcontext()
        if trained and decode and on_gpu(resources):
            background = _in_background(plan.decoding[trained], resources, trained / "log/early_decoding.log")  # type: ignore[assignment]
        with background:
            trained = step.dir if step.run(resources, before) else None


@contextmanager
def _in_background(steps: Sequence[Step], resources: Resources, log: Path) -> Iterator[None]:
    """In a process, as a thread would take turns at Python's lock with the one that keeps the GPU supplied."""
    with Job(sh("{} -m {}", sys.executable, __name__), log, stdin=subprocess.PIPE) as job:
        assert job.process.stdin
        with job.process.stdin as pipe:
            pickle.dump((steps, resources), pipe)
        yield
        with suppress(Error):  # the step is run again in its turn, and reports its fault then
            job.check()
    for line in log.read_text(errors="replace").splitlines():
        if line.startswith("warning: "):
            say(line)


if __name__ == "__main__":
    given_steps, given_resources = pickle.load(sys.stdin.buffer)
    for given in given_steps:
        given.run(given_resources)
