"""transcribe.py on audio as people have it."""

import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from helpers import CPU, QUICK, ROOT, copy, decoding, env, finetuning, kaldi, step
from sparse_dropout import Error, Recognizer, load_model
from sparse_dropout.core.settings import load
from sparse_dropout.kaldi import audio
from sparse_dropout.report.scoring import Convention, Score, read_transcripts
from sparse_dropout.steps.train import Labelled, Training

KEY = "falk0_si1086"


def speech(smoke):
    return soundfile.read(smoke / f"data/dev/wav/{KEY}.wav", dtype="int16")[0]


def distance(first, second):
    return Score.of({"": first}, {"": second}, Convention({"h#": ""})).rate


def test_every_format_gives_the_same_phones(smoke, tmp_path):
    samples = speech(smoke)
    high = np.fft.irfft(np.fft.rfft(samples / 32768), 3 * len(samples)) * 3
    files = {
        "plain.wav": (samples, 16000),
        "it's $(here).flac": (samples, 16000),
        "float.wav": (samples / 32768, 16000, "FLOAT"),
        "stereo.wav": (np.stack([samples, samples], axis=1), 16000),
        "backwards.wav": (np.stack([samples, -samples], axis=1), 16000),
        "high.wav": (high, 48000, "PCM_24"),
        "padded.wav": (np.pad(samples, 4000), 16000),
        "silent.wav": (samples * 0, 16000),
        "blip.wav": (samples[:100], 16000),
    }
    for name, arguments in files.items():
        soundfile.write(tmp_path / name, *arguments)
    result = step("transcribe", smoke / "exp/sparse", smoke / "exp/gmm/graph", *files, cwd=tmp_path)
    found = {line.split()[0]: line.split()[1:] for line in result.stdout.splitlines()}
    assert distance(read_transcripts(smoke / "data/dev/text")[KEY], found["plain"]) < 70
    assert found["plain"] == found["it's_$(here)"] == found["float"] == found["stereo"] == found["backwards"]
    assert distance(found["plain"], found["high"]) < 25 and distance(found["plain"], found["padded"]) < 50
    assert found["blip"] == [] and "blip.wav is too short" in result.stderr and found["silent"] == []


def test_unusable_audio_is_named_and_the_rest_of_a_folder_is_transcribed(smoke, tmp_path):
    soundfile.write(tmp_path / "phone.wav", speech(smoke)[::2], 8000)
    soundfile.write(tmp_path / "good.flac", speech(smoke), 16000)
    (tmp_path / "notes.wav").write_text("not audio")
    result = step("transcribe", "--json", smoke / "exp/sparse", tmp_path, ok=False)
    for message in "phone.wav is sampled at 8000 Hz", "notes.wav is damaged, or not", "2 of 3 files":
        assert message in result.stderr
    found = json.loads(result.stdout)
    assert found["file"].endswith("good.flac") and found["text"].split() == [word["text"] for word in found["words"]]


def test_a_copied_model_takes_files_and_arrays_and_gives_its_layers(smoke, tmp_path):
    copy(smoke / "exp/gmm/graph", copy(smoke / "exp/sparse", tmp_path / "a/b/model") / "graph")
    model, path = Recognizer(tmp_path / "a/b/model"), smoke / f"data/dev/wav/{KEY}.wav"
    found = model.transcribe(path)
    assert found == model.transcribe(speech(smoke), 16000) == model.transcribe(speech(smoke)[None] / 32768, 16000)
    assert len(found.words) > 20 and all(
        0 <= word.start < word.end <= len(speech(smoke)) / 16000 for word in found.words
    )
    posteriors = load_model(model.dir)(model.features(path)).exp().numpy()
    assert np.abs(model.posteriors(path) - posteriors).max() < 0.1
    assert model.hidden(path, layer=0).shape == (len(posteriors), 128)
    with pytest.raises(Error, match="and its rate"):
        model.transcribe(speech(smoke))


def test_the_weight_is_the_one_tuned_on_dev_whatever_its_name(smoke, setup):
    kaldi("cp -r {} model; rm -r model/decode_*", smoke / "exp/sparse", cwd=setup)
    graph, model = setup / "exp/gmm/graph", setup / "model"
    decoding(
        graph, setup / "data/test", model, model / "decode_a", load([], ["best_path.lm_weights=7"]), best_path=True
    )
    decoding(graph, setup / "data/dev", model, model / "decode_dev_clean", QUICK, best_path=True)
    assert Recognizer(model).lm_weight == 3 and Recognizer(model).graph.dir == graph
    assert Recognizer(model, lm_weight=5).lm_weight == 5


def test_a_model_on_fake_cmvn_transcribes_as_it_decodes(smoke, setup):
    fake = "[ " + "0 " * 13 + "1\n" + "1 " * 13 + "0 ]"
    for name in "train", "dev":
        speakers = (setup / f"data/{name}/spk2utt").read_text().splitlines()
        (setup / "fake").write_text("".join(f"{line.split()[0]} {fake}\n" for line in speakers))
        kaldi(f"copy-matrix ark:fake ark,scp:{name}.cmvn,data/{name}/cmvn.scp", cwd=setup)
    finetuning(setup).run(CPU)
    model, graph = setup / "exp/net", setup / "exp/gmm/graph"
    decoding(graph, setup / "data/dev", model, model / "decode_dev", QUICK, best_path=True)
    found = Recognizer(model).transcribe(smoke / f"data/dev/wav/{KEY}.wav").text.split()
    assert distance(read_transcripts(model / "decode_dev/hyp.txt")[KEY], found) < 8
    with pytest.raises(Error, match="--fake statistics"):
        decoding(graph, setup / "data/dev", smoke / "exp/sparse", setup / "decode", QUICK, best_path=True)


def test_a_sat_model_adapts_to_a_new_speaker(words, tmp_path):
    said = read_transcripts(words / "work/data/test/text")
    keys = [key for key in said if key.startswith(min(said)[:5])]
    parts = [soundfile.read(words / "corpus" / f"{key.replace('-', '/')}.wav", dtype="int16")[0] for key in keys]
    model = Recognizer(words / "work/exp/dropout0.2", lm_weight=10)
    found = model.transcribe(np.concatenate(parts), 16000).text.split()
    assert "dark suit" in model.transcribe(parts[0], 16000).text, "too short to adapt to"
    decoded = read_transcripts(words / "work/exp/dropout0.2/decode_test/hyp.txt")
    reference = [word for key in keys for word in said[key]]
    assert distance(reference, found) < min(
        95, distance(reference, [word for key in keys for word in decoded[key]]) + 20
    )


def test_pieces_lose_nothing_and_are_cut_in_pauses(tmp_path):
    samples = np.random.default_rng(0).integers(1000, 2000, 16000 * 70, dtype=np.int16)
    for second in 23, 50:
        samples[16000 * second : 16000 * second + 4000] = 0
    soundfile.write(tmp_path / "a.wav", samples, 16000)
    with audio.opened(tmp_path / "a.wav", 16000) as file:
        starts, pieces = zip(*audio.pieces(file), strict=True)
    assert starts == pytest.approx([0, 23.1, 50.1], abs=0.01) and np.array_equal(np.concatenate(pieces), samples)


def test_memory_does_not_grow_with_the_recording_and_times_run_on(smoke, tmp_path):
    measure = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
    samples, peaks = speech(smoke), []
    for minutes in 3, 20:
        soundfile.write(tmp_path / "long.wav", np.resize(samples, minutes * 60 * 16000), 16000)
        command = ROOT / "steps_py/transcribe.py", "--ctm", smoke / "exp/sparse", smoke / "exp/gmm/graph", "long.wav"
        *lines, peak = subprocess.check_output(
            [sys.executable, "-c", measure, *command], env=env(), cwd=tmp_path
        ).splitlines()
        starts, durations = np.array([line.split()[2:4] for line in lines], dtype=float).T
        assert (starts[1:] >= (starts + durations)[:-1] - 0.021).all() and minutes * 60 - 2 < starts[-1] < minutes * 60
        peaks.append(int(peak) / 1024)
    assert peaks[1] - peaks[0] < 60, "MiB; the log-likelihoods alone would add 75"


def test_words_and_their_times(an4, tmp_path):
    tiny = load([], ["network.hidden_layers=1", "network.hidden_units=128", "finetune.max_epochs=2"])
    train, cv = Labelled(an4 / "data/train", an4 / "exp/tri2_ali"), Labelled(an4 / "data/dev", an4 / "exp/tri2_ali_dev")
    Training(dir=tmp_path / "dnn", train=train, cv=cv, lang=an4 / "data/lang", config=tiny).run(CPU)
    model, references = Recognizer(tmp_path / "dnn", an4 / "exp/tri2/graph"), read_transcripts(an4 / "data/test/text")
    timed = {path: model.transcribe(path) for path in sorted(an4.glob("wav/*.wav"))}
    found = {path.stem: transcript.text.split() for path, transcript in timed.items()}
    assert Score.of({key: references[key] for key in found}, found, Convention()).rate < 50
    for path, transcript in timed.items():
        assert 0 <= transcript.words[0].start < transcript.words[-1].end <= soundfile.info(path).duration


def test_by_speaker_gives_what_decoding_gave(smoke, tmp_path):
    for wav in smoke.glob("data/dev/wav/*.wav"):
        (tmp_path / wav.name[:5]).mkdir(exist_ok=True)
        (tmp_path / wav.name[:5] / wav.name).symlink_to(wav)
    decoded = read_transcripts(smoke / "exp/gmm/decode_dev/hyp.txt")
    lines = step("transcribe", "--by-speaker", smoke / "exp/gmm", tmp_path).stdout.splitlines()
    found = {key: phones for key, *phones in map(str.split, lines)}
    assert Score.of(decoded, found, Convention({"h#": ""})).rate < 3
