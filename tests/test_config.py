"""Settings as people type them."""

import sys
import tomllib

import pytest

from helpers import ROOT, call, recipe
from sparse_dropout.core.config import Config, Dropout, flatten
from sparse_dropout.core.errors import Error
from sparse_dropout.core.settings import KEYS, load
from sparse_dropout.experiment.systems import Sweep, one_system, table_of_systems
from sparse_dropout.kaldi.options import read_options


def test_paper_toml_spells_out_every_default():
    path = ROOT / "conf/paper.toml"
    assert [key for key, _ in flatten(tomllib.loads(path.read_text()))] == KEYS
    assert load([path]) == Config()


@pytest.mark.parametrize(
    "path", [p for p in sorted(ROOT.glob("conf/*.toml")) if p.stem != "paper"], ids=lambda p: p.name
)
def test_the_other_files_state_only_what_differs(path):
    load([path])
    paper = dict(flatten(tomllib.loads((ROOT / "conf/paper.toml").read_text())))
    assert not [key for key, value in flatten(tomllib.loads(path.read_text())) if paper[key] == value]


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    for name, read in ("smoke.toml", lambda path: load([path])), ("mfcc.conf", read_options):
        (tmp_path / name).write_text("\ufeff" + (ROOT / "conf" / name).read_text().rstrip(), newline="\r\n")
        assert read(tmp_path / name) == read(ROOT / "conf" / name)
    (tmp_path / "wide.toml").write_text("seed = 2", encoding="utf-16")
    with pytest.raises(Error, match="wide.toml is not UTF-8"):
        load([tmp_path / "wide.toml"])


def test_values_as_a_shell_leaves_them():
    typed = ["dropout.rate = .3", "systems=[dnn, sparse]", "network.hidden_units=1e3", "finetune.optimizer=adamw"]
    found = load([], typed)
    assert (found.dropout.rate, found.systems) == (0.3, ("dnn", "sparse"))
    assert (repr(found.network.hidden_units), found.finetune.optimizer) == ("1000", "adamw")


def test_a_later_gamma_or_rate_decides_the_rule(tmp_path):
    (path := tmp_path / "standard.toml").write_text("dropout.rate = 0.2")
    assert load([path]).dropout.effective == Dropout(0, 0.2)
    assert load([path], ["dropout.gamma=2"]).dropout.effective == Dropout(2, 0)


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
        ("dropout.gamma=[1,2]", "lists 2 values, and network.hidden_layers is 4"),
        ("network.hidden_units=[]", "from 1 to 32"),
        ("dropout.rule=Mine", "empty or FILE.py:Class"),
        pytest.param("seed=" + "[" * 5000, "a whole number", id="nested"),
        ("seed", "write KEY=VALUE"),
    ],
)
def test_a_wrong_setting_says_what_is_right(setting, message):
    with pytest.raises(Error, match=message):
        load([], [setting])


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
        (["--sweep", "seed"], "write a setting and its values"),
        (["--sweep", "dropout.gamma=1", "--sweep", "dropout.rate=0.1"], "one setting a run"),
        (["--sweep", "network.activation=sigmoid,relu"], "pretrain.enabled=false"),
        (["--seeds", "100000000"], "from 1 up to 100"),
        (["--seeds", "2", "--set", "seed=2147483647"], "set a lower seed"),
        (["--set", "dropout.rule=absent.py:Rule"], "absent.py does not exist"),
        (["--lexicon", "absent"], "is not a file"),
        (["--sweep", "dropout.gamma=1,5"], "from 0 to 4"),
    ],
)
def test_a_wrong_command_line_stops_before_any_work(tmp_path, words, message):
    refused = recipe(tmp_path / "work", *words, ok=False)
    assert message in refused.stderr and not refused.stdout and not (tmp_path / "work").exists()


def folders(found):
    return [system.folder for system in found[0]]


def test_a_sweep_reuses_the_systems_of_the_table():
    found = table_of_systems(Config(), 1, Sweep.parse("dropout.rate=0, .2,0.40"))
    assert folders(found) == ["dnn", "dropout0.4", "dropout0.5", "sparse", "dropout0.2"]


def test_any_setting_can_be_swept_on_the_last_system():
    config = load([], ["systems=[dnn,sparse]"])
    systems, swept = table_of_systems(config, 1, Sweep.parse("network.hidden_units=2048, 64,[32,16]"))
    assert swept == {"sparse": 2048, "sparse_hidden_units-64": 64, "sparse_hidden_units-32-16": (32, 16)}
    assert [system.config.network.units for system in systems[2:]] == [[64] * 4, [32, 16]]
    assert folders(one_system("net", config, 2, Sweep.parse("precision=fp32")))[1:3] == [
        "net_precision-fp32",
        "net_seed2",
    ]


def test_settings_and_files_combine_in_order(tmp_path):
    later_gamma = load([], ["dropout.rate=0.3", "dropout.gamma=2"])
    assert later_gamma.dropout.effective == Dropout(2, 0) and "dropout0.3" in later_gamma.systems
    assert load([], ["dropout.gamma=2", "dropout.rate=0.3"]).dropout == Dropout(2, 0.3)
    both = load([ROOT / "conf/cpu.toml", ROOT / "conf/sat.toml"])
    assert (both.network.activation, both.gmm.system) == ("relu", "sat")
    (tmp_path / "deep.toml").write_text("seed = " + "[" * 5000 + "]" * 5000)
    with pytest.raises(Error, match="deep.toml is not valid TOML"):
        load([tmp_path / "deep.toml"])


def test_a_setting_added_later_counts_only_away_from_its_default():
    assert list(Config().inputs("precision", "dropout")["dropout"]) == ["gamma", "rate"]
    assert load([], ["precision=fp32"]).inputs("precision") == {"precision": "fp32"} and not Config().inputs(
        "precision"
    )


@pytest.mark.parametrize("script", sorted(ROOT.glob("steps_py/*.py")), ids=lambda path: path.name)
def test_help_imports_nothing_slow(script):
    shown = call(sys.executable, "-X", "importtime", script, "--help")
    assert "usage:" in shown.stdout and " torch\n" not in shown.stderr and " numpy\n" not in shown.stderr


def test_a_gamma_is_never_left_unused_and_a_swept_rate_of_0_is_no_dropout():
    config = load([ROOT / "conf/cpu.toml"], ["dropout.gamma=1.5"])
    assert [system.name for system in table_of_systems(config, 1, None)[0]] == ["dropout0.2", "sparse"]
    rules = [
        str(system.config.dropout.effective) for system in one_system("a", config, 1, Sweep("dropout.rate", [0]))[0]
    ]
    assert rules == ["sparse dropout (gamma 1.5)", "no dropout"]


def test_best_is_the_tdnn_on_the_sat_gmm():
    assert load([ROOT / "conf/best.toml"], []) == load([ROOT / "conf/tdnn.toml", ROOT / "conf/sat.toml"], [])
