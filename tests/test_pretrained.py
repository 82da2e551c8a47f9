"""Features from a frozen encoder: the real classes at a tiny size, and wav2vec 2.0 with its real weights."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
import transformers

from helpers import ROOT, SMOKE, copy, recipe, results, run_dnn, settings, step, steps_run
from sparse_dropout import Error, Recognizer
from sparse_dropout.core.settings import load
from sparse_dropout.kaldi.data import DataDir
from sparse_dropout.kaldi.features import frame_counts
from sparse_dropout.kaldi.frontend import FrontEnd
from sparse_dropout.nnet import pretrained
from sparse_dropout.nnet.hub import find_encoder
from sparse_dropout.steps.encode import Encoded

AUDIO = "data/dev/wav/falk0_si1086.wav"
SMALL = ["--config", ROOT / "conf/pretrained.toml"] + settings(
    network__hidden_layers=1, network__hidden_units=64, finetune__max_epochs=4, finetune__batch_size=200
)


def tiny(folder, kind="Wav2Vec2", seed=0, **more):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 32}
    config = getattr(transformers, f"{kind}Config")(**sizes, conv_dim=[32] * 7, **more)
    model = getattr(transformers, f"{kind}Model")(config).eval()
    model.save_pretrained(folder)
    return model


def encode(folder, samples, rate=16000, dtype=torch.float32):
    encoder = pretrained.FrozenEncoder(find_encoder(str(folder)), (1, 2), torch.device("cpu"))
    return encoder(samples, rate, 16000, dtype)


@pytest.mark.parametrize("kind", ["Wav2Vec2", "Hubert", "WavLM"])
@pytest.mark.parametrize("stable", [False, True])
def test_features_are_the_mean_of_the_whole_models_hidden_layers(smoke, tmp_path, kind, stable):
    model, samples = tiny(tmp_path, kind, do_stable_layer_norm=stable), soundfile.read(smoke / AUDIO, dtype="int16")[0]
    audio = transformers.Wav2Vec2FeatureExtractor()(samples / 32768, sampling_rate=16000, return_tensors="pt")
    with torch.no_grad():
        layers = model(audio.input_values, output_hidden_states=True).hidden_states
    assert np.abs(encode(tmp_path, samples) - (layers[1] + layers[2])[0].numpy() / 2).max() < 0.01
    exact, rounded = (encode(tmp_path, samples[:4000], dtype=dtype) for dtype in (torch.float32, torch.bfloat16))
    assert 0 < np.abs(exact - rounded).mean() < 0.05


def test_long_audio_goes_in_windows_and_other_rates_are_converted(smoke, tmp_path, monkeypatch):
    tiny(tmp_path, feat_extract_norm="layer")
    samples = soundfile.read(smoke / AUDIO, dtype="int16")[0]
    whole, high = encode(tmp_path, samples), np.fft.irfft(np.fft.rfft(samples), 3 * len(samples)) * 3
    resampled = encode(tmp_path, high.astype(np.int16), 48000)
    monkeypatch.setattr(pretrained, "WINDOW_FRAMES", 30)
    for other in encode(tmp_path, samples), resampled:
        assert other.shape == whole.shape and np.corrcoef(other.ravel(), whole.ravel())[0, 1] > 0.9


def test_a_run_encodes_once_is_marked_and_transcribes_and_aligns(own_smoke, tmp_path):
    tiny(tmp_path / "encoder")
    encoder = settings(features__model=tmp_path / "encoder", features__layers=2)
    options = *SMOKE, *SMALL, *encoder, "--stage", 4, "--seeds", 2
    made = [line for line in steps_run(recipe(own_smoke, *options)) if line.endswith("encode")]
    assert len(made) == 3 and "(outside data: encoder)" in (own_smoke / "exp/RESULTS").read_text()
    assert [system["outside_data"] for system in results(own_smoke)["systems"]] == [[], ["encoder"], ["encoder"]]

    model, phones = Recognizer(own_smoke / "exp/sparse"), DataDir(own_smoke / "data/dev").text["falk0_si1086"]
    decoded = (model.dir / "decode_dev/hyp.txt").read_text().splitlines()[0].replace(" h#", "").split()
    assert decoded == ["falk0_si1086", *model.transcribe(own_smoke / AUDIO).text.split()]
    assert [phone.text for phone in model.align(own_smoke / AUDIO, " ".join(phones)).phones] == phones
    assert "nnet3 cannot express" in step("export_nnet3", model.dir, tmp_path / "nnet3", ok=False).stderr

    copy(tmp_path / "encoder", tmp_path / "original")
    tiny(tmp_path / "encoder", seed=1)
    assert "is not the encoder that" in step("transcribe", model.dir, own_smoke / AUDIO, ok=False).stderr
    copy(tmp_path / "original", model.dir / "encoder")
    assert step("transcribe", model.dir, own_smoke / AUDIO).stdout.split() == decoded


def test_what_is_missing_is_named_before_any_training(setup, tmp_path):
    def fault(**values):
        return run_dnn(setup, *SMALL, *settings(**values), "exp/gmm", "exp/dnn", ok=False).stderr

    tiny(tmp_path / "encoder")
    for scp in setup.glob("data/*/wav.scp"):
        scp.unlink()
    assert "made from audio" in fault(features__model=tmp_path / "encoder", features__layers=2)
    assert not list(setup.glob("exp/dnn*"))
    with pytest.raises(Error, match="no folder here"):
        find_encoder("/no/such/folder")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "bert"}))
    with pytest.raises(Error, match="is a bert model"):
        find_encoder(str(tmp_path))


def test_the_disk_is_checked_first_and_audio_must_fit_the_frames(own_smoke, tmp_path, work, monkeypatch):
    tiny(tmp_path / "encoder")
    data, files = DataDir(own_smoke / "data/dev"), find_encoder(str(tmp_path / "encoder"))
    encoded = Encoded(data, load([], ["features.layers=1"]), files, FrontEnd(()), tmp_path)
    with monkeypatch.context() as patch, pytest.raises(Error, match="GiB free"):
        patch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 1000))
        encoded.read(work)
    assert {key: len(matrix) for key, matrix in encoded.read(work)} == frame_counts(work, data.feats)
    soundfile.write(own_smoke / AUDIO, np.ones(8000, dtype=np.int16), 16000)
    with pytest.raises(Error, match="falk0_si1086 .* has 0.48 s of audio"):
        list(Encoded(DataDir(data.path), encoded.config, files, FrontEnd(()), tmp_path).read(work))


def test_wav2vec_2_with_its_real_weights_beats_the_gmm(own_smoke):
    try:
        find_encoder(load().features.model)
    except Error as error:
        pytest.skip(f"needs the model: {error}")
    recipe(own_smoke, *SMOKE, *SMALL, *settings(features__layers=6), "--stage", 4)
    gmm, network = (system["dev"] for system in results(own_smoke)["systems"])
    assert network < 0.7 * gmm
