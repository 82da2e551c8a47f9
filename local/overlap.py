"""Stage 5 with a GPU: while one network trains, the idle cores decode the one before it."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import asdict
from pathlib import Path

from options import CONF, Options
from sparse_dropout.errors import Error
from sparse_dropout.kaldi.jobs import Job, sh
from sparse_dropout.progress import say


def on_gpu(options: Options) -> bool:
    from sparse_dropout.nnet.devices import choose_device

    return choose_device(options.resources.device).type == "cuda"


@contextmanager
def _decoding(model: Path, options: Options) -> Iterator[None]:
    """Stage 6's work for one model, in a process of its own so that the GPU's feeder keeps the interpreter."""
    words = [sys.executable, CONF.parent / "steps_py/decode.py", "--best-path", model.parent / "gmm/graph"]
    words += [f"--{name}={value}" for name, value in asdict(options.resources).items()]
    settings = options.config.best_path
    words += [f"--set=best_path.lm_weights={list(settings.lm_weights)}", f"--set=best_path.beam={settings.beam}"]
    data, dev = options.work / "data", model / "decode_dev"
    script = sh("{} {} {}\n", words, data / "dev", dev)
    script += sh("{} {} {} --weights-from {}", words, data / "test", model / "decode_test", dev)
    with Job(script, model / "log/early_decoding.log") as job:
        yield
        with suppress(Error):  # stage 6 tries again, and reports it
            job.check()
    for line in job.log.read_text(errors="replace").splitlines():
        if line.startswith("warning: "):
            say(line)


def meanwhile(trained: Path | None, options: Options) -> AbstractContextManager[None]:
    """Decodes a network that has just been trained, if the run will need that and the cores are idle."""
    return _decoding(trained, options) if trained and options.last >= 6 and on_gpu(options) else nullcontext()
