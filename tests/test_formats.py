"""Models stored by earlier releases must open whole."""

# tests/formats has a model of each format version: add to it, and never remake one.

import json

import pytest
import torch

from helpers import ROOT
from sparse_dropout import load_model
from sparse_dropout.files import FORMAT_VERSION
from sparse_dropout.hybrid import Hybrid
from sparse_dropout.kaldi.features import Pipeline


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_model_gives_the_outputs_that_it_gave(version):
    folder = ROOT / "tests/formats" / str(version)
    outputs = load_model(folder).log_likelihoods(torch.arange(12.0).view(4, 3).sin())
    assert torch.allclose(outputs, torch.tensor(json.loads((folder / "expected.json").read_text())), atol=1e-4)
    assert Hybrid(folder).pipeline == Pipeline(cmvn=(), deltas=())
