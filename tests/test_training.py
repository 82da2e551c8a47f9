"""The training loop: divergence, streaming, realignment and several processes."""

import sys
import tracemalloc
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from helpers import CPU, ROOT, TINY, TRAIN, call, finetuning, history, steps_run
from sparse_dropout import load_model
from sparse_dropout.core import progress
from sparse_dropout.core.errors import Error
from sparse_dropout.core.settings import load
from sparse_dropout.kaldi.align import read_pdfs
from sparse_dropout.kaldi.data import DataDir
from sparse_dropout.kaldi.features import Features, Pipeline
from sparse_dropout.nnet import loop
from sparse_dropout.nnet.checkpoint import Checkpoint
from sparse_dropout.nnet.finetune import FinetuneTask
from sparse_dropout.nnet.frames import Frames
from sparse_dropout.nnet.network import Network
from sparse_dropout.nnet.store import load_tensors
from sparse_dropout.steps.pretrain import Pretraining

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def test_a_rate_too_high_is_halved_until_it_works(setup, capsys):
    finetuning(setup, overrides=["finetune.learning_rate=0.3", "network.hidden_units=256"]).run(CPU)
    assert "blew up in epoch 1; repeating the epoch at half" in capsys.readouterr().err
    assert history(setup / "exp/net")[-1]["accuracy"] > 20 and history(setup / "exp/net")[-1]["rate"] < 0.2


@pytest.mark.parametrize(("rate", "fault"), [(500, "blew up in epoch 1"), (1e-9, "no better than the priors")])
def test_a_failed_training_leaves_no_model(setup, rate, fault):
    with pytest.raises(Error, match=fault):
        finetuning(setup, overrides=[f"finetune.learning_rate={rate}"]).run(CPU)
    assert not (setup / "exp/net/model.json").exists()


def test_a_collapse_to_the_priors_is_undone(setup, monkeypatch, capsys):
    schedule, calls = FinetuneTask.schedule, []

    def collapse_once(self, records, *rest):
        calls.append(len(records))
        if calls == [0, 1, 2]:
            self.module.encoder.linears[0].bias.fill_(-1000)  # every unit dead
            self.module.encoder.linears[-1].bias.copy_(self.module.log_priors)
        return schedule(self, records, *rest)

    monkeypatch.setattr(FinetuneTask, "schedule", collapse_once)
    finetuning(setup, overrides=["finetune.max_epochs=4"]).run(CPU)
    assert "no better than the priors in epoch 3" in capsys.readouterr().err
    assert calls == [0, 1, 2, 2, 3] and history(setup / "exp/net")[-1]["accuracy"] > 25


def test_damage_in_the_very_last_step_is_undone(setup, monkeypatch, capsys):
    evaluate, calls = FinetuneTask.evaluate, []

    def spoil_once(self):
        calls.append(None)
        if len(calls) == 2:
            self.module.encoder.linears[-1].weight.neg_()
        return evaluate(self)

    monkeypatch.setattr(FinetuneTask, "evaluate", spoil_once)
    finetuning(setup).run(CPU)
    assert "lost half its held-out accuracy in epoch 2" in capsys.readouterr().err
    assert history(setup / "exp/net")[-1]["accuracy"] > 20


@pytest.mark.parametrize(("units", "pdfs"), [(256, 8000), (4096, 183)])
def test_the_default_rate_is_stable_at_the_extremes(setup, work, capsys, units, pdfs):
    settings = load([], ["network.hidden_layers=1", f"network.hidden_units={units}", "finetune.max_epochs=2"])
    labels, draw = dict(read_pdfs(work, setup / "exp/gmm_ali")), np.random.default_rng(0)
    features = Features(DataDir(setup / "data/train"), Pipeline.of_gmm(setup / "exp/gmm"))
    frames = Frames(islice(features.read(work), 48), work.tmp, torch.device("cpu"), 1)
    frames.relabel({key: old + 183 * draw.integers(pdfs // 183, size=len(old)) for key, old in labels.items()})
    network = Network(settings, 39, pdfs).eval()
    network.set_priors(frames.label_counts(pdfs))
    torch.manual_seed(0)
    network.encoder.initialise(network.log_priors)
    task = FinetuneTask("net", network, settings, frames.count, frames, 13)
    records = loop.train(task, frames, [0], work.keep / "checkpoint")
    assert "warning" not in capsys.readouterr().err and records[-1]["loss"] < task.prior_loss - 0.2


def test_a_gaussian_rbm_is_held_below_its_unstable_rate(setup, capsys):
    wide = ["network.hidden_layers=1", "network.hidden_units=1024", "pretrain.gaussian_epochs=1"]
    settings = load([], [*wide, "pretrain.gaussian_learning_rate=0.08"])
    Pretraining(data=setup / "data/dev", dir=setup / "dbn", config=settings, feats_like=setup / "exp/gmm").run(CPU)
    assert "blew up" not in capsys.readouterr().err and (setup / "dbn/model.json").exists()


def test_a_wide_binary_rbm_keeps_its_units_alive(setup):
    wide = ["network.hidden_layers=2", "network.hidden_units=1024", "pretrain.gaussian_epochs=2"]
    settings = load([], [*wide, "pretrain.binary_epochs=2"])
    Pretraining(data=setup / "data/dev", dir=setup / "dbn", config=settings, feats_like=setup / "exp/gmm").run(CPU)
    dbn = load_tensors(setup / "dbn")
    assert (dbn["layers.1.weight"].sum(1) / 2 + dbn["layers.1.bias"]).sigmoid().mean() > 0.1


def test_the_time_left_starts_afresh_when_an_epoch_is_repeated(monkeypatch, capsys):
    clock = SimpleNamespace(monotonic=lambda: now)
    monkeypatch.setattr(progress, "time", clock)
    now = 0
    with progress.progress("net", 100) as report:
        for now, done in (500, 50), (510, 1), (600, 10):  # noqa: B007 (read by `clock`)
            report(done)
    assert capsys.readouterr().err.splitlines() == ["  net: 50%, 0:08:20 left", "  net: 10%, 0:15:00 left"]


def test_streaming_gives_every_frame_once_with_its_label_in_bounded_memory(tmp_path):
    lengths = np.random.default_rng(0).integers(50, 400, 2000)
    utterances = ((f"u{i}", np.full((n, 39), i, dtype=np.float32)) for i, n in enumerate(lengths))
    tracemalloc.start()
    frames = Frames(utterances, tmp_path, torch.device("cpu"), memory_gib=8 / 1024)
    frames.relabel({f"u{i}": np.full(n, i, dtype=np.int32) for i, n in enumerate(lengths)})
    frames.normalise_like(torch.zeros(39), torch.ones(39))
    plans, seen = [frames.plan(np.random.default_rng(seed)) for seed in (1, 2)], torch.zeros(2000)
    for buffer in frames.buffers(plans[0]):
        windows = buffer.windows(torch.arange(len(buffer)), torch.tensor([-5, 5]))
        assert (windows == buffer.labels[:, None, None]).all()
        seen += torch.bincount(buffer.labels, minlength=2000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert seen.tolist() == lengths.tolist() and plans[0] != plans[1]
    assert peak < 12 * 2**20, "of 67 MiB of features"


def test_streamed_training_is_as_good_as_resident(setup):
    for name, budget in ("resident", 2), ("streamed", 0.003):
        finetuning(setup, name, [f"data.memory_gib={budget}"]).run(CPU)
    resident, streamed = history(setup / "resident")[-1], history(setup / "streamed")[-1]
    assert streamed["loss"] != resident["loss"] and streamed["loss"] == pytest.approx(resident["loss"], rel=0.05)


def test_relu_with_realignment_resumes_exactly(setup, monkeypatch):
    best = ["network.activation=relu", "pretrain.enabled=false", "finetune.optimizer=adamw", "noise.mix=0.1"]
    best += ["finetune.learning_rate=0.003", "finetune.max_epochs=4", "data.memory_gib=0.003"]
    finetuning(setup, "plain", best).run(CPU)
    finetuning(setup, "whole", [*best, "finetune.realign_after=[2]"]).run(CPU)
    assert history(setup / "whole")[2]["loss"] < history(setup / "plain")[2]["loss"] - 0.02
    assert not torch.equal(load_model(setup / "whole").log_priors, load_model(setup / "plain").log_priors)

    def interrupt(*_):
        raise KeyboardInterrupt

    step = finetuning(setup, "resumed", [*best, "finetune.realign_after=[2]"])
    with monkeypatch.context() as patch:
        patch.setattr(loop, "_announce", interrupt)
        for _ in range(4):  # after each epoch
            with pytest.raises(KeyboardInterrupt):
                step.run(CPU)
    step.run(CPU)
    assert (setup / "resumed/model.safetensors").read_bytes() == (setup / "whole/model.safetensors").read_bytes()


def test_a_prior_scale_flattens_the_priors_and_changes_nothing_else(setup):
    for name, scale in ("whole", 1), ("half", 0.5):
        finetuning(setup, name, [f"finetune.prior_scale={scale}"]).run(CPU)
    whole, half = (load_model(setup / name) for name in ("whole", "half"))
    assert torch.allclose(half.log_priors, (whole.log_priors / 2).log_softmax(0), atol=1e-5)
    assert all(map(torch.equal, whole.parameters(), half.parameters()))


def test_two_processes_share_the_work_through_torchrun(setup):
    call(*TORCHRUN, ROOT / "steps_py/pretrain_dbn.py", *TINY, "--feats-like", "exp/gmm", "data/train", "dbn", cwd=setup)
    train = ROOT / "steps_py/train.py", *TINY, "--dbn", "dbn", *TRAIN
    call(*TORCHRUN, *train, "two", cwd=setup)
    call(*train, "one", cwd=setup)
    one, two = history(setup / "one")[-1], history(setup / "two")[-1]
    assert two["steps"] == one["steps"] // 2 and two["frames"] == pytest.approx(one["frames"], abs=512)
    assert two["accuracy"] > 0.75 * one["accuracy"]
    assert "two: train" not in steps_run(call(*TORCHRUN, *train, "two", cwd=setup))


RANK_SCRIPT = """
import sys, torch
from sparse_dropout.commands import run_script
from sparse_dropout.nnet import loop, parallel

train = loop.train
def noting(task, *arguments, **options):
    average, before = loop.average, []
    loop.average = lambda tensors: (before.append(tensors[0].sum().item()), average(tensors))
    history = train(task, *arguments, **options)
    torch.save((before, task.module.state_dict()), f"rank{parallel.rank()}.pt")
    return history
loop.train = noting
run_script("train", __file__)
"""


def test_two_ranks_train_on_different_frames_and_end_with_the_same_weights(setup):
    (setup / "ranks.py").write_text(RANK_SCRIPT)
    call(*TORCHRUN, "ranks.py", *TINY, *TRAIN, "net", cwd=setup)
    (sums, first), (other_sums, second) = (torch.load(setup / f"rank{rank}.pt") for rank in (0, 1))
    assert sums[0] != other_sums[0]
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_the_network_starts_as_the_dbn(setup, smoke):
    network = finetuning(
        setup, dbn=smoke / "exp/dbn", overrides=["network.hidden_layers=2", "network.hidden_units=128"]
    )
    frames = SimpleNamespace(dim=39, label_counts=torch.ones, mean=torch.zeros(39), std=torch.ones(39), device="cpu")
    start, dbn = network._initial_network(frames, 183), load_tensors(smoke / "exp/dbn")
    assert torch.equal(start.mean, dbn["mean"])
    for number, layer in enumerate(start.encoder.layers[:2]):
        assert torch.equal(layer.weight, dbn[f"layers.{number}.weight"]) and torch.equal(
            layer.bias, dbn[f"layers.{number}.bias"]
        )


def test_a_large_checkpoint_goes_by_the_clock_and_is_written_on_an_interrupt(setup, monkeypatch):
    saved, save, evaluate = [], Checkpoint.save, FinetuneTask.evaluate
    monkeypatch.setattr(loop, "SMALL_CHECKPOINT_BYTES", 0)
    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 1e9)
    monkeypatch.setattr(Checkpoint, "save", lambda self, path: (saved.append(len(self.history)), save(self, path)))
    epochs = iter(range(1, 99))

    def interrupt_the_third(self):
        if next(epochs) == 3:
            raise KeyboardInterrupt
        return evaluate(self)

    monkeypatch.setattr(FinetuneTask, "evaluate", interrupt_the_third)
    step = finetuning(setup, overrides=["finetune.max_epochs=4"])
    with pytest.raises(KeyboardInterrupt):
        step.run(CPU)
    step.run(CPU)
    assert saved == [2, 4] and next(epochs) == 6


def test_bf16_learns_as_fp32_does(setup):
    for precision in "fp32", "bf16":
        finetuning(setup, precision, [f"precision={precision}"]).run(CPU)
    exact, rounded = (history(setup / name)[-1]["held_out_loss"] for name in ("fp32", "bf16"))
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.02)
