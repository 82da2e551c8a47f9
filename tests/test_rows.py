"""A row of a table: the same utterances, graph and scoring as its neighbours, with its failures counted."""

import fcntl
import json
import re
from dataclasses import replace

import pytest

from helpers import (
    CPU,
    QUICK,
    QUICK_LATTICES,
    SMOKE,
    TINY,
    change_features,
    copy,
    decoding,
    edit,
    kaldi,
    recipe,
    run_dnn,
    settings,
    step,
    steps_run,
    table,
    tree,
)
from sparse_dropout.core.errors import Error
from sparse_dropout.core.settings import load
from sparse_dropout.report.scoring import rates, read_transcripts
from sparse_dropout.steps import decode
from sparse_dropout.steps.gmm import GraphMaking

FAST = *TINY, *QUICK_LATTICES, *settings(pretrain__enabled="false", decode__min_lmwt=4, decode__max_lmwt=4)
# Like most of Kaldi's, it finds the model above the decoding, and leaves part of the work to another script.
SCRIPT = """#!/bin/bash
set -eo pipefail
min=$2 max=$4 data=$5 graph=$6 dir=$7
am-info $dir/../final.mdl >/dev/null; test -f $(dirname $dir)/tree
for w in $(seq $min $max); do
  lattice-best-path --lm-scale=$w "ark:gunzip -c $dir/lat.*.gz|" ark,t:- |
    awk 'NR == FNR { w[$2] = $1; next } { for (i = 2; i <= NF; i++) $i = w[$i]; print }' $graph/words.txt - |
    $(dirname $0)/filter | compute-wer --text "ark:local/filter <$data/text|" ark:- >$dir/wer_$w
done
echo $dir/wer_$min >$dir/best
"""


def script(root, name, text):
    (root / "local").mkdir(exist_ok=True)
    (root / "local" / name).write_text(text)
    (root / "local" / name).chmod(0o755)


def test_both_rows_are_scored_as_the_scripts_now_stand(setup):
    script(setup, "score.sh", SCRIPT)
    script(setup, "filter", "#!/bin/sh\nsed -f conf/rules\n")
    kaldi("mkdir conf; touch conf/rules", cwd=setup)
    first = table(run_dnn(setup, "exp/gmm", "exp/dnn", *FAST))
    assert (setup / "exp/dnn/decode_test/best").read_text() == "exp/dnn/decode_test/wer_4\n"
    for name in "wer_notes.txt", "wer_8.bak", "wer_19":
        (setup / "exp/dnn/decode_dev" / name).write_text("%WER 0.00 [ 0 / 9, mine ]")
    (setup / "conf/rules").write_text("s/ [a-m][^ ]*/ x/g\n")
    again = run_dnn(setup, "exp/gmm", "exp/dnn", *FAST)
    assert [line.split()[-1] for line in steps_run(again)] == ["score"] * 4 + ["report"]
    assert all(20 < table(again)[row][1] < first[row][1] - 5 for row in first)
    assert all((setup / "exp/dnn/decode_dev" / name).exists() for name in ("wer_notes.txt", "wer_8.bak", "wer_19"))
    elsewhere = run_dnn(setup.parent, "s5/exp/gmm", "s5/exp/dnn", *FAST)
    assert "Scoring: local/score.sh" in elsewhere.stdout and table(elsewhere)["s5/exp/gmm"] == table(again)["exp/gmm"]
    assert "counts errors in a way of its own" in (setup / "exp/dnn/RESULTS").read_text()


def test_another_graph_gets_its_own_decodings_and_its_own_gmm_row(setup):
    first = table(run_dnn(setup, "exp/gmm", "exp/dnn", *FAST))
    before = tree(setup / "exp/dnn/decode_test")
    graph = copy(setup / "exp/gmm/graph", setup / "exp/gmm/graph_flat")
    kaldi("fstmap --map_type=rmweight ../graph/HCLG.fst HCLG.fst", cwd=graph)
    other = table(run_dnn(setup, "exp/gmm", "exp/dnn", "--graph", graph, *FAST))
    assert other["exp/gmm"][1] > first["exp/gmm"][1] + 2 and tree(setup / "exp/dnn/decode_test") == before
    assert (setup / "exp/dnn/decode_flat_test/lat.1.gz").exists() and (setup / "exp/dnn/report_flat.html").exists()


def test_raw_features_of_fewer_utterances_are_refused(setup):
    copy(setup / "data", setup / "raw")
    for name in "text", "utt2spk", "feats.scp":
        edit(setup / "raw/test" / name, lambda lines: lines[:8])
    assert (
        "must have the same utterances"
        in run_dnn(setup, "--raw-feats", "raw", "exp/gmm", "exp/dnn", *FAST, ok=False).stderr
    )


def test_a_second_run_on_one_model_directory_is_refused(setup):
    (setup / "exp/dnn").mkdir()
    with (setup / "exp/dnn/.run.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another run is using exp/dnn" in run_dnn(setup, "exp/gmm", "exp/dnn", *FAST, ok=False).stderr


def test_the_drop_in_has_seeds_a_sweep_and_a_report_and_counts_failures(setup):
    change_features(setup, "test", lambda key, matrix: matrix[:0, :0] if key == "marc0_sx18" else matrix)
    edit(setup / "data/dev/utt2spk", lambda lines: [line.replace(" falk0", " faem0") for line in lines])
    (setup / "data/dev/cmvn.scp").unlink()
    found = run_dnn(setup, "exp/gmm", "exp/dnn", *FAST, "--seeds", 2, "--sweep", "network.hidden_units=64,32")
    assert list(table(found)) == [
        "exp/gmm",
        "exp/dnn",
        "exp/dnn_seed2",
        "exp/dnn_hidden_units-32",
        "exp/dnn_hidden_units-32_seed2",
    ]
    assert found.stdout.count(" 0/1\n") == 5 and "also in the training set: 1 of 2 in dev" in found.stdout
    page = (setup / "exp/dnn/report.html").read_text()
    assert "network.hidden_units = 32" in page and "<td>0/1</td>" in page and "The sweep" in page


@pytest.mark.parametrize("grid", [(0.5, 0.7), (15, 20)])
def test_the_search_goes_on_until_the_best_weight_is_inside(setup, grid):
    config = load([], [f"best_path.lm_weights={list(grid)}"])
    found = decoding(
        setup / "exp/gmm/graph", setup / "data/dev", setup / "exp/gmm", setup / "d", config, best_path=True
    )
    tried = sorted(map(float, rates(setup / "d")))
    assert tried[0] < float(found.setting) < tried[-1] and not grid[0] <= float(found.setting) <= grid[1]


@pytest.mark.parametrize(
    ("rates", "further"),
    [({"2": 9, "3": 8, "4": 8}, [5]), ({"2": 8, "3": 8, "4": 9}, [1]), ({"3": 9, "4": 8, "5": 8}, [])],
)
def test_a_tie_ends_the_search_only_at_the_grids_end(rates, further):
    assert decode._further_weight(rates, [1, 2, 3, 4, 5]) == further


def test_on_a_large_set_only_the_weights_near_the_best_are_searched(setup, monkeypatch):
    def decoded(name):
        config = load([], ["best_path.lm_weights=[1, 2, 4, 8, 16, 32]"])
        decoding(setup / "exp/gmm/graph", setup / "data/dev", setup / "exp/gmm", setup / name, config, best_path=True)
        return rates(setup / name)

    everything = decoded("all")
    monkeypatch.setattr(decode, "PILOT_UTTERANCES", 4)
    some = decoded("some")
    assert some.items() < everything.items() and min(some.values()) == min(everything.values())


def test_so_it_does_on_lattices_and_test_takes_that_weight(setup):
    config = replace(QUICK, decode=replace(QUICK.decode, lattice_beam=2, min_lmwt=1, max_lmwt=2))
    dev = decoding(setup / "exp/gmm/graph", setup / "data/dev", setup / "exp/gmm", setup / "d", config)
    test = decoding(
        setup / "exp/gmm/graph", setup / "data/test", setup / "exp/gmm", setup / "t", config, weights_from=dev.dir
    )
    assert 2 < int(dev.setting) < max(map(int, rates(dev.dir))) and test.setting == dev.setting


@pytest.mark.parametrize("best_path", [False, True])
def test_an_utterance_that_reaches_no_end_is_tried_with_a_wider_beam(setup, best_path):
    ending = "".join(f"{state} {state + 1} oy oy\n" for state in range(150))  # which nobody says
    loop = "".join(f"0 0 {phone} {phone} 3\n" for phone in ("h#", "s", "iy", "aa", "n", "t", "l", "r", "k", "eh"))
    (setup / "G.txt").write_text(f"{loop}{ending}150\n")
    kaldi("fstcompile --isymbols={0} --osymbols={0} G.txt data/lang/G.fst", "data/lang/words.txt", cwd=setup)
    GraphMaking(dir=setup / "graph", lang=setup / "data/lang", gmm=setup / "exp/gmm").run(CPU)
    config = load([], ["best_path.beam=3", "decode.beam=3", "decode.lattice_beam=1", "best_path.lm_weights=3"])
    places = setup / "graph", setup / "data/dev", setup / "exp/gmm", setup / "d"
    found = decoding(*places, config, best_path=best_path, fixed_weight=3)
    assert "--beam=9" in (setup / "d/log/retry.1.log").read_text()
    assert found.failed == 0 and all(read_transcripts(setup / "d/hyp.txt").values())


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (
            "for f in text utt2spk wav.scp; do head -2 data/train/$f | sed 's/^/z/' >>data/test/$f; done",
            "2 utterances of .*test are also in",
        ),
        ("sed -i 's/ .*/\\U&/' data/test/text", "in another case"),
        ("sed -i 's/ .*//' data/test/text", "no words to score against"),
        ("sed -i 's/ .*/ zero one two three four five six seven eight nine oh/' data/*/text", "give --units"),
    ],
)
def test_a_test_set_that_cannot_give_a_true_rate_is_refused_before_training(audio_setup, tmp_path, harm, message):
    kaldi(harm, cwd=audio_setup)
    refused = recipe(tmp_path / "w", "--corpus", audio_setup, *SMOKE, ok=False)
    assert re.search(message, refused.stderr)
    assert not (tmp_path / "w/exp/gmm").exists()


def test_a_word_with_a_no_break_space_is_one_word(setup):
    for path in "exp/gmm/graph/words.txt", "data/dev/text":
        edit(setup / path, lambda lines: [f" {line} ".replace(" s ", " s\u00a0\u200989 ").strip(" ") for line in lines])
    found = decoding(setup / "exp/gmm/graph", setup / "data/dev", setup / "exp/gmm", setup / "d", QUICK, best_path=True)
    assert "s\u00a0\u200989" in sum(read_transcripts(setup / "d/hyp.txt").values(), []) and found.rate < 65


@pytest.mark.parametrize(
    "text",
    ["{", '{"version": 1}', '{"version": 2, "setting": "x", "rate": 1, "chosen_here": true}', "[" * 10**5],
    ids=len,
)
def test_a_malformed_score_is_refused_by_name(setup, smoke, text):
    (copy(smoke / "exp/gmm/decode_dev", setup / "dev") / "score.json").write_text(text)
    with pytest.raises(Error, match="score.json is damaged"):
        decoding(
            setup / "exp/gmm/graph",
            setup / "data/test",
            setup / "exp/gmm",
            setup / "d",
            QUICK,
            weights_from=setup / "dev",
        )


def their_setup(words, root):
    """The run on words, as a Kaldi user's setup of LDA and SAT systems."""
    kaldi(
        "mkdir {0}; cp -r data exp {0}; cd {0}; find . -name '*.stamp.json' -delete; "
        "rm -r exp/dropout* exp/gmm*/decode_*",
        root,
        cwd=words / "work",
    )
    return root


WORDS = (
    *TINY,
    *settings(
        pretrain__enabled="false", decode__beam=7, decode__lattice_beam=2, decode__min_lmwt=9, decode__max_lmwt=9
    ),
)


def test_a_gmm_without_sat_is_followed_whatever_its_alignments_had_and_an_altered_lda_is_refused(words, tmp_path):
    root = their_setup(words, tmp_path / "s5")
    step("align", "--kaldi", "exp/gmm_lda_ali", "exp/gmm_lda", "data/lang", "data/train", cwd=root)
    kaldi("cp exp/gmm_ali/trans.1 exp/gmm_lda_ali", cwd=root)  # as steps/align_fmllr.sh leaves it
    run_dnn(root, "exp/gmm_lda", "exp/dnn", *WORDS)
    assert json.loads((root / "exp/dnn/model.json").read_text())["pipeline"]["fmllr"] is False
    kaldi("copy-matrix --scale=2 exp/gmm_lda/final.mat exp/dnn/final.mat", cwd=root)
    assert (
        "final.mat is not the LDA" in step("forward", "exp/dnn", "data/dev", "ark:/dev/null", cwd=root, ok=False).stderr
    )


def test_wsjs_names_and_a_networks_alignments(words, tmp_path):
    root = their_setup(words, tmp_path / "s5")
    kaldi(
        "mv data/test data/test_eval92; "
        "cd exp/gmm; mv graph graph_tgpr; mv fmllr_test decode_tgpr_eval92; mv fmllr_dev other",
        cwd=root,
    )
    step("align", "--kaldi", "exp/net_ali", words / "work/exp/dropout0.2", "data/lang", "data/train", cwd=root)
    kaldi("rm exp/net_ali/trans.1", cwd=root)  # as nnet3's have none
    options = "--test", "data/test_eval92", "--transform-dir", "exp/gmm/other", "--ali", "exp/net_ali"
    found = run_dnn(root, "exp/gmm", "exp/dnn", *options, *WORDS)
    assert not any("adapt" in line or "align" in line for line in steps_run(found))
    assert (root / "exp/dnn/decode_tgpr_test_eval92/hyp.txt").exists() and table(found)["exp/gmm"][1] < 95
