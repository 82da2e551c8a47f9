"""The Triton step against the plain one: on a GPU if there is one, else under Triton's interpreter."""

import copy
import sys

import pytest
import torch
import triton
import triton.language as tl

from helpers import ROOT, call, env
from sparse_dropout.config import Dropout, Shape
from sparse_dropout.nnet import choice, fused, plain
from sparse_dropout.nnet.network import Network

GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if GPU else "cpu")
DTYPE = torch.bfloat16 if GPU else torch.float32  # the interpreter's bf16 products are wrong
TOLERANCE = 0.15 if GPU else 1e-3


@triton.jit
def _noise(seed, out, SIZE: tl.constexpr):
    tl.store(out + tl.arange(0, SIZE), tl.rand(tl.load(seed), tl.arange(0, SIZE)))


def replay_noise(monkeypatch, seeds):
    """Give the plain step the random numbers that the kernels drew."""
    seeds = iter(seeds)

    def uniform(y):
        rows, cols = y.shape
        out = torch.empty(triton.next_power_of_2(rows * fused.padded(cols)), device=DEVICE)
        _noise[(1,)](next(seeds), out, len(out))
        return out[: rows * fused.padded(cols)].view(rows, -1)[:, :cols]

    monkeypatch.setattr(plain, "uniform", uniform)


def assert_same_training(monkeypatch, start, make_plain, make_fused, inputs, labels, noisy_layers):
    right, ours = copy.deepcopy(start), copy.deepcopy(start)
    reference, step = make_plain(right), make_fused(ours)
    for block in range(2):  # on a GPU the second is a graph's replay
        schedule = torch.tensor([[0.002, 0.5, 2 * block + 1], [0.001, 0.6, 2 * block + 2]], device=DEVICE)
        loss = step(inputs, labels, schedule).item()
        replay_noise(monkeypatch, step.seeds[:2, :noisy_layers].flatten(0, 1))
        assert loss == pytest.approx(reference(inputs, labels, schedule).item(), rel=TOLERANCE)
    for old, new, found in zip(start.parameters(), right.parameters(), ours.parameters(), strict=True):
        assert (found - new).norm() < TOLERANCE * (new - old).norm()
    # Checkpoints pass between the two steps, so the optimiser's state must agree as well.
    for theirs, mine in zip(reference.parameters, step.parameters, strict=True):
        for new, found in zip(theirs.tensors(), mine.tensors(), strict=True):
            assert (found - new).norm() <= TOLERANCE * new.norm()


@pytest.mark.parametrize(
    ("activation", "dropout", "adam", "batch"),
    [
        ("sigmoid", Dropout(0.0), False, 64),
        ("sigmoid", Dropout(0.0, 0.4), False, 50),
        ("sigmoid", Dropout(1.2), False, 100),
        ("relu", Dropout(2.0), True, 50),
        ("relu", Dropout(0.0, 0.2), True, 64),
    ],
    ids=str,
)
def test_fine_tuning(monkeypatch, activation, dropout, adam, batch):
    torch.manual_seed(0)
    network = Network(Shape(2, 70, activation, context=0), dropout, 39, 83).requires_grad_(False).to(DEVICE)
    assert_same_training(
        monkeypatch,
        network,
        lambda each: plain.FinetuneStep(each, adam, 0.5),
        lambda each: fused.FusedFinetuneStep(each, adam, 0.5, batch, DTYPE),
        torch.randn(2, batch, 39, device=DEVICE),
        torch.randint(83, (2, batch), device=DEVICE),
        noisy_layers=2,
    )


@pytest.mark.parametrize(("gaussian", "batch", "hidden"), [(True, 50, 70), (False, 128, 128)])
def test_rbm(monkeypatch, gaussian, batch, hidden):
    torch.manual_seed(0)
    # A GPU of one processor takes the large tiles wherever they fit.
    monkeypatch.setattr(fused.Gpu, "of", lambda _: fused.Gpu(processors=1, shared_memory=99 * 1024))
    rbm = plain.Rbm(100, hidden, gaussian, torch.Generator().manual_seed(0)).requires_grad_(False).to(DEVICE)
    inputs = torch.rand(2, batch, 100, device=DEVICE)
    steps = plain.RbmStep, lambda each: fused.FusedRbmStep(each, batch, DTYPE)
    assert_same_training(monkeypatch, rbm, *steps, inputs, None, noisy_layers=1)


def test_the_trial_accepts_working_kernels(capsys):
    assert choice.passes_trial(DEVICE, DTYPE)
    assert not capsys.readouterr().err


def test_the_trial_falls_back_aloud_when_kernels_do_nothing_or_cannot_load(monkeypatch, capsys):
    monkeypatch.setattr(fused, "launch", lambda *_, **__: None)
    assert not choice.passes_trial(DEVICE, DTYPE)
    monkeypatch.setitem(sys.modules, "sparse_dropout.nnet.fused", None)
    assert not choice.passes_trial(DEVICE, DTYPE)
    assert capsys.readouterr().err.count("using the plain PyTorch step") == 2


@pytest.mark.parametrize("gpu", ["H100", "RTX3090"])
def test_the_kernels_compile_for_real_gpus(gpu):
    output = call(sys.executable, ROOT / "tests/compile_kernels.py", gpu, environ=env(TRITON_INTERPRET="0")).stdout
    assert {line.split()[0] for line in output.splitlines()} == {
        "layer", "backward", "update", "cross_entropy", "visible_update"
    }  # fmt: skip
