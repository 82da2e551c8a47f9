"""The DNN stage on other people's setups."""

import json
import re
import sys
import sysconfig
from itertools import product
from pathlib import Path

import pytest

from helpers import (
    CPU,
    QUICK_LATTICES,
    ROOT,
    SMOKE,
    TINY,
    call,
    copy,
    edit,
    env,
    kaldi,
    run_dnn,
    settings,
    steps_run,
    table,
    tree,
)
from sparse_dropout.core.step import temporary_work
from sparse_dropout.kaldi.search import rescore


def test_one_command_on_the_sample_changes_nothing_of_theirs(setup):
    before = tree(setup)
    first = run_dnn(setup, "exp/gmm", "exp/dnn", *TINY, *QUICK_LATTICES)
    rows, after = table(first), tree(setup)
    assert all(after[name] == content for name, content in before.items())
    assert {name.split("/")[1] for name in after.keys() - before} == {"dnn", "dnn_dbn", "dnn_gmm"}
    assert 35 < rows["exp/gmm"][1] < 60 and 35 < rows["exp/dnn"][1] < 70

    # Ordinary lattices, whose best path at the weight from dev has the rate that was printed.
    script = "cat exp/dnn/decode_test/lat.*.gz | gunzip | lattice-best-path --lm-scale={} ark:- ark,t:- | "
    script += "awk 'NR == FNR {{ w[$2] = $1; next }} {{ for (i = 2; i <= NF; i++) $i = w[$i]; print }}' "
    script += "data/lang/words.txt - | "
    script += "sed 's/ h#//g' | compute-wer --text --mode=strict 'ark:sed s/h#//g data/test/text |' ark:-"
    assert float(kaldi(script, rows["exp/dnn"][2], cwd=setup).split()[1]) == rows["exp/dnn"][1]
    again = run_dnn(setup, "exp/gmm/", "exp/dnn/", *TINY, *QUICK_LATTICES)
    assert again.stdout == first.stdout and not steps_run(again)


def test_best_paths_and_lattices_replace_each_other(setup):
    first = run_dnn(setup, "exp/gmm", "exp/dnn", *TINY, *QUICK_LATTICES)
    rows = table(run_dnn(setup, "exp/gmm", "exp/dnn", "--best-path", *TINY))
    assert not list(setup.glob("exp/dnn*/decode_*/lat.*")) and 35 < rows["exp/dnn"][1] < 70
    assert rows["exp/gmm"][0] == pytest.approx(table(first)["exp/gmm"][0], abs=3)
    assert "--best-path" in (setup / "exp/dnn/report.html").read_text(), "the command that repeats the run"
    assert run_dnn(setup, "exp/gmm", "exp/dnn", *TINY, *QUICK_LATTICES).stdout == first.stdout

    # A scoring script may choose a setting with an insertion penalty, and hyp.txt must follow it.
    with temporary_work(CPU) as work:
        found = rescore(work, setup / "exp/gmm/graph", setup / "exp/dnn/decode_dev", ["4", "4_0.0", "4_5"])
    assert found["4_0.0"] == found["4"]
    assert sum(map(len, found["4_5"].values())) < sum(map(len, found["4"].values()))


def test_with_no_dev_set_no_alignments_and_their_own_decoding(setup):
    kaldi("rm -r data/dev exp/gmm_ali exp/gmm_ali_dev; mkdir exp/gmm/decode", cwd=setup)
    for weight, errors in (4, 300), (5, 200):
        (setup / f"exp/gmm/decode/wer_{weight}").write_text(f"%WER {errors / 10} [ {errors} / 1000, 0 ins, 0 del ]\n")
    result = run_dnn(setup, "exp/gmm", "exp/dnn", *TINY, *QUICK_LATTICES)
    assert table(result)["exp/gmm"][1] == 4, "with no dev set the weight is fixed, not the best on test"
    assert table(result)["exp/gmm"][0] > 35, "their decoding may be of any graph, so it is not used"
    assert table(result)["exp/dnn"][0] < 70 and (setup / "exp/dnn_ali/ali.1.gz").exists()
    train, held = ({*(setup / f"exp/dnn_split/{name}/utt2spk").read_text().split()[1::2]} for name in ("train", "cv"))
    assert (len(train), len(held), train & held) == (11, 1, set())


def test_filterbanks_as_they_are(setup, smoke):
    for name in "train", "dev", "test":
        kaldi("mkdir -p {0}; cp data/{1}/utt2spk data/{1}/text {0}", f"data-fbank/{name}", name, cwd=setup)
        script = "compute-fbank-feats --num-mel-bins=40 scp:{} ark,scp:{}"
        kaldi(script, smoke / f"data/{name}/wav.scp", f"{name}.ark,data-fbank/{name}/feats.scp", cwd=setup)
    result = run_dnn(setup, "--raw-feats", "data-fbank", "exp/gmm", "exp/dnn", *TINY, *QUICK_LATTICES)
    assert table(result)["exp/dnn"][1] < 80
    assert json.loads((setup / "exp/dnn/model.json").read_text())["dim"] == 40


def test_words_with_their_score_script_and_cmd(an4, tmp_path):
    root = copy(an4, tmp_path / "my an4")
    for name, file in product(("dev", "test"), ("utt2spk", "text", "feats.scp")):
        edit(root / "data" / name / file, lambda lines: lines[::3])
    # Keeps run.pl's contract, and like it joins its arguments into a command without quoting them.
    (root / "run.pl").write_text('#!/bin/bash\nshift 2; log=$1; shift; echo "$*" >>calls; bash -c "$* >$log 2>&1"\n')
    (root / "run.pl").chmod(0o755)
    model = "exp/$(touch hacked) JOB"
    options = *TINY, *settings(network__hidden_units=128, decode__min_lmwt=9, decode__max_lmwt=12)
    result = run_dnn(root, "exp/tri2", model, *options, "--cmd", "./run.pl --mem 2G")
    gmm, ours = (line.split()[-3:] for line in result.stdout.splitlines()[3:5])
    assert float(gmm[1]) < 16 and float(ours[1]) < 30
    assert f"%WER {ours[1]}" in (text := (root / model / f"decode_test/wer_{ours[2]}").read_text()) and "%SER" in text
    assert (root / "calls").exists() and not list(root.rglob("hacked")) and not list(root.glob("links-*"))


def test_fmllr(speechocean, tmp_path):
    root = copy(speechocean, tmp_path / "speechocean")
    for name, count in ("train", 200), ("dev", 10), ("test", 10):
        for file in "utt2spk", "text", "feats.scp":
            edit(root / "data" / name / file, lambda lines, count=count: lines[:count])
    kaldi("rm -r exp/tri3_ali_dev", cwd=root)  # made again, with the transforms of decode_dev
    rows = table(run_dnn(root, "exp/tri3", "exp/dnn", *TINY, *QUICK_LATTICES))
    assert rows["exp/tri3"][0] < 65 and rows["exp/dnn"][0] < 80
    forward = ROOT / "steps_py/forward.py", "exp/dnn", "data/dev", "ark:/dev/null"
    assert "give --transform-dir" in call(*forward, cwd=root, ok=False).stderr
    wrong = call(*forward, "--transform-dir", "exp/tri3/decode_test", cwd=root, ok=False)
    assert "no fMLLR transform for speaker" in wrong.stderr


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        ("mkdir exp/dnn; touch exp/dnn/final.nnet", "exp/dnn exists and was not made by"),
        ("rm -r exp/gmm", "exp/gmm should be a GMM directory"),
        ("rm -r exp/gmm/graph", "no graph; name one with --graph"),
        ("sed -i 1d data/test/text", "text and utt2spk must list the same utterances, but only one has fblv0_si1058"),
        ("mkdir local; printf '#!/bin/sh\\nexit 3' >local/score.sh; chmod +x local/score.sh", "score failed"),
        ("rm -r data/test; cp -r data/train data/test", "96 utterances of data/test are also in data/train"),
        ("sed -i 's/ .*/\\U&/' data/test/text", "in another case than"),
        ("sed -i 's/ .*//' data/test/text", "no words to score against"),
        ("echo --htk-compat=true >>data/test/conf/mfcc.conf", "--htk-compat=true, not false"),
        ("truncate -s 999 data/test/data/mfcc.1.ark", "features failed"),
    ],
)
def test_faults_are_found_before_training(setup, harm, message):
    kaldi(harm, cwd=setup)
    assert message in run_dnn(setup, "exp/gmm", "exp/dnn", *TINY, *QUICK_LATTICES, ok=False).stderr
    assert not (setup / "exp/dnn_dbn").exists()


def install(tmp_path, kind):
    """Into an environment of its own, which borrows our dependencies. Returns its command and a plain PATH."""
    source, venv = tmp_path / "source", tmp_path / "my venv"
    source.mkdir()
    kaldi("cp -r recipe local conf steps_py run.sh path.sh pyproject.toml README.md {}", source, cwd=ROOT)
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    next(venv.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    plain = env(PYTHONPATH="")
    plain["PATH"] = ":".join(
        folder for folder in plain["PATH"].split(":") if Path(folder) != Path(sys.executable).parent
    )
    pip = venv / "bin/python", "-m", "pip"
    if kind == "wheel":
        call(*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source, environ=plain)
        what = next(tmp_path.glob("*.whl"))
    else:
        kaldi("git init -q; git add .; git -c user.name=a -c user.email=a@example.org commit -qm a", cwd=source)
        what = f"git+file://{source}"
    call(*pip, "install", "--no-deps", "--no-build-isolation", "--ignore-installed", what, environ=plain)
    kaldi("rm -rf {}", source)
    return venv / "bin/sparse-dropout", plain


def test_an_installed_wheel_adds_its_stage_to_a_setup(setup, tmp_path):
    command, plain = install(tmp_path, "wheel")
    (setup / "path.sh").write_text("export PATH=$PWD/bad:$PATH$UNSET\n")
    kaldi("mkdir bad conf; ln -s /bin/false bad/python3; echo mine >conf/best.toml", cwd=setup)
    before = tree(setup)
    assert "conf/best.toml" in call(command, "init", setup, environ=plain, ok=False).stderr and tree(setup) == before
    (setup / "conf/best.toml").unlink()
    for _ in range(2):
        call(command, "init", setup, environ=plain)
    added = tree(setup).keys() - before
    assert added and all(re.fullmatch(r"steps_py/\w+\.py|local/run_dnn\.sh|conf/\w+\.toml", name) for name in added)
    options = *TINY[2:], "--config", "conf/smoke.toml", *QUICK_LATTICES
    assert "exp/dnn" in table(call("local/run_dnn.sh", "exp/gmm", "exp/dnn", *options, cwd=setup, environ=plain))


def test_an_install_from_git_lays_out_a_recipe_that_repeats_our_table(smoke, sample, tmp_path):
    command, plain = install(tmp_path, "git")
    call(command, "init", tmp_path / "recipe", environ=plain)
    options = "--corpus", sample, *SMOKE, *settings(systems="sparse"), "--nj", 5  # the smoke run had --nj 2
    call("./run.sh", *options, cwd=tmp_path / "recipe", environ=plain)
    for name in "gmm/final.mdl", "sparse/model.safetensors", "sparse/decode_test/hyp.txt":
        assert (tmp_path / "recipe/exp" / name).read_bytes() == (smoke / "exp" / name).read_bytes()
    again = call(
        command,
        "run",
        "--work",
        "recipe",
        *options[:2],
        "--config",
        "conf/smoke.toml",
        *options[4:],
        cwd=tmp_path,
        environ=plain,
    )
    assert steps_run(again) == ["recipe/exp: report"], "the one command makes what the scripts make"
    assert (tmp_path / "recipe/exp/report.html").exists() and not (tmp_path / "recipe/.venv").exists()
