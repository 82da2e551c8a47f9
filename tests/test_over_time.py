"""The TDNN and the LSTM, and continuing a trained network."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from helpers import CPU, ROOT, TRAIN, archive, call, finetuning, history, kaldi, settings, step, tree
from sparse_dropout import Error, Recognizer, load_model
from sparse_dropout.core.settings import load
from sparse_dropout.nnet import inference, loop
from sparse_dropout.nnet.network import Network
from sparse_dropout.nnet.start import take_network
from sparse_dropout.steps.export import Export
from sparse_dropout.steps.hybrid import Hybrid
from sparse_dropout.steps.train import Labelled, Training

SMALL = ["network.hidden_layers=2", "network.hidden_units=48", "finetune.max_epochs=3", "finetune.batch_size=300"]
TDNN = ["--config", ROOT / "conf/tdnn.toml", *(word for each in SMALL for word in ("--set", each))]


def config(*overrides):
    return load([ROOT / "conf/tdnn.toml"], [*SMALL, *overrides])


def training(setup, name, *overrides, **options):
    return replace(finetuning(setup, name, **options), config=config(*overrides))


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_a_tdnn_gives_every_frame_an_output_from_no_more_than_its_context(stride):
    network = Network(config(f"network.stride={stride}"), 5, 7).eval()
    for frames in 1, 2, 10, 11, 12:
        assert network(torch.randn(frames, 5)).shape == (frames, 7)
    x = torch.randn(60, 5, requires_grad=True)
    network(x)[30, 0].backward()
    seen = x.grad.abs().sum(1).nonzero().flatten()
    assert seen.tolist() == list(range(30 - network.encoder.context, 30 + network.encoder.context + stride))


@pytest.mark.parametrize(("kind", "sizes"), [("mlp", 2), ("tdnn", 2), ("lstm", 6)])
def test_bf16_meets_few_sizes_of_product_and_its_spare_frames_change_nothing(kind, sizes):
    torch.manual_seed(0)
    network, seen = Network(config(f"network.kind={kind}"), 5, 7).eval(), set()
    utterances = [torch.randn(frames, 5) for frames in (1, 20, 64, 70, 100, 127)]
    exact = list(map(network, utterances))
    network.encoder.rules[0].register_forward_pre_hook(lambda _, inputs: seen.add(inputs[0].shape))
    for features, expected in zip(utterances, exact, strict=True):
        with torch.autocast("cpu", torch.bfloat16):
            torch.testing.assert_close(network(features), expected, atol=0.03, rtol=0)
    assert len(seen) == sizes


@pytest.mark.parametrize("kind", ["tdnn", "lstm"])
def test_it_learns_with_streaming_and_resumes_exactly(smoke, setup, monkeypatch, kind):
    overrides = f"network.kind={kind}", "data.memory_gib=0.003"
    training(setup, "whole", *overrides).run(CPU)
    assert history(setup / "whole")[-1]["accuracy"] > 15

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "_announce", interrupt)
        training(setup, "resumed", *overrides).run(CPU)
    training(setup, "resumed", *overrides).run(CPU)
    assert (setup / "resumed/model.safetensors").read_bytes() == (setup / "whole/model.safetensors").read_bytes()
    model, audio = Recognizer(setup / "whole"), smoke / "data/dev/wav/falk0_si1086.wav"
    assert model.hidden(audio, layer=0).shape == model.hidden(audio).shape == (len(model.features(audio)), 48)


@pytest.mark.parametrize(("kind", "precision"), [("tdnn", "fp32"), ("lstm", "bf16")])
def test_the_papers_optimiser_trains_them_too(setup, kind, precision):
    finetuning(setup, overrides=[f"network.kind={kind}", f"precision={precision}", "finetune.max_epochs=3"]).run(CPU)
    assert history(setup / "exp/net")[-1]["accuracy"] > 10


def test_two_processes_train_an_lstm_and_log_it_once_for_tensorboard(setup):
    torchrun = sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2
    options = *TDNN, *settings(network__kind="lstm"), "--tensorboard", "board"
    call(*torchrun, ROOT / "steps_py/train.py", *options, *TRAIN, "net", cwd=setup)
    logged = EventAccumulator(str(setup / "board/net")).Reload().Scalars("held_out_loss")
    assert [event.value for event in logged] == pytest.approx(
        [each["held_out_loss"] for each in history(setup / "net")]
    )
    with pytest.raises(Error, match="LSTM.*nnet3 cannot express"):
        Export(dir=setup / "nnet3", model=setup / "net").run(CPU)


@pytest.mark.parametrize("overrides", [[], ["dropout.rate=0.2", "network.stride=1", "network.hidden_units=[48,20]"]])
def test_kaldi_computes_what_an_exported_tdnn_does(setup, overrides):
    training(setup, "net", *overrides, raw_feats=True).run(CPU)
    Export(dir=setup / "nnet3", model=setup / "net").run(CPU)
    kaldi("copy-feats scp:data/dev/feats.scp ark:in.ark", cwd=setup)
    kaldi("nnet3-compute --use-gpu=no --use-priors=true nnet3/final.mdl ark:in.ark ark:out.ark", cwd=setup)
    model, theirs = load_model(setup / "net"), archive(setup / "out.ark")
    for key, features in archive(setup / "in.ark").items():
        assert np.abs(model.log_likelihoods(features).numpy() - theirs[key]).max() < 1e-3


def test_a_model_goes_on_from_where_it_was_and_is_left_untouched(setup):
    step("train", *TDNN, *TRAIN, "first", cwd=setup)
    before = tree(setup / "first")
    step("train", "--init", "first", *settings(finetune__max_epochs=1), *TRAIN, "second", cwd=setup)
    assert history(setup / "second")[0]["loss"] < history(setup / "first")[1]["loss"]
    assert json.loads((setup / "second/model.json").read_text())["outside_data"] == ["first"]
    assert "would be replaced" in step("train", "--init", "first", *TRAIN, "./first/", cwd=setup, ok=False).stderr
    wider = step("train", "--init", "first", *settings(network__hidden_units=64), *TRAIN, "x", cwd=setup, ok=False)
    assert "has network.hidden_units=48" in wider.stderr and tree(setup / "first") == before


def test_another_tree_gets_a_new_output_layer_over_the_old_network(setup, words):
    training(setup, "first").run(CPU)
    work = words / "work"
    parts = Labelled(work / "data/train", work / "exp/gmm_ali"), Labelled(work / "data/dev", work / "exp/gmm_ali_dev")
    common = {"train": parts[0], "cv": parts[1], "lang": work / "data/lang"}
    Training(dir=setup / "second", init=setup / "first", config=config("finetune.max_epochs=2"), **common).run(CPU)
    first, second = (load_model(setup / name).encoder for name in ("first", "second"))
    assert second.output.out_features != first.output.out_features
    assert torch.cosine_similarity(first.spread.weight.flatten(), second.spread.weight.flatten(), dim=0) > 0.7
    assert Hybrid(setup / "second").pipeline.fmllr and (setup / "second/gmm/final.alimdl").exists()


def test_a_model_of_raw_features_goes_on_with_those_whatever_the_gmm(setup, words):
    replace(training(setup, "first"), raw_feats=True).run(CPU)
    work = words / "work"
    data, alignments = [work / "data" / name for name in ("train", "dev", "lang")], work / "exp/gmm_ali"
    step("train", "--init", "first", *data, alignments, f"{alignments}_dev", "second", cwd=setup)
    assert Hybrid(setup / "second").pipeline == Hybrid(setup / "first").pipeline


@pytest.mark.parametrize("kind", ["mlp", "tdnn"])
def test_a_continued_network_is_fitted_to_features_that_are_a_linear_map_of_its_own(setup, kind):
    chosen = config(f"network.kind={kind}", "finetune.max_epochs=2")
    replace(training(setup, "first"), config=chosen).run(CPU)
    first, draw = load_model(setup / "first"), np.random.default_rng(0)
    noise = draw.normal(size=(400, 39))
    old = ((noise - noise.mean(0)) * first.std.numpy() + first.mean.numpy()).astype(np.float32)
    new = (old @ draw.normal(size=(39, 45)) + 3).astype(np.float32)
    second = Network(chosen, 45, len(first.log_priors)).eval()
    second.mean, second.std = torch.tensor(new.mean(0)), torch.tensor(new.std(0))
    take_network(second, setup / "first", chosen, {}, same_tree=True, bridge=(new, old))
    assert (second(new) - first(old)).abs().max() < 0.01


@pytest.mark.parametrize("count", [0, 1, 30])
def test_utterances_run_side_by_side_keep_their_order_and_values(monkeypatch, count):
    network, draw = Network(config(), 39, 20).eval().requires_grad_(False), np.random.default_rng(0)
    utterances = {str(n): draw.normal(size=(draw.integers(1, 90), 39)).astype(np.float32) for n in range(count)}
    monkeypatch.setattr(inference, "GROUP_FRAMES", {"cpu": 100})
    torch.set_num_threads(3)
    try:
        found = list(inference.outputs(network, utterances.items()))
        with ThreadPoolExecutor(1) as later:
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(1)
    assert [key for key, _ in found] == list(utterances)
    assert all(np.allclose(matrix, network.log_likelihoods(utterances[key]), atol=1e-4) for key, matrix in found)
