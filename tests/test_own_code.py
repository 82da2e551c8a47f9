"""Users' own rules and networks, starting with the page that teaches them."""

import json
import re
import sys

import pytest
import torch

from helpers import (
    CPU,
    ROOT,
    SMOKE,
    TINY,
    TRAIN,
    call,
    copy,
    edit,
    env,
    finetuning,
    history,
    recipe,
    results,
    settings,
    step,
    steps_run,
)
from sparse_dropout import Error, SparseDropout, load_model
from sparse_dropout.core.code import named_code
from sparse_dropout.core.settings import load
from sparse_dropout.nnet import loop
from sparse_dropout.nnet.store import load_tensors
from sparse_dropout.nnet.trial import try_own_code
from sparse_dropout.steps.export import Export

PAGE = (ROOT / "docs/change.md").read_text()
FILES = dict(re.findall(r"as `(\w+\.py)`:\n\n```python\n(.*?)```", PAGE, re.DOTALL))


def test_the_page_takes_a_reader_from_a_rule_to_a_table(smoke, own_smoke, sample):
    for name, source in FILES.items():
        (own_smoke / name).write_text(source)

    def follow(line, *smaller):
        program, *words = line.split()
        return call(ROOT / program, *(ROOT / w if w.startswith("conf/") else w for w in words), *smaller, cwd=own_smoke)

    rule, network, transcribe = re.findall(r"```sh\n(.*)\n```", PAGE)
    first = follow(rule, "--corpus", sample, *SMOKE)
    assert [line for line in steps_run(first) if "train" in line] == ["exp/rule_DropActive: train"]
    assert "DNN + DropActive (gamma 1.2)" in first.stdout and "rule_DropActive trains with autograd" in first.stderr
    found = results(own_smoke)
    assert found["systems"][-1]["test"] < 60 and found["comparisons"][-1]["baseline"] == "sparse"
    assert len(follow(transcribe).stdout.split()) > 15

    edit(own_smoke / "my_rule.py", lambda lines: [line.replace("/ 4", "/ 2") for line in lines])
    again = follow(rule, "--corpus", sample, *SMOKE, "--stop-stage", 5)
    assert steps_run(again) == ["exp/rule_DropActive: train"]

    copy(smoke, own_smoke / "conv")  # its GMM serves
    smaller = settings(gmm__passes=8, gmm__gaussians=300, finetune__max_epochs=4, best_path__lm_weights=3)
    assert "Convolutions + dropout 0.2" in follow(network, "--corpus", sample, *smaller).stdout
    assert results(own_smoke / "conv")["systems"][-1]["test"] < 65


def own(folder, source):
    (folder / "own.py").write_text(f"import torch\nfrom sparse_dropout import *\n{source}\n")
    return f"{folder}/own.py:Own"


def test_a_model_runs_only_code_that_is_named_and_is_as_it_was(setup):
    marker = setup / "ran"
    rule = own(
        setup, f"open({str(marker)!r}, 'w')\nclass Own(SparseDropout):\n    def activate(self, z): return z.tanh()"
    )
    finetuning(setup, overrides=[f"dropout.rule={rule}", "finetune.learning_rate=0.004"]).run(CPU)
    marker.unlink()
    assert history(setup / "exp/net")[-1]["accuracy"] > 20
    refused = step("forward", "exp/net", "data/dev", "ark:/dev/null", cwd=setup, ok=False)
    assert "--code FILE.py" in refused.stderr and not marker.exists()
    step(
        "decode",
        "--best-path",
        *settings(dropout__rule=rule, best_path__lm_weights=3),
        "exp/gmm/graph",
        "data/dev",
        "exp/net/d",
        cwd=setup,
    )
    assert marker.exists()

    features = torch.randn(5, 39)
    before = load_model(setup / "exp/net", code=setup / "own.py")(features)
    edit(setup / "own.py", lambda lines: [line.replace("tanh", "relu") for line in lines])
    with pytest.raises(Error, match="No file named is as that one was.*code/dropout.py is a copy"):
        load_model(setup / "exp/net", code=setup / "own.py")
    assert torch.equal(load_model(setup / "exp/net", code=setup / "exp/net/code/dropout.py")(features), before)
    with pytest.raises(Error, match="nnet3 cannot express"):
        Export(model=setup / "exp/net", dir=setup / "nnet3").run(CPU)


def test_a_subclass_of_the_mlp_starts_from_the_dbn_and_trains_what_it_computes(setup, smoke):
    kind = own(
        setup, "class Own(Mlp):\n    def logits(self, x): return self.layers[-1](self.rules[0](self.layers[0](x)))"
    )
    shape = ["network.hidden_layers=2", "network.hidden_units=128", f"network.kind={kind}"]
    finetuning(setup, dbn=smoke / "exp/dbn", overrides=shape).run(CPU)
    dbn, layers = load_tensors(smoke / "exp/dbn"), load_model(setup / "exp/net", code=setup / "own.py").encoder.layers
    assert torch.equal(layers[1].weight, dbn["layers.1.weight"]), "the layer that it leaves out"
    assert not torch.equal(layers[0].weight, dbn["layers.0.weight"])


RECURRENT = """
class Own(Encoder):
    context = 3
    def __init__(self, shape, rules, dim, pdfs):
        super().__init__(shape, rules, dim, pdfs)
        self.norm, self.gru = torch.nn.BatchNorm1d(dim), torch.nn.GRU(dim, 32, batch_first=True)
        self.output = torch.nn.Linear(32, pdfs)
    def forward(self, x):
        return self.output(self.gru(self.norm(x.mT).mT)[0])
"""


def test_a_network_with_state_of_its_own_streams_and_resumes_exactly(setup, monkeypatch):
    overrides = [f"network.kind={own(setup, RECURRENT)}", "finetune.optimizer=adamw", "finetune.learning_rate=0.02"]
    overrides += ["data.memory_gib=0.003", "finetune.batch_size=512", "precision=fp32"]
    finetuning(setup, "whole", overrides).run(CPU)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(loop, "_announce", lambda *_: sys.exit())
        finetuning(setup, "resumed", overrides).run(CPU)
    finetuning(setup, "resumed", overrides).run(CPU)
    assert (setup / "resumed/model.safetensors").read_bytes() == (setup / "whole/model.safetensors").read_bytes()
    assert history(setup / "whole")[-1]["accuracy"] > 20


@pytest.mark.parametrize(
    ("key", "source", "message"),
    [
        ("dropout.rule", "class Own(:", "own.py:3: invalid syntax"),
        ("dropout.rule", "class Own: pass", "no class Own that derives from sparse_dropout.SparseDropout"),
        ("dropout.rule", "class Own(SparseDropout):\n  def probability(self, z, y): return q", "own.py:4: NameError"),
        ("dropout.rule", "class Own(SparseDropout):\n  def probability(self, z, y): pass", "fails in a trial"),
        ("network.kind", "class Own(Encoder):\n  def forward(self, x): return x", "it should give (2, 20, 12)"),
    ],
)
def test_a_slip_is_named_before_any_work(tmp_path, sample, key, source, message):
    refused = recipe(tmp_path / "w", "--corpus", sample, *SMOKE, "--set", f"{key}={own(tmp_path, source)}", ok=False)
    assert message in refused.stderr and not (tmp_path / "w/data").exists()


def test_editing_the_librarys_rule_trains_again_and_editing_a_comment_does_not(setup):
    library = copy(ROOT / "recipe", setup / "library")

    def train_after(old, new):
        edit(library / "sparse_dropout/nnet/dropout.py", lambda lines: [line.replace(old, new) for line in lines])
        return step("train", *TINY, *TRAIN, "net", cwd=setup, environ=env(PYTHONPATH=str(library))).stderr

    assert "hand-written CPU step" in train_after("", "") and not train_after("# gamma times", "# this is gamma times")
    assert "code for it was edited" in train_after("y * self.coin", "1.5 * y * self.coin")
    assert json.loads((setup / "net/history.json").read_text())["step"] == "autograd"


def test_other_units_keep_the_papers_probability():
    rule, z = type("Tanh", (SparseDropout,), {"activate": lambda self, z: z.tanh()})(), torch.randn(9)
    assert torch.allclose(rule.probability(z, rule.activate(z)), 1.2 * z.sigmoid() * (1 - z.sigmoid()))


def test_a_rule_that_a_rate_would_turn_off_is_refused(tmp_path):
    (tmp_path / "rule.py").write_text(FILES["my_rule.py"])
    config = load([ROOT / "conf/cpu.toml"], [f"dropout.rule={tmp_path}/rule.py:DropActive"])
    with pytest.raises(Error, match="drops nothing"):
        try_own_code(config, named_code(config))
