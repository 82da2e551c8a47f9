"""What earlier releases stored must open whole."""

# tests/formats/N has files as written when the model's format was version N: add to it, and never remake one.

import json

import pytest
import torch

from helpers import ROOT
from sparse_dropout import Error, load_model
from sparse_dropout.core.files import FORMATS, fingerprint, read_json
from sparse_dropout.core.stamp import Stamp
from sparse_dropout.corpora.record import CorpusRecord
from sparse_dropout.kaldi.features import Pipeline
from sparse_dropout.nnet.checkpoint import Checkpoint
from sparse_dropout.nnet.fast.choice import choose_updater
from sparse_dropout.nnet.info import ModelInfo
from sparse_dropout.nnet.start import take_dbn
from sparse_dropout.nnet.store import load_tensors
from sparse_dropout.nnet.updater import Method
from sparse_dropout.report.outcome import Outcome
from sparse_dropout.report.scoring import Convention
from sparse_dropout.steps.hybrid import Hybrid

SAMPLES = ROOT / "tests/formats"
RUNS = sorted(SAMPLES.glob("*/run"))
NAMES = {"stamp": "*.stamp.json"} | {kind: f"{kind}.json" for kind in FORMATS.keys() - {"stamp", "checkpoint"}}


@pytest.mark.parametrize("kind", sorted(NAMES))
def test_every_version_of_every_format_has_a_sample_and_a_later_one_is_refused(kind, tmp_path):
    versions = {read_json(path, kind)["version"] for path in SAMPLES.rglob(NAMES[kind])}
    assert versions == set(range(1, FORMATS[kind] + 1))
    (tmp_path / "file").write_text(json.dumps({"version": FORMATS[kind] + 1}))
    with pytest.raises(Error, match="upgrade"):
        read_json(tmp_path / "file", kind)


@pytest.mark.parametrize("expected", sorted(SAMPLES.rglob("expected.json")), ids=lambda path: str(path.parent.name))
def test_a_stored_model_gives_the_outputs_that_it_gave(expected):
    model = load_model(expected.parent)
    outputs = model.log_likelihoods(torch.arange(4.0 * len(model.mean)).view(4, -1).sin())
    right = torch.tensor(json.loads(expected.read_text()))
    assert torch.allclose(outputs[:, : right.shape[1]], right, atol=1e-4)
    assert Hybrid(expected.parent).pipeline == Pipeline(cmvn=(), deltas=())


@pytest.mark.parametrize("run", RUNS, ids=lambda path: path.parent.name)
def test_a_stored_run_opens_and_its_settings_make_nothing_stale(run):
    for folder, kind, section in ("dbn", "dbn", "pretrain"), ("sparse", "network", "finetune"):
        config, (stamp,) = ModelInfo.read(run / "exp" / folder, kind).config, run.glob(f"exp/{folder}/*.stamp.json")
        now = {
            name: fingerprint(value) for name, value in config.inputs("seed", "precision", "network", section).items()
        }
        assert now.items() <= Stamp.read(stamp).inputs.items()
    take_dbn(network := load_model(run / "exp/sparse"), run / "exp/dbn")
    assert torch.equal(network.encoder.layers[0].weight, load_tensors(run / "exp/dbn")["layers.0.weight"])
    table = read_json(run / "exp/results.json", "results")["systems"]
    assert Outcome.read(run / "exp/sparse/decode_dev").rate == pytest.approx(table[-1]["dev"], abs=0.01)
    assert Convention(**CorpusRecord.read(run / "data").conventions["Kaldi s5"])(["ao", "q"]) == ["aa"]


@pytest.mark.parametrize("path", sorted(SAMPLES.rglob("checkpoint.safetensors")))
def test_a_stored_checkpoint_fits_todays_training(path):
    saved, network = Checkpoint.load(path), load_model(path.parent / "exp/sparse").requires_grad_()
    live = choose_updater(network, Method(256)).state()
    assert [tensor.shape for tensor in saved.tensors] == [tensor.shape for tensor in live] and len(saved.history) == 2
    # It is one epoch short of that model, so its weights are nearly the same, and are not mistaken for momenta.
    assert torch.cosine_similarity(saved.tensors[0].flatten(), live[0].flatten(), dim=0) > 0.9
