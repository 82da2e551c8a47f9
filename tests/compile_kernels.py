"""Compiles every kernel launch of a few networks for a GPU that need not be here: compile_kernels.py GPU [--all]."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from sparse_dropout.core import settings
from sparse_dropout.nnet.fast import gpu
from sparse_dropout.nnet.network import Network
from sparse_dropout.nnet.rbm import Rbm
from sparse_dropout.nnet.updater import Method

GPUS = {  # compute capability, processors, shared memory in KiB
    "H100": (90, 132, 227),
    "A100": (80, 108, 163),
    "RTX3090": (86, 82, 99),
    "B200": (100, 148, 227),
}
TYPES = {torch.bfloat16: "*bf16", torch.float32: "*fp32", torch.int64: "*i64", torch.int32: "*i32"}
capability, processors, kib = GPUS[sys.argv[1]]
seen = set()


def compile_launch(kernel, grid, *arguments, num_warps=4, num_stages=3, **constants):
    signature, hints = {}, {}
    for index, (name, value) in enumerate(zip(kernel.arg_names, arguments, strict=False)):
        if value is None:
            constants[name] = None
        elif isinstance(value, torch.Tensor):
            assert value.is_contiguous() and value.data_ptr() % 16 == 0
            signature[name], hints[index,] = TYPES[value.dtype], [["tt.divisibility", 16]]
        else:
            signature[name] = "fp32" if isinstance(value, float) else "i32"
    signature = {name: signature.get(name, "constexpr") for name in kernel.arg_names}
    if (key := str((kernel, signature, constants))) in seen:
        return
    seen.add(key)
    options = {"num_warps": num_warps, "num_stages": num_stages}
    built = triton.compile(ASTSource(kernel, signature, constants, hints), GPUTarget("cuda", capability, 32), options)
    assert built.metadata.shared <= kib * 1024, f"{kernel} needs {built.metadata.shared} bytes of shared memory"
    assert "K" not in constants or "mma" in built.asm["ptx"], f"{kernel} does not use tensor cores"
    registers, stack = resources(built.asm["cubin"])
    print(kernel.__name__, constants, built.metadata.shared, f"registers={registers} spilt={stack}")


def resources(cubin):
    """Registers a thread, and the bytes that did not fit in them."""
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())


gpu.launch = compile_launch
gpu.Gpu.of = lambda _: gpu.Gpu(processors, kib * 1024)
rbm = gpu.GpuRbmUpdater(Rbm(2048, 2048, False), Method(256, torch.bfloat16))
rbm.traced(torch.zeros(1, 256, 2048), None, torch.zeros(1, 3))
relu, large = [Path(__file__).parents[1] / "conf/cpu.toml"], ["network.hidden_units=2048", "finetune.batch_size=2048"]
cases = [([], [], 39, 183)]
if "--all" in sys.argv or capability == 90:
    cases += [(relu, large, 40, 1888)]
if "--all" in sys.argv:
    cases += [
        (relu, [*large, "dropout.gamma=2"], 39, 8000),
        ([], ["network.hidden_units=4096", "dropout.gamma=0", "finetune.batch_size=1024"], 40, 1888),
        ([], ["network.hidden_units=500", "dropout.rate=0.4", "finetune.batch_size=128"], 39, 120),
    ]
for files, overrides, dim, pdfs in cases:
    config = settings.load(files, [*overrides, "network.hidden_layers=2"])
    method = Method(config.finetune.batch_size, torch.bfloat16, config.finetune.optimizer == "adamw", 0.1)
    gpu.GpuMlpUpdater(Network(config, dim, pdfs).encoder, method).one_batch(0)
