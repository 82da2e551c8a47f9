"""Running the product as a user does, and Kaldi beside it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import kaldiio
import pytest

from sparse_dropout.core.code import named_code
from sparse_dropout.core.settings import load
from sparse_dropout.core.step import Resources
from sparse_dropout.kaldi.install import environment
from sparse_dropout.report.outcome import Outcome
from sparse_dropout.steps.decode import decoding_steps
from sparse_dropout.steps.train import Labelled, Training

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared" / "data"
SMOKE = ["--config", ROOT / "conf/smoke.toml"]
CPU = Resources(2, device="cpu")
TRAIN = "data/train", "data/dev", "data/lang", "exp/gmm_ali", "exp/gmm_ali_dev"


def settings(**values):
    """settings(network__hidden_units=8) is --set network.hidden_units=8."""
    return [word for key, value in values.items() for word in ("--set", f"{key.replace('__', '.')}={value}")]


# Trains on the sample in a second or two.
TINY = SMOKE + settings(network__hidden_layers=1, network__hidden_units=64, pretrain__gaussian_epochs=1)
SMALL_SAT = ["--config", ROOT / "conf/cpu.toml", "--config", ROOT / "conf/sat.toml"] + settings(
    gmm__passes=12, gmm__gaussians=400, gmm__tied_passes=6, network__hidden_layers=2, network__hidden_units=128,
    finetune__max_epochs=6, decode__beam=9, decode__lattice_beam=3, decode__min_lmwt=8, decode__max_lmwt=11,
)  # fmt: skip
QUICK = load(
    [], ["decode.beam=6", "decode.lattice_beam=1", "decode.min_lmwt=3", "decode.max_lmwt=3", "best_path.lm_weights=3"]
)
QUICK_LATTICES = settings(decode__beam=6, decode__lattice_beam=2, decode__acoustic_scale=0.25, decode__max_lmwt=6)


def env(**more):
    path = f"{Path(sys.executable).parent}{os.pathsep}{environment()['PATH']}"
    return {**environment(), "PATH": path, "PYTHONPATH": str(ROOT / "recipe"), "CUDA_VISIBLE_DEVICES": "", **more}


def call(*words, cwd=None, ok=True, environ=None):
    result = subprocess.run(
        list(map(str, words)), cwd=cwd, env=environ or env(), capture_output=True, text=True, input=""
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert (result.returncode == 0) == ok, result.stdout + result.stderr
    return result


def step(name, *words, **options):
    return call(ROOT / "steps_py" / f"{name}.py", *words, **options)


def recipe(work, *words, **options):
    return call(ROOT / "run.sh", "--work", work, *words, **options)


def kaldi(script, *values, cwd=None):
    filled = script.format(*(shlex.quote(str(value)) for value in values))
    return call("bash", "-eo", "pipefail", "-c", filled, cwd=cwd).stdout


def archive(path):
    return dict(kaldiio.load_ark(str(path)))


def results(work):
    return json.loads((work / "exp/results.json").read_text())


def steps_run(result):
    """The steps that a command carried out, as "folder: step"."""
    lines = [line.split(" again, as ")[0] for line in result.stderr.splitlines() if not line.startswith((" ", "=="))]
    return [line.rpartition("/exp/")[2].rpartition("/data: ")[2] for line in lines if not line.startswith("warning")]


def unpack(name, folder):
    if not (SHARED / f"{name}.tar.xz").exists():
        pytest.skip(f"needs the {name} setup in ../shared/data")
    with tarfile.open(SHARED / f"{name}.tar.xz") as tar:
        tar.extractall(folder, filter="data")
    return folder / name


def copy(source, target):
    return Path(shutil.copytree(source, target, symlinks=True))


def edit(path, change):
    """Rewrite a file's lines."""
    path.write_text("".join(f"{line}\n" for line in change(path.read_text().splitlines())))


def tree(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file() and path.name != ".lock"
    }


def finetuning(root, target="exp/net", overrides=(), **options):
    """The training step on the `setup` fixture, to run in this process."""
    tiny = ["network.hidden_layers=1", "network.hidden_units=64", "finetune.max_epochs=2"]
    train, dev, lang, ali, ali_dev = (root / name for name in TRAIN)
    config = load([], [*tiny, *overrides])
    return Training(
        dir=root / target,
        train=Labelled(train, ali),
        cv=Labelled(dev, ali_dev),
        lang=lang,
        config=config,
        code=named_code(config),
        **options,
    )


def decoding(graph, data, model, folder, config, **options):
    """Decode and score in this process."""
    for each in decoding_steps(
        dir=folder, graph=graph, data=data, model=model, config=config, **{"best_path": False, **options}
    ):
        each.run(CPU)
    return Outcome.read(folder)


def run_dnn(root, *words, **options):
    return call(ROOT / "local/run_dnn.sh", *words, cwd=root, **options)


def table(result):
    """The drop-in's: each directory's rates, then its weight."""
    rows = result.stdout.split("\n\n")[1].splitlines()[1:]
    return {row[0]: [float(x) for x in row[1:] if "/" not in x] for row in map(str.split, rows)}


def change_features(setup, name, change):
    kaldi("copy-feats scp:{} ark:old.ark", f"data/{name}/feats.scp", cwd=setup)
    changed = {key: change(key, matrix.copy()) for key, matrix in archive(setup / "old.ark").items()}
    kaldiio.save_ark(str(setup / f"{name}.ark"), changed, scp=str(setup / f"data/{name}/feats.scp"))


def history(model):
    return json.loads((model / "history.json").read_text())["epochs"]
