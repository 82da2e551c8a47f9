"""Compiles every kernel launch of a few networks for a GPU that need not be here: compile_kernels.py GPU [--all]."""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from sparse_dropout.config import Dropout, Shape
from sparse_dropout.nnet import fused
from sparse_dropout.nnet.network import Network
from sparse_dropout.nnet.plain import Rbm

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
    print(kernel.__name__, constants, built.metadata.shared)


fused.launch = compile_launch
fused.Gpu.of = lambda _: fused.Gpu(processors, kib * 1024)
fused.FusedRbmStep(Rbm(2048, 2048, False, torch.Generator()), 256).one_batch(0)
cases = [(Shape(2), Dropout(), 39, 183, False, 256)]
if "--all" in sys.argv or capability == 90:
    cases += [(Shape(2, 2048, "relu", 8, 3), Dropout(2.0), 40, 8000, True, 2048)]
if "--all" in sys.argv:
    cases += [
        (Shape(2, 4096), Dropout(0.0), 40, 1888, False, 1024),
        (Shape(2, 500), Dropout(0, 0.4), 39, 120, False, 128),
    ]
for shape, dropout, dim, pdfs, adam, batch in cases:
    fused.FusedFinetuneStep(Network(shape, dropout, dim, pdfs).requires_grad_(False), adam, 0.1, batch).one_batch(0)
