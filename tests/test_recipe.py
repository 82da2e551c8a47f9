"""run.sh on real speech with real Kaldi."""

import re
import sys
import tomllib

import pytest

from helpers import (
    ROOT,
    SMOKE,
    TINY,
    TRAIN,
    archive,
    call,
    copy,
    edit,
    env,
    kaldi,
    recipe,
    results,
    settings,
    step,
    steps_run,
    tree,
)
from sparse_dropout.commands.common import Invocation
from sparse_dropout.commands.run import parse
from sparse_dropout.experiment import overlap
from sparse_dropout.kaldi.install import environment

SYSTEMS = ["gmm", "dnn", "dropout0.4", "dropout0.5", "sparse"]


def test_the_table_has_every_system_and_they_have_learnt(smoke):
    systems = results(smoke)["systems"]
    assert [system["name"] for system in systems] == SYSTEMS
    rates = {system["name"]: (system["dev"] + system["test"]) / 2 for system in systems}
    assert 30 < rates["gmm"] < 48 and 30 < rates["dnn"] < 55 and 30 < rates["sparse"] < 55
    assert 30 < rates["dropout0.4"] < 62 and 30 < rates["dropout0.5"] < 66
    for system in systems:
        assert f"{system['dev']:.2f}   {system['test']:.2f}" in (smoke / "exp/RESULTS").read_text()
        assert "number of pdfs 183" in kaldi("am-info {}", smoke / system["dir"] / "final.mdl")


@pytest.mark.parametrize("convention", ["Kaldi s5", "edge silences removed"])
def test_scoring_agrees_with_compute_wer(smoke, tmp_path, convention):
    fold = "awk 'NR == FNR {{ m[$1] = $2; next }} {{ for (i = 2; i <= NF; i++) $i = m[$i]; print }}' {} {} | tr -s ' '"
    trim = " | sed -E 's/^(\\S+)( sil)+/\\1/; s/( sil)+ *$//'" * (convention != "Kaldi s5")
    for system in results(smoke)["systems"]:
        for name in "dev", "test":
            for source, out in (f"data/{name}/text", "ref"), (f"{system['dir']}/decode_{name}/hyp.txt", "hyp"):
                kaldi(fold + trim + " >{}", ROOT / "conf/phones.61-39.map", smoke / source, tmp_path / out)
            theirs = kaldi("compute-wer --text --mode=strict ark:ref ark:hyp", cwd=tmp_path).split()
            assert system["conventions"][convention][name] == pytest.approx(
                100 * int(theirs[3]) / int(theirs[5][:-1]), abs=1e-3
            )


def test_the_weight_is_chosen_on_dev_and_applied_to_test(smoke):
    for system in results(smoke)["systems"]:
        dev = {p.name: float(p.read_text().split()[1]) for p in (smoke / system["dir"]).glob("decode_dev/wer_*")}
        (test,) = (smoke / system["dir"]).glob("decode_test/wer_*")
        assert len(dev) >= 3 and dev[test.name] == min(dev.values()) == pytest.approx(system["dev"], abs=0.006)


def test_a_rerun_does_nothing(smoke, sample):
    again = recipe(smoke, "--corpus", sample, *SMOKE)
    assert not steps_run(again) and (smoke / "exp/RESULTS").read_text() in again.stdout


def test_a_changed_setting_reruns_only_what_depends_on_it(own_smoke, sample):
    changed = recipe(own_smoke, "--corpus", sample, *SMOKE, *settings(dropout__gamma=2), "--stop-stage", 6)
    assert steps_run(changed) == ["sparse: train", "sparse/decode_dev: decode", "sparse/decode_test: decode"]
    assert not (own_smoke / "exp/RESULTS").exists(), "the old table describes a network that is gone"
    # Nor can the table be made from that network under the old settings.
    refused = recipe(own_smoke, *SMOKE, "--stage", 7, ok=False)
    assert "dropout changed" in refused.stderr and "--stage 5" in refused.stderr


def test_a_changed_or_damaged_file_reruns_only_what_depends_on_it(own_smoke):
    edit(own_smoke / "data/test/text", lambda lines: [lines[0] + " aa", *lines[1:]])
    (own_smoke / "exp/dnn/decode_dev/hyp.txt").write_text("")
    redone = steps_run(recipe(own_smoke, *SMOKE, "--stage", 1, "--stop-stage", 6))
    assert sorted(redone) == sorted(["dnn/decode_dev: decode", *(f"{name}/decode_test: decode" for name in SYSTEMS)])


def test_beside_a_gpu_the_cores_decode_each_network_while_the_next_trains(own_smoke, monkeypatch):
    monkeypatch.setattr(overlap, "on_gpu", lambda _: True)
    words = [*map(str, SMOKE), *settings(systems="[sparse2,sparse3]")]
    monkeypatch.setitem(environment(), "PYTHONPATH", str(ROOT / "recipe"))
    parse(Invocation([*words, "--work", str(own_smoke), "--stage", "5"], "run", ROOT / "conf")).run_stage(5)
    early = tree(own_smoke / "exp/sparse2/decode_test")
    left = steps_run(recipe(own_smoke, *words, "--stage", 6, "--stop-stage", 6))
    assert left == ["sparse3/decode_dev: decode", "sparse3/decode_test: decode"]
    assert early["hyp.txt"].count(b"\n") == 16 and b'"chosen_here": false' in early["score.json"]


def test_a_stage_without_its_inputs_names_the_stage_to_run(tmp_path, sample):
    assert "--stage 0" in recipe(tmp_path, "--corpus", sample, "--stage", 5, ok=False).stderr


def test_directories_that_we_did_not_make_are_left_alone(tmp_path, sample):
    for theirs in "data/train", "exp/dnn":
        work = tmp_path / theirs.replace("/", "_")
        (work / theirs).mkdir(parents=True)
        (work / theirs / "text").write_text("precious")
        assert "was not made by" in recipe(work, "--corpus", sample, *SMOKE, ok=False).stderr
        assert tree(work) == {f"{theirs}/text": b"precious"}


def test_a_network_is_never_written_over_the_gmm(own_smoke):
    assert "exp/gmm exists" in step("train", *TINY, *TRAIN, "exp/gmm", cwd=own_smoke, ok=False).stderr


def test_the_corpus_is_not_written_to_or_forgotten(smoke, sample):
    assert "into the corpus" in recipe(sample / "out", "--corpus", sample, ok=False).stderr
    assert not (sample / "out").exists()
    assert f"holds a run on {sample}" in recipe(smoke, ok=False).stderr


def test_a_network_too_large_is_refused_before_any_work(tmp_path, sample):
    refused = recipe(tmp_path, "--corpus", sample, *settings(network__hidden_units=500_000), ok=False)
    assert re.search(r"750,306M weights needs about [\d,]+ GiB", refused.stderr) and not tree(tmp_path)


def test_a_missing_gpu_is_reported_before_any_work(tmp_path, sample):
    assert "--device cpu" in recipe(tmp_path, "--corpus", sample, "--device", "cuda", ok=False).stderr
    assert not tree(tmp_path)


def test_a_terminal_gets_a_bar_with_the_time_left(setup):
    command = ROOT / "steps_py/train.py", *TINY, *TRAIN, "[net]"
    shown = call(
        sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])", *command, cwd=setup, environ=env(TERM="xterm")
    ).stdout
    assert re.search(r"\[net\] .*100%.*\d:\d\d:\d\d", shown) and "epoch 3/3" in shown


def test_help_lists_the_options():
    assert "--stop-stage" in call(ROOT / "run.sh", "--help").stdout


def test_a_kaldi_failure_gives_its_cause_and_its_log(own_smoke):
    (own_smoke / "data/lang/topo").write_text("nonsense\n")
    message = recipe(own_smoke, *SMOKE, "--stage", 2, ok=False).stderr
    assert "nonsense" in message and f"The log is {own_smoke}/exp/gmm/log/init.log" in message
    assert (own_smoke / "exp/gmm/log/init.log").read_text().count("# gmm-init-mono") == 1


def test_seeds_a_sweep_and_the_report(own_smoke, smoke):
    options = *SMOKE, *settings(systems="[dnn,sparse]"), "--seeds", 2, "--sweep", "dropout.gamma=0,1.2,3"
    trained = [line for line in steps_run(recipe(own_smoke, *options, "--stage", 4)) if "train" in line]
    assert trained == [f"{name}: train" for name in ("sparse3", "dnn_seed2", "sparse_seed2", "sparse3_seed2")]
    found = results(own_smoke)
    dev = {}
    for system in found["systems"][1:]:
        dev.setdefault(system["name"], []).append(system["dev"])
    assert all(first != second for first, second in dev.values())
    assert found["sweep"]["best"] == {"dnn": 0, "sparse": 1.2, "sparse3": 3}[min(dev, key=lambda name: sum(dev[name]))]
    test = {
        name: sum(s["test"] for s in found["systems"] if s["name"] == name) / (1 + (name in dev))
        for name in ["gmm", *dev]
    }
    for comparison in found["comparisons"]:
        assert comparison["difference"] == pytest.approx(
            test[comparison["system"]] - test[comparison["baseline"]], abs=1e-3
        )
    assert {comparison["verdict"] for comparison in found["comparisons"]} == {"too few speakers to tell"}

    page = (own_smoke / "exp/report.html").read_text()
    assert f"{sum(dev['sparse']) / 2:.2f} ± " in page and "22.26" in page and "not comparable" in page
    assert page.count('src="data:image/svg+xml') == page.count("src=") == 5 and "href=" not in page
    shown = re.search(r"<details>.*<pre>(.*)</pre>", page, re.DOTALL)[1].replace("&#34;", '"')
    assert tomllib.loads(shown) == found["config"]
    assert (smoke / "exp/report.html").read_text().count("src=") == 4


def test_a_kaldi_setup_with_audio_and_no_lang_is_a_corpus(smoke, tmp_path):
    corpus = tmp_path / "<b>corpus"
    for name in "train", "dev", "test":
        data = copy(smoke / "data" / name, corpus / "data" / name)
        (data / "feats.scp").unlink()
        keys = [line.split()[0] for line in (data / "text").read_text().splitlines()]
        entry = "{0} cat data/{1}/wav/{0}.wav |\r\n" if name == "dev" else "{0} data/{1}/wav/{0}.wav\r\n"
        (data / "wav.scp").write_text("\ufeff" + "".join(entry.format(key, name) for key in reversed(keys)))
        edit(
            data / "text",
            lambda lines: [line.replace(" h#", "").replace(" pau", "").replace(" s ", " <i>$s$ ") for line in lines],
        )
    before, work = tree(corpus), tmp_path / "work"
    recipe(work, "--corpus", corpus, *SMOKE, *settings(systems="sparse"), "--cmd", "", "--nj", 40)
    assert tree(corpus) == before
    for place in smoke, work:
        kaldi("copy-feats scp:{} ark:{}", place / "data/dev/feats.scp", tmp_path / f"{place == work}.ark")
    assert all(
        (ours == theirs).all()
        for ours, theirs in zip(*(archive(tmp_path / f"{x}.ark").values() for x in (True, False)), strict=True)
    )

    gmm = results(work)["systems"][0]
    theirs = kaldi("compute-wer --text ark:data/test/text ark:exp/gmm/decode_test/hyp.txt", cwd=work)
    assert f"%WER {gmm['test']:.2f}" in theirs and gmm["test"] < 68
    page = (work / "exp/report.html").read_text()
    assert "&lt;b&gt;corpus" in page and "<b>" not in page and "<i>" not in page


def test_a_kaldi_setup_with_features_and_a_lang_is_a_corpus(speechocean, tmp_path):
    recipe(tmp_path, "--corpus", speechocean, "--stop-stage", 1)
    assert (tmp_path / "data/lang/L.fst").read_bytes() == (speechocean / "data/lang/L.fst").read_bytes()
    lengths = kaldi("feat-to-len scp:data/train/feats.scp ark,t:-", cwd=tmp_path).split()[1::2]
    assert sum(map(int, lengths)) == 1_030_474
    # The bigram is a probability distribution.
    assert max(abs(float(x)) for x in kaldi("fstisstochastic data/lang/G.fst", cwd=tmp_path).split()) < 1e-4
