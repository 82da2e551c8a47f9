"""Each feature pipeline against Kaldi's own commands, and each exported model against forward.py."""

import numpy as np
import pytest
import torch

from helpers import CPU, archive, copy, edit, kaldi, step
from sparse_dropout import Error, SparseDropout, load_model
from sparse_dropout.core.config import Config, Dropout, Pretrain, Shape
from sparse_dropout.core.files import read_table
from sparse_dropout.kaldi import models
from sparse_dropout.kaldi.data import DataDir, mixed_shards
from sparse_dropout.kaldi.features import Features, Pipeline
from sparse_dropout.kaldi.search import Graph
from sparse_dropout.nnet.info import ModelInfo
from sparse_dropout.nnet.network import Network
from sparse_dropout.nnet.store import save_tensors
from sparse_dropout.report.scoring import Convention, Score, read_transcripts
from sparse_dropout.steps.export import Export
from sparse_dropout.steps.hybrid import Hybrid

CMVN = (
    "apply-cmvn $(cat {0}/cmvn_opts) --utt2spk=ark:data/dev/utt2spk scp:data/dev/cmvn.scp scp:data/dev/feats.scp ark:-"
)
DELTAS = CMVN + " | add-deltas $(cat {0}/delta_opts 2>/dev/null) ark:- ark:-"
LDA = CMVN + " | splice-feats $(cat {0}/splice_opts) ark:- ark:- | transform-feats {0}/final.mat ark:- ark:-"
FMLLR = LDA + " | transform-feats --utt2spk=ark:data/dev/utt2spk ark:{0}/trans.1 ark:- ark:-"
# The fixture, the alignment directory, Kaldi's command for our features, and for those of the exported model.
PIPELINES = {
    "deltas": ("setup", "exp/gmm_ali_dev", DELTAS, CMVN),
    "options": ("setup", "exp/gmm_ali_dev", DELTAS, CMVN),
    "as they are": ("setup", "exp/gmm_ali_dev", "copy-feats scp:data/dev/feats.scp ark:-", None),
    "lda": ("an4", "exp/tri2_ali_dev", LDA, CMVN),
    "fmllr": ("speechocean", "exp/tri3_ali_dev", FMLLR, None),
}


def case(request, name):
    fixture, ali, command, exported = PIPELINES[name]
    root = request.getfixturevalue(fixture)
    if name == "options":
        (root / ali / "cmvn_opts").write_text("--norm-vars=true\n")
        (root / ali / "delta_opts").write_text("--delta-order=3 --delta-window=1\n")
    pipeline = Pipeline() if name == "as they are" else Pipeline.of_gmm(root / ali)
    return root, Features(DataDir(root / "data/dev"), pipeline, root / ali), command, exported or command


def assert_equal(ours, theirs):
    assert list(ours) == list(theirs) and all(np.array_equal(ours[key], theirs[key]) for key in theirs)


@pytest.mark.parametrize("name", PIPELINES)
def test_features_are_kaldis(request, work, tmp_path, name):
    root, features, command, _ = case(request, name)
    kaldi(command + " >{1}", features.transform_dir, tmp_path / "feats.ark", cwd=root)
    assert_equal(dict(features.read(work)), archive(tmp_path / "feats.ark"))


def test_compressed_archives_and_row_ranges(setup, work):
    data = setup / "data/dev"
    edit(data / "feats.scp", lambda lines: [f"{line}[2:{i + 2}]" for i, line in enumerate(lines)])  # 1 to 16 frames
    kaldi("copy-feats --compress scp:data/dev/feats.scp ark,scp:short.ark,short.scp", cwd=setup)
    for _ in range(2):
        kaldi("copy-feats scp:data/dev/feats.scp ark:plain.ark", cwd=setup)
        ours = dict(Features(DataDir(data)).read(work))
        assert [len(matrix) for matrix in ours.values()] == list(range(1, 17))
        assert_equal(ours, archive(setup / "plain.ark"))
        (data / "feats.scp").write_text((setup / "short.scp").read_text())


@pytest.mark.parametrize("prompts", [8, 16, 32])
def test_a_shard_for_the_gmms_early_passes_has_most_prompts_and_speakers(prompts):
    keys = [f"{speaker:03}-{prompt:02}" for speaker in range(2560 // prompts) for prompt in range(prompts)]
    parts = mixed_shards(keys, 160)
    assert sorted(key for part in parts for key in part) == keys and all(part == sorted(part) for part in parts)
    speakers, seen = map(set, zip(*(key.split("-") for key in parts[0]), strict=True))
    assert len(seen) > 0.9 * prompts and len(speakers) > 60


def test_missing_cmvn_statistics_are_computed(setup, work):
    def read():
        return dict(Features(DataDir(setup / "data/dev"), Pipeline(cmvn=())).read(work))

    given = read()
    (setup / "data/dev/cmvn.scp").unlink()
    assert all(np.allclose(matrix, given[key], atol=1e-3) for key, matrix in read().items())


@pytest.mark.parametrize(
    ("name", "activation", "dropout", "stride"),
    [
        ("deltas", "sigmoid", Dropout(0.0), 1),
        ("deltas", "sigmoid", Dropout(0.0, 0.4), 1),
        ("deltas", "relu", Dropout((2.0, 0.5)), 3),
        ("options", "sigmoid", Dropout(1.2), 1),
        ("as they are", "relu", Dropout(0.0, 0.2), 2),
        ("lda", "sigmoid", Dropout(1.2), 1),
        ("fmllr", "sigmoid", Dropout(1.2), 1),
    ],
    ids=str,
)
def test_nnet3_computes_what_we_do(request, work, tmp_path, name, activation, dropout, stride):
    root, features, _, command = case(request, name)
    ali, model = features.transform_dir, tmp_path / "my model"
    frames = torch.tensor(np.concatenate([matrix for _, matrix in features.read(work)]))
    config = Config(
        pretrain=Pretrain(enabled=False), network=Shape("mlp", 2, (32, 24), activation, 3, stride), dropout=dropout
    )
    pdfs = models.info(work, ali)["pdfs"]
    network = Network(config, frames.shape[1], pdfs).requires_grad_(False)
    network.set_priors(torch.arange(pdfs))
    network.mean[:], network.std[:] = frames.mean(0), frames.std(0)
    for layer in network.encoder.linears:
        layer.weight *= 5  # so that any mistake shows in the outputs
    model.mkdir()
    pipeline = features.pipeline.to_json()
    ModelInfo(
        kind="network", config=config, pipeline=pipeline, mfcc=None, raw_dim=13, dim=frames.shape[1], pdfs=pdfs
    ).write(model)
    save_tensors(model, network.state_dict())
    models.copy_transition_model(work, ali, model)
    models.copy_files(ali, model, "final.mat")

    Export(model=model, dir=tmp_path / "nnet3").run(CPU)
    compute = " >{2}.in; nnet3-compute --use-gpu=no --use-priors=true {1}/final.mdl ark:{2}.in ark:{2}"
    kaldi(command + compute, ali, tmp_path / "nnet3", tmp_path / "theirs.ark", cwd=root)
    theirs, ours = archive(tmp_path / "theirs.ark"), dict(Hybrid(model, precision="fp32").outputs(features.read(work)))
    edge = 3 * stride + 4
    assert list(ours) == list(theirs)
    assert max(np.abs(ours[key] - theirs[key])[edge:-edge].max() for key in ours) < 1e-3
    wanted = "--norm-means=false" if name in ("fmllr", "as they are") else (ali / "cmvn_opts").read_text().strip()
    assert (tmp_path / "nnet3/cmvn_opts").read_text().strip() == wanted


def test_forward_export_and_python_agree_on_a_trained_model(smoke, setup):
    model = copy(smoke / "exp/sparse", setup / "model")
    step("forward", "--fp32", "model", "data/dev", "ark,scp:likes.ark,likes.scp", cwd=setup)
    step("forward", "model", "data/dev", "ark:quick.ark", cwd=setup)
    step("forward", "--posteriors", "--fp32", "model", "data/dev", "ark,t:|gzip >post.gz", cwd=setup)
    step("export_nnet3", "model", "nnet3", cwd=setup)
    kaldi("gunzip <post.gz | copy-matrix ark:- ark:post.ark; " + DELTAS + " >feats.ark", "exp/gmm", cwd=setup)
    likes, posteriors, network = archive(setup / "likes.ark"), archive(setup / "post.ark"), load_model(str(model))
    for key, features in archive(setup / "feats.ark").items():
        ours = network(torch.tensor(features))
        assert np.allclose(posteriors[key], ours.exp(), atol=1e-5) and np.allclose(posteriors[key].sum(1), 1, atol=1e-4)
        assert np.allclose(likes[key], ours - network.log_priors, atol=1e-4)
        assert np.abs(archive(setup / "quick.ark")[key] - likes[key]).mean() < 0.05, "bf16, where the CPU has it"

    graph = "exp/gmm/graph/HCLG.fst ark:- ark:/dev/null ark,t:-"
    search = "--beam=8 --acoustic-scale=0.25 --allow-partial --determinize-lattice=false"
    kaldi(f"latgen-faster-mapped {search} model/final.mdl {graph} <likes.ark >ours", cwd=setup)
    kaldi(f"{CMVN} | nnet3-latgen-faster {search} nnet3/final.mdl {graph} >theirs", "nnet3", cwd=setup)
    assert float(kaldi("compute-wer --text --mode=strict ark:ours ark:theirs", cwd=setup).split()[1]) < 5


def test_the_online_export_normalises_as_the_audio_comes_and_the_offline_one_does_not(smoke, setup):
    step("export_nnet3", smoke / "exp/sparse", "nnet3", cwd=setup)
    assert not (setup / "nnet3/online_cmvn").exists() and (setup / "nnet3/online/online_cmvn").exists()
    # The options that steps/online/nnet3/prepare_online_decoding.sh writes for such a directory.
    script = "online2-wav-nnet3-latgen-faster --mfcc-config=nnet3/online/conf/mfcc.conf --beam=8 --lattice-beam=1 "
    script += "--cmvn-config=nnet3/online/conf/online_cmvn.conf --global-cmvn-stats=nnet3/online/global_cmvn.stats "
    script += "--acoustic-scale=0.3 nnet3/online/final.mdl exp/gmm/graph/HCLG.fst ark:data/dev/spk2utt scp:{} ark:- | "
    kaldi(script + "lattice-best-path --acoustic-scale=0.3 ark:- ark,t:online", smoke / "data/dev/wav.scp", cwd=setup)
    found = {key: Graph(setup / "exp/gmm/graph").spell(ids) for key, ids in read_table(setup / "online").items()}
    said, offline = DataDir(setup / "data/dev").text, read_transcripts(smoke / "exp/sparse/decode_dev/hyp.txt")
    assert Score.of(said, found, Convention()).rate < Score.of(said, offline, Convention()).rate + 6


def test_an_export_that_would_differ_from_an_edited_network_is_refused(smoke, tmp_path, monkeypatch):
    monkeypatch.setattr(SparseDropout, "probability", lambda self, z, y: y / 2)
    with pytest.raises(Error, match="would not compute what"):
        Export(model=smoke / "exp/sparse", dir=tmp_path / "nnet3").run(CPU)
