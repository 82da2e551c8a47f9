"""The peer: Kaldi's nnet1, on the same frames and a network of the same shape."""

import os
import re
import shutil
import subprocess
import time
from itertools import pairwise
from pathlib import Path

from ..core.errors import Error
from ..core.files import write_lines, write_table
from ..kaldi.install import search_path
from .ours import DIM, PDFS, Workload


class Nnet1:
    def __init__(self, workload: Workload, programs: Path | None) -> None:
        self.workload, self.config, self.folder = workload, workload.config, workload.folder
        self.path = f"{programs.absolute()}{os.pathsep}{search_path()}" if programs else search_path()
        self.found = shutil.which("nnet-train-frmshuff", path=self.path)
        self.on_gpu = workload.device.type == "cuda" and self._is_cuda_build(programs)
        self.gpu_option = f"--use-gpu={'yes' if self.on_gpu else 'no'}"
        self.label = "Kaldi nnet1 on the " + ("GPU" if self.on_gpu else "CPU")
        # A CPU would take minutes over the frames that a GPU is given.
        self.frames = workload.frames.count if self.on_gpu else min(workload.frames.count, 12_000)
        if self.found:
            self._prepare()

    def _is_cuda_build(self, programs: Path | None) -> bool:
        asker = Path(self.found or "").with_name("cuda-compiled") if self.found else None
        if asker and asker.exists():
            return subprocess.run([asker]).returncode == 0
        return bool(programs)  # a folder of a few programs, which the user says are CUDA builds

    def _run(self, *words: str) -> tuple[float, str]:
        threads = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"], str(len(os.sched_getaffinity(0))))
        start, env = time.perf_counter(), {**os.environ, **threads, "PATH": self.path}
        done = subprocess.run(words, cwd=self.folder, env=env, capture_output=True, text=True)
        if done.returncode:
            raise Error(f"{words[0]} failed: {done.stderr[-500:]}")
        return time.perf_counter() - start, done.stderr

    def _prepare(self) -> None:
        shape, sizes = self.config.network, self.config.network.sizes(DIM, PDFS)

        def part(kind: str, inputs: int, outputs: int, options: str = "") -> str:
            return f"<{kind}> <InputDim> {inputs} <OutputDim> {outputs} {options}".strip()

        layers = []
        for inputs, units in pairwise(sizes):
            layers += [
                part("AffineTransform", inputs, units, "<BiasMean> -2 <ParamStddev> 0.05"),
                part("Sigmoid", units, units),
            ]
        splice = part("Splice", DIM, sizes[0], f"<BuildVector> -{shape.context}:{shape.context} </BuildVector>")
        rbm = part("Rbm", sizes[1], sizes[1], "<VisibleType> bern <HiddenType> bern <ParamStddev> 0.01")
        networks = {
            "splice": [splice],
            "below": [splice, *layers[:2]],
            "rbm": [rbm],
            "dnn": [*layers[:-1], part("Softmax", PDFS, PDFS)],
        }
        for name, lines in networks.items():
            write_lines(self.folder / "proto", lines)
            self._run("nnet-initialize", "proto", f"{name}.nnet")
        labels = self.workload.labels
        write_table(
            self.folder / "post", {key: " ".join(f"[ {pdf} 1 ]" for pdf in pdfs) for key, pdfs in labels.items()}
        )
        share = len(labels) * self.frames // self.workload.frames.count
        self.frames = sum(map(len, list(labels.values())[:share]))
        size = (self.folder / "one.ark").stat().st_size  # every utterance has the same
        (self.folder / "some.ark").write_bytes((self.folder / "all.ark").read_bytes()[: share * size])

    def _own_clock(self, program: str, *words: str) -> float:
        """It starts once the network has been loaded."""
        return float(re.findall(r"(?:fps|processing ?)([\d.e+]+)", self._run(program, self.gpu_option, *words)[1])[-1])

    def finetuning(self) -> float:
        options = f"--minibatch-size={self.config.finetune.batch_size}", "--learn-rate=0.001", "--momentum=0.2"
        files = "--feature-transform=splice.nnet", "ark:some.ark", "ark:post", "dnn.nnet", "out.nnet"
        return self._own_clock("nnet-train-frmshuff", *options, *files)

    def second_rbm(self) -> float:
        options = f"--minibatch-size={self.config.pretrain.batch_size}", "--learn-rate=0.01", "--momentum=0.5"
        files = "--feature-transform=below.nnet", "rbm.nnet", "ark:some.ark", "out.nnet"
        return self._own_clock("rbm-train-cd1-frmshuff", *options, *files)

    def forward(self) -> float:
        """One utterance shows the start-up, which is set aside."""
        words = "nnet-forward", self.gpu_option, "--feature-transform=splice.nnet", "dnn.nnet"
        one, some = (self._run(*words, f"ark:{name}.ark", "ark:out.ark")[0] for name in ("one", "some"))
        return (self.frames - len(next(iter(self.workload.labels.values())))) / max(some - one, 1e-3)
