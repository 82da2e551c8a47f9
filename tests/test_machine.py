"""Fitting the machine: the build of PyTorch that set-up picks, and the choice of a GPU."""

import sys
from types import SimpleNamespace

import pytest
import torch

from helpers import ROOT, call, copy, env
from sparse_dropout import Error
from sparse_dropout.core.gpus import installed_gpus
from sparse_dropout.nnet import devices


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    """As the driver lists them: the first is busy."""
    script(tmp_path / "nvidia-smi", "echo 'GPU-a, Tesla V100, 470.1, 900'; echo 'GPU-b, Tesla V100, 470.1, 16000'")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a PyTorch that finds no GPU")
def test_a_gpu_that_pytorch_cannot_use_is_named_with_the_remedy(two_gpus, capsys):
    choose = devices.choose_device.__wrapped__
    with pytest.raises(Error, match=r"cannot use the Tesla V100 \(driver 470.1\).*--torch-backend=auto"):
        choose("cuda")
    assert choose("auto").type == "cpu" and "cannot use the Tesla V100" in capsys.readouterr().err


def test_the_gpu_with_the_most_free_memory_is_chosen_in_pytorchs_own_order(two_gpus, monkeypatch):
    for order, right in ("ab", 1), ("ba", 0):
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda i, order=order: SimpleNamespace(uuid=order[i]))
        assert devices._freest(2, installed_gpus()) == right


def test_one_gpu_for_every_rank_is_refused(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(Error, match="every process on one GPU"):
        devices.choose_device.__wrapped__("cuda:0")


@pytest.mark.parametrize(("pip_config", "by_uv"), [("", True), ("global.find-links=wheels", False)])
def test_set_up_picks_the_build_for_the_machine_unless_pip_has_its_own_source(tmp_path, pip_config, by_uv):
    copy(ROOT / "local", tmp_path / "local")
    for name in "path.sh", "pyproject.toml":
        (tmp_path / name).write_text((ROOT / name).read_text())
    (tmp_path / ".venv/lib/python/site-packages").mkdir(parents=True)
    answers = f"*--check*) exit 1;; *requirements.py*) {sys.executable} $*;; *config*) echo {pip_config};;"
    script(tmp_path / ".venv/bin/python3", f'case $* in {answers} *install\\ *) echo "$*" >>calls;; *) exit 1;; esac')
    call(tmp_path / "local/setup.sh", "pretrained", cwd=tmp_path)
    calls = (tmp_path / "calls").read_text()
    assert ("--torch-backend=auto" in calls) == by_uv and "transformers" in calls and "tensorboard" not in calls


@pytest.mark.parametrize(
    ("options", "extras"),
    [("", ""), ("--config conf/pretrained.toml --tensorboard x", "pretrained,tensorboard"), ("--set no=1", "")],
)
def test_the_options_say_which_extras_to_install(options, extras):
    found = call(sys.executable, ROOT / "local/extras.py", "exp/gmm", *options.split(), environ=env())
    assert found.stdout.strip() == extras
