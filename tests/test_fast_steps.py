"""The fast steps against autograd. Triton's run on a GPU if there is one, and else under its interpreter."""

import copy
import json
import sys

import numpy as np
import pytest
import torch
import triton.language as tl
from triton.runtime import interpreter

from helpers import ROOT, call, env, settings
from sparse_dropout import Mlp, SparseDropout
from sparse_dropout.core.settings import load
from sparse_dropout.nnet.fast import choice, gpu
from sparse_dropout.nnet.fast.check import Mismatch
from sparse_dropout.nnet.network import Network
from sparse_dropout.nnet.rbm import Rbm
from sparse_dropout.nnet.updater import AutogradUpdater, Method

GPU = torch.cuda.is_available()
FP32, BF16 = torch.float32, torch.bfloat16
# Whether it is Triton's step, its type, and how near autograd it must come. A GPU's fp32 products are TF32.
STEPS = [(False, FP32, 1e-3), (False, BF16, 0.02), *([] if GPU else [(True, FP32, 1e-3)]), (True, BF16, 0.02)]
EACH_STEP = pytest.mark.parametrize(("kernels", "dtype", "bound"), STEPS, ids=str)
RELU = "network.activation=relu"


@pytest.fixture(autouse=True)
def interpreter_with_bf16(monkeypatch):
    """The interpreter multiplies bf16's bits as integers, and truncates where a GPU rounds."""
    builder, dot, cast = (
        interpreter.InterpreterBuilder,
        interpreter.InterpreterBuilder.create_dot,
        interpreter.InterpreterBuilder.cast_impl,
    )

    def widened(x):
        is_bf16 = x.dtype.scalar == tl.bfloat16
        return interpreter.TensorHandle((x.data.astype(np.uint32) << 16).view(np.float32), tl.float32) if is_bf16 else x

    def rounding_cast(self, x, kind):
        if kind.scalar == tl.bfloat16:
            return interpreter.TensorHandle(torch.tensor(x.data).bfloat16().view(torch.uint16).numpy(), tl.bfloat16)
        return cast(self, widened(x), kind)

    monkeypatch.setattr(builder, "create_dot", lambda self, a, b, *rest: dot(self, widened(a), widened(b), *rest))
    monkeypatch.setattr(builder, "cast_impl", rounding_cast)
    torch.manual_seed(0)


def placed(module, kernels):
    return module.cuda() if GPU and kernels else module


def mlp(*overrides, kernels=False):
    config = load([], ["network.hidden_units=[70,90]", "network.context=0", "pretrain.enabled=false", *overrides])
    network = Network(config, 39, 83)
    network.encoder.initialise(network.log_priors)
    return placed(network, kernels)


@EACH_STEP
@pytest.mark.parametrize(
    ("overrides", "adam", "batch"),
    [
        (["dropout.gamma=0"], False, 64),
        (["dropout.rate=0.4"], False, 50),
        (["dropout.gamma=[0,2.5]"], False, 100),
        ([RELU, "dropout.gamma=2"], True, 50),
        ([RELU, "dropout.rate=0.2"], True, 64),
    ],
    ids=str,
)
def test_fine_tuning(overrides, adam, batch, kernels, dtype, bound):
    assert choice.check_fast_step(mlp(*overrides, kernels=kernels), Method(batch, dtype, adam, 0.5), kernels) < bound


@EACH_STEP
@pytest.mark.parametrize(("gaussian", "batch", "hidden"), [(True, 50, 70), (False, 128, 128)])
def test_rbm(monkeypatch, gaussian, batch, hidden, kernels, dtype, bound):
    # A GPU of one processor takes the large tiles wherever they fit.
    monkeypatch.setattr(gpu.Gpu, "of", lambda _: gpu.Gpu(processors=1, shared_memory=99 * 1024))
    assert choice.check_fast_step(placed(Rbm(100, hidden, gaussian), kernels), Method(batch, dtype), kernels) < bound


@pytest.mark.parametrize("kernels", [False, True])
def test_a_block_of_steps_is_those_steps_in_turn(kernels):
    start = mlp("dropout.gamma=0", kernels=kernels)
    ours, theirs, device = copy.deepcopy(start), copy.deepcopy(start), start.mean.device
    method = Method(64, BF16 if GPU and kernels else FP32)
    fast = (choice.gpu_updater if kernels else choice.cpu_updater)(ours, method)
    reference = AutogradUpdater(theirs, Method(64))
    for block in range(2):  # on a GPU the second is a graph's replay
        inputs, labels = torch.randn(3, 64, 39, device=device), torch.randint(83, (3, 64), device=device)
        schedule = torch.tensor([[0.004 / n, 0.2 * n, 3 * block + n] for n in (1, 2, 3)], device=device)
        assert fast(inputs, labels, schedule).item() == pytest.approx(
            reference(inputs, labels, schedule).item(), rel=1e-3
        )
    for old, right, found in zip(start.parameters(), theirs.parameters(), ours.parameters(), strict=True):
        assert (found - right).norm() < (0.03 if method.dtype == BF16 else 1e-3) * (right - old).norm()


def rescaling(self, z):
    y = self.activate(z)
    return y * self.coin.misses(p := self.probability(z, y), y) / (1 - p).detach()


EDITS = {
    "rescaled": (SparseDropout, "forward", rescaling),
    "other noise": (SparseDropout, "forward", lambda self, z: z.sigmoid() * (torch.rand_like(z) > 0.2)),
    "other units": (SparseDropout, "activate", lambda self, z: (1.2 * z).sigmoid()),
    "other layers": (Mlp, "logits", lambda self, x, logits=Mlp.logits: logits(self, 1.1 * x)),
}


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_of_the_method_is_trained_by_autograd(monkeypatch, capsys, edit, kernels):
    method = Method(64, BF16)
    assert choice.choose_updater(mlp(kernels=kernels), method, kernels).name != "autograd"
    monkeypatch.setattr(*EDITS[edit])
    assert choice.choose_updater(mlp(kernels=kernels), method, kernels).name == "autograd"
    assert capsys.readouterr().err.count("cannot stand in for autograd") == 1


def test_an_edited_probability_is_followed_by_the_cpu_and_turns_the_kernels_away(monkeypatch):
    monkeypatch.setattr(SparseDropout, "probability", lambda self, z, y: 1.1 * self.gamma * y * (1 - y))
    assert choice.check_fast_step(mlp(), Method(64), kernels=False) < 1e-3
    with pytest.raises(Mismatch, match="another probability"):
        choice.check_fast_step(mlp(kernels=True), Method(64, BF16), kernels=True)


def test_a_subclass_never_gets_a_fast_step(capsys):
    network = mlp()
    network.encoder.rules[0] = type("Same", (SparseDropout,), {})()
    assert choice.choose_updater(network, Method(64)).name == "autograd" and not capsys.readouterr().err


@pytest.mark.parametrize("idle", ["layer", "update", "visible_update"])
def test_an_rbm_whose_kernels_do_nothing_falls_back_aloud(monkeypatch, capsys, idle):
    launch = gpu.launch
    monkeypatch.setattr(
        gpu, "launch", lambda kernel, *a, **k: kernel is getattr(gpu.kernels, idle) or launch(kernel, *a, **k)
    )
    assert choice.choose_updater(placed(Rbm(60, 64, False), True), Method(64, BF16), True).name == "autograd"
    assert "cannot stand in" in capsys.readouterr().err


def test_without_triton_training_falls_back_aloud(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "sparse_dropout.nnet.fast.gpu", None)
    assert choice.choose_updater(mlp(kernels=True), Method(64, BF16), True).name == "autograd"
    assert "cannot stand in" in capsys.readouterr().err


@pytest.mark.parametrize("card", ["H100", "RTX3090"])
def test_the_kernels_compile_for_real_gpus_and_spill_nothing(card):
    lines = call(
        sys.executable, ROOT / "tests/compile_kernels.py", card, environ=env(TRITON_INTERPRET="0")
    ).stdout.splitlines()
    assert {line.split()[0] for line in lines} == {
        "layer",
        "backward",
        "update",
        "cross_entropy",
        "visible_update",
        "noise",
    }
    assert [line for line in lines if not line.endswith("spilt=0")] == []


def test_the_speed_command_checks_every_step_and_writes_one_file(tmp_path):
    small = settings(network__hidden_layers=2, network__hidden_units=64)
    call(sys.executable, "-m", "sparse_dropout", "speed", *small, "--rounds", 1, "--frames", 3000, cwd=tmp_path)
    found = json.loads((tmp_path / "speed.json").read_text())
    assert [check["passed"] for check in found["checks"]] == [True] * 8 and len(list(tmp_path.iterdir())) == 1
    assert [row["work"] for row in found["speeds"]] == ["finetuning", "second_rbm", "forward"]
    assert all("Kaldi nnet1 on the CPU" in row["peers"] and not row["faults"] for row in found["speeds"])


def test_it_times_other_networks_beside_stock_pytorch(tmp_path):
    small = settings(network__hidden_layers=1, network__hidden_units=16)
    words = "--config", ROOT / "conf/pretrained.toml", *small, "--rounds", 1, "--frames", 3000
    call(sys.executable, "-m", "sparse_dropout", "speed", *words, cwd=tmp_path, environ=env(TORCH_COMPILE_DISABLE="1"))
    training, forward = json.loads((tmp_path / "speed.json").read_text())["speeds"]
    assert len(training["peers"]) == 2 and not training["faults"] and forward["frames_per_second"] > 0
