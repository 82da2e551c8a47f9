"""Setups and models with something wrong: the right result, or the cause."""

import json

import numpy as np
import pytest

from helpers import CPU, QUICK, change_features, copy, decoding, edit, finetuning, history, kaldi, step
from sparse_dropout import load_model
from sparse_dropout.core.errors import Error
from sparse_dropout.kaldi.data import DataDir
from sparse_dropout.nnet.store import load_tensors, save_tensors
from sparse_dropout.report.scoring import read_transcripts
from sparse_dropout.steps.hybrid import Hybrid, forward


def change_alignments(setup, command):
    script = f"gunzip <ali.1.gz | copy-int-vector ark:- ark,t:- | {command} | gzip >new; mv new ali.1.gz"
    kaldi(script, cwd=setup / "exp/gmm_ali")


def decode(setup, model, graph="exp/gmm/graph", **options):
    return decoding(setup / graph, setup / "data/test", model, setup / "decode", QUICK, **options)


def run_forward(setup, model, wspecifier=None):
    hybrid = Hybrid(model)
    forward(hybrid, hybrid.features(DataDir(setup / "data/test")), wspecifier or f"ark:{setup}/out.ark", CPU)


def test_an_alignment_of_the_wrong_length(setup):
    change_features(setup, "train", lambda key, matrix: matrix[:100] if key == "faem0_si1392" else matrix)
    with pytest.raises(Error, match=r"faem0_si1392 has 100 frames in .*data/train but \d\d\d in .*gmm_ali"):
        finetuning(setup).run(CPU)


def test_a_few_unaligned_utterances_are_counted_and_many_are_an_error(setup, capsys):
    change_alignments(setup, "sed 1,3d")
    finetuning(setup).run(CPU)
    assert "3 of 96 utterances" in capsys.readouterr().err and history(setup / "exp/net")[0]["frames"] < 28_700
    change_alignments(setup, "sed 1,30d")
    with pytest.raises(Error, match="33 of 96 utterances"):
        finetuning(setup).run(CPU)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_features_that_are_not_finite_are_traced_to_their_utterance(setup, value):
    def spoil(key, matrix):
        matrix[5, 2] = value if key == "faem0_sx42" else matrix[5, 2]
        return matrix

    change_features(setup, "train", spoil)
    (setup / "data/train/cmvn.scp").unlink()  # computed from the bad value, these spoil the whole speaker
    with pytest.raises(Error, match="faem0_sx42 .* NaN or infinite"):
        finetuning(setup).run(CPU)
    assert not (setup / "exp/net/model.json").exists()


def test_outputs_that_are_not_finite(setup, smoke):
    model = copy(smoke / "exp/sparse", setup / "model")
    save_tensors(model, {**load_tensors(model), "log_priors": load_tensors(model)["log_priors"] * np.nan})
    with pytest.raises(Error, match="utterance fblv0_si1058 are NaN"):
        decode(setup, model)
    assert not list(setup.glob("decode/wer_*"))


@pytest.mark.parametrize("best_path", [False, True])
@pytest.mark.parametrize("system", ["gmm", "sparse"])
def test_an_utterance_that_fails_to_decode_counts_as_deletions(setup, smoke, capsys, system, best_path):
    change_features(setup, "test", lambda key, matrix: matrix[:0, :0] if key == "marc0_sx18" else matrix)
    outcome = decode(setup, smoke / "exp" / system, best_path=best_path)
    assert outcome.failed == 1 and "1 utterances failed" in str(outcome)
    assert "1 of 16 utterances" in capsys.readouterr().err
    assert read_transcripts(setup / "decode/hyp.txt")["marc0_sx18"] == []
    total = sum(token != "h#" for text in read_transcripts(setup / "data/test/text").values() for token in text)
    assert f"/ {total}," in (setup / "decode/wer_3").read_text()
    if not best_path:  # and in any script that scores the lattices
        assert "marc0_sx18" in kaldi("cat decode/lat.*.gz | gunzip | lattice-best-path ark:- ark,t:-", cwd=setup)


def test_a_graph_or_alignments_from_another_tree(an4, setup, smoke):
    with pytest.raises(Error, match="tri1/graph and .*tri2 come from different trees"):
        decoding(an4 / "exp/tri1/graph", an4 / "data/test", an4 / "exp/tri2", setup / "decode", QUICK)
    with pytest.raises(Error, match="tri1/graph and .*sparse come from different trees"):
        decode(setup, smoke / "exp/sparse", an4 / "exp/tri1/graph")
    paths = "data/train", "data/dev", "data/lang", "exp/tri2_ali", "exp/tri1_ali_dev", setup / "net"
    assert "exp/tri2_ali and exp/tri1_ali_dev come from" in step("train", *paths, cwd=an4, ok=False).stderr


def test_alignments_of_another_tree_of_the_same_size_or_with_no_tree_file(setup):
    kaldi("copy-tree --binary=false exp/gmm/tree - | sed 's/CE 0 CE 1/CE 1 CE 0/' >exp/gmm_ali_dev/tree", cwd=setup)
    with pytest.raises(Error, match="gmm_ali and .*gmm_ali_dev come from different trees .their tree files differ"):
        finetuning(setup).run(CPU)
    kaldi("sed 's/ 61$//' data/lang/topo >topo; gmm-init-mono topo 39 exp/gmm_ali_dev/final.mdl /dev/null", cwd=setup)
    (setup / "exp/gmm_ali_dev/tree").unlink()
    with pytest.raises(Error, match="their models differ in size"):
        finetuning(setup).run(CPU)


def test_features_changed_in_place_are_trained_on_again(setup):
    change_features(setup, "train", lambda _, matrix: matrix)
    assert finetuning(setup).run(CPU) and not finetuning(setup).run(CPU)
    lists = (setup / "data/train/feats.scp").read_text()
    change_features(setup, "train", lambda _, matrix: matrix * 1.1)
    assert (setup / "data/train/feats.scp").read_text() == lists and finetuning(setup).why_stale() == "features changed"


def test_a_forward_pass_that_fails_late_leaves_the_earlier_archive(setup, smoke):
    kaldi("rm -r data/test; cp -r data/train data/test; echo earlier >out.ark", cwd=setup)
    last = max(read_transcripts(setup / "data/test/text"))
    change_features(setup, "test", lambda key, matrix: matrix * (np.nan if key == last else 1))
    with pytest.raises(Error, match=last):
        run_forward(setup, smoke / "exp/sparse")
    assert [path.read_bytes() for path in setup.glob("out.ark*")] == [b"earlier\n"]


@pytest.mark.parametrize(
    ("change", "message"), [(lambda matrix: matrix[:, :12], "12 a frame, not 13"), (lambda matrix: matrix / 20, "vary")]
)
def test_features_replaced_after_training(setup, smoke, change, message):
    change_features(setup, "test", lambda _, matrix: change(matrix))
    (setup / "data/test/cmvn.scp").unlink()
    with pytest.raises(Error, match=message):
        run_forward(setup, smoke / "exp/sparse")
    assert not list(setup.glob("out.ark*"))


def test_features_made_with_other_options(setup, smoke):
    (setup / "data/test/conf/mfcc.conf").write_text("--use-energy=false\n--sample-frequency=8000\n")
    with pytest.raises(Error, match="sample-frequency=8000"):
        run_forward(setup, smoke / "exp/sparse")


def test_features_that_do_not_fit_the_gmm(setup):
    for name in "train", "dev":
        change_features(setup, name, lambda _, matrix: matrix[:, :10])
        (setup / f"data/{name}/cmvn.scp").unlink()
    with pytest.raises(Error, match="--raw-feats"):
        finetuning(setup).run(CPU)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("data/train/feats.scp", lambda lines: lines[:-1], "only one has"),
        ("data/train/feats.scp", lambda lines: lines + lines[:1], "feats.scp:97: .* appears twice"),
        ("data/train/feats.scp", lambda lines: [line.replace("mfcc", "gone") for line in lines], "does not exist"),
        ("data/train/cmvn.scp", lambda lines: lines[1:], "no statistics for speaker faem0"),
        ("data/train/utt2spk", lambda lines: [lines[0].split()[0], *lines[1:]], "followed by one speaker"),
        ("exp/gmm_ali/num_jobs", lambda lines: ["2"], "ali.2.gz is missing"),
        ("exp/gmm_ali/cmvn_opts", lambda lines: ["--norm-vars true"], "write options as --name=value"),
    ],
)
def test_damaged_lists(setup, file, change, message):
    edit(setup / file, change)
    with pytest.raises(Error, match=message):
        finetuning(setup).run(CPU)


def test_a_cut_alignment_file_is_not_taken_for_a_short_one(setup):
    kaldi("truncate -s -9 exp/gmm_ali/ali.1.gz", cwd=setup)
    with pytest.raises(Error, match="ali_to_pdf failed"):
        finetuning(setup).run(CPU)


@pytest.mark.parametrize("wspecifier", ["ark:|cat >/dev/null; false", "ark:/dev/full", "out.ark"])
def test_a_failed_write_is_an_error(setup, smoke, wspecifier):
    with pytest.raises(Error):
        run_forward(setup, smoke / "exp/sparse", wspecifier)


@pytest.mark.parametrize(
    "change",
    [
        {
            "pipeline": {
                "cmvn": ["--utt2spk=ark:touch hacked|"],
                "deltas": [],
                "splice": None,
                "lda": None,
                "fmllr": False,
            }
        },
        {"pipeline": {"cmvn": [], "deltas": ["; touch hacked"], "splice": None, "lda": None, "fmllr": False}},
        {"mfcc": ["--vtln-map=ark:touch hacked|"]},
        {"mfcc": ["--config=x"]},
    ],
)
def test_a_model_directory_cannot_run_commands(smoke, tmp_path, change):
    model = copy(smoke / "exp/sparse", tmp_path / "model")
    (model / "model.json").write_text(json.dumps(json.loads((model / "model.json").read_text()) | change))
    wav = next(smoke.glob("data/dev/wav/*.wav"))
    assert "cannot use" in step("transcribe", model, smoke / "exp/gmm/graph", wav, cwd=tmp_path, ok=False).stderr
    assert not (tmp_path / "hacked").exists()


def test_a_stamp_in_a_copied_directory_cannot_delete_files_outside_it(setup, smoke):
    (precious := setup / "precious").write_text("kept")
    (setup / "decode").mkdir()
    (setup / "decode/up").symlink_to(setup)
    files = dict.fromkeys(["../precious", "up/precious", str(precious)], "")
    (setup / "decode/decode.stamp.json").write_text(json.dumps({"version": 1, "files": files}))
    decode(setup, smoke / "exp/gmm", best_path=True)
    assert precious.read_text() == "kept"


def test_a_pickle_in_an_archive_is_never_loaded(setup, smoke):
    (setup / "bad.ark").write_bytes(b"PKL" + f"cos\nmkdir\n(S'{setup}/hacked'\ntR.".encode())
    edit(setup / "data/test/feats.scp", lambda lines: [f"{line.split()[0]} bad.ark:0" for line in lines])
    with pytest.raises(Error):
        run_forward(setup, smoke / "exp/sparse")
    assert not (setup / "hacked").exists()


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        ("truncate -s 5000 model.safetensors", "damaged"),
        ("truncate -s 50 model.json", "damaged"),
        ('sed -i \'s/"version": 2/"version": 3/\' model.json', "format version 3"),
        ('sed -i \'s/"hidden_units": 128/"hidden_units": 900000/\' model.json', "does not fit"),
        ("printf '%*s' 100000 | tr ' ' '[' >model.json", "damaged"),
        ("rm model.json", "should be a directory made by train.py"),
    ],
)
def test_a_damaged_model(smoke, tmp_path, harm, message):
    kaldi(harm, cwd=(model := copy(smoke / "exp/sparse", tmp_path / "model")))
    with pytest.raises(Error, match=message):
        load_model(model)


def test_a_dbn_of_another_shape(setup, smoke):
    with pytest.raises(Error, match=r"other \[network\] settings"):
        finetuning(setup, dbn=smoke / "exp/dbn").run(CPU)
