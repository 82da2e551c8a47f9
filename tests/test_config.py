"""Settings as people type them."""

import sys
import tomllib

import pytest

from helpers import ROOT, call, recipe
from sparse_dropout import config
from sparse_dropout.config import Config, Dropout
from sparse_dropout.errors import Error
from sparse_dropout.kaldi.options import read_options
from sparse_dropout.systems import Sweep, plan_systems


def test_paper_toml_spells_out_every_default():
    path = ROOT / "conf/paper.toml"
    assert [key for key, _ in config.flatten(tomllib.loads(path.read_text()))] == config.KEYS
    assert config.load([path]) == Config()


@pytest.mark.parametrize(
    "path", [p for p in sorted(ROOT.glob("conf/*.toml")) if p.stem != "paper"], ids=lambda p: p.name
)
def test_the_other_files_state_only_what_differs(path):
    config.load([path])
    paper = dict(config.flatten(tomllib.loads((ROOT / "conf/paper.toml").read_text())))
    assert not [key for key, value in config.flatten(tomllib.loads(path.read_text())) if paper[key] == value]


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    for name, read in ("smoke.toml", lambda path: config.load([path])), ("mfcc.conf", read_options):
        (tmp_path / name).write_text("\ufeff" + (ROOT / "conf" / name).read_text().rstrip(), newline="\r\n")
        assert read(tmp_path / name) == read(ROOT / "conf" / name)
    (tmp_path / "wide.toml").write_text("seed = 2", encoding="utf-16")
    with pytest.raises(Error, match="wide.toml is not UTF-8"):
        config.load([tmp_path / "wide.toml"])


def test_values_as_a_shell_leaves_them():
    typed = ["dropout.rate = .3", "systems=[dnn, sparse]", "network.hidden_units=1e3", "finetune.optimizer=adamw"]
    found = config.load([], typed)
    assert (found.dropout.rate, found.systems) == (0.3, ("dnn", "sparse"))
    assert (repr(found.network.hidden_units), found.finetune.optimizer) == ("1000", "adamw")


def test_a_later_gamma_or_rate_decides_the_rule(tmp_path):
    (path := tmp_path / "standard.toml").write_text("dropout.rate = 0.2")
    assert config.load([path]).dropout.rule == Dropout(0, 0.2)
    assert config.load([path], ["dropout.gamma=2"]).dropout.rule == Dropout(2, 0)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("network.hiden_units=5", "did you mean network.hidden_units"),
        ("gamma=1", "did you mean dropout.gamma"),
        ("finetune.epochs=3", "did you mean finetune.max_epochs"),
        ("Seed=3", "did you mean seed"),
        ("network=3", "unknown key network"),
        ("dropout.gamma=4.5", "a number from 0 to 4"),
        ("dropout.gamma=1,2", "a number from 0 to 4"),
        ("dropout.gamma=nan", "a number from 0 to 4"),
        ("dropout.rate=40", "from 0 to 0.95"),
        ("network.hidden_layers=2.5", "a whole number from 1 to 32"),
        ("network.hidden_layers=true", "a whole number"),
        ("network.activation=tanh", "sigmoid or relu"),
        ("network.activation=relu", "pretrain.enabled=false"),
        ("pretrain.enabled=no", "true or false"),
        ("finetune.realign_after=[100]", "less than finetune.max_epochs"),
        ("best_path.lm_weights=[]", "at least one"),
        ("decode.min_lmwt=30", "must not exceed"),
        ("seed", "write KEY=VALUE"),
    ],
)
def test_a_wrong_setting_says_what_is_right(setting, message):
    with pytest.raises(Error, match=message):
        config.load([], [setting])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "seeed=1"], "did you mean seed"),
        (["--set", "systems=sprase"], "like dnn, dropout0.4"),
        (["--config", "absent.toml"], "absent.toml: No such file"),
        (["--config", ROOT / "run.sh"], "not valid TOML"),
        (["--corpus", "absent"], "not a directory"),
        (["--stage", "8"], "choose from"),
        (["--stage", "5", "--stop-stage", "2"], "comes after"),
        (["--nj", "0"], "from 1 up"),
        (["--cmd", "absent.pl -q x"], "absent.pl is not on PATH"),
        (["--device", "gpu"], "auto, cpu, cuda"),
        (["--sweep", "seed=1,2"], "dropout.gamma=V1"),
        (["--sweep", "dropout.gamma=1,5"], "from 0 to 4"),
    ],
)
def test_a_wrong_command_line_stops_before_any_work(tmp_path, words, message):
    refused = recipe(tmp_path / "work", *words, ok=False)
    assert message in refused.stderr and not refused.stdout and not (tmp_path / "work").exists()


def test_a_sweep_reuses_the_systems_of_the_table():
    systems = plan_systems(Config(), 1, Sweep.parse("dropout.rate=0, .2,0.40", Config()))
    assert [system.folder for system in systems] == ["dnn", "dropout0.4", "dropout0.5", "sparse", "dropout0.2"]


@pytest.mark.parametrize("script", sorted(ROOT.glob("steps_py/*.py")), ids=lambda path: path.name)
def test_help_imports_nothing_slow(script):
    shown = call(sys.executable, "-X", "importtime", script, "--help")
    assert "usage:" in shown.stdout and " torch\n" not in shown.stderr and " numpy\n" not in shown.stderr
