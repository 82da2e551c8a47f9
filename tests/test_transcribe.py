"""transcribe.py on audio as people have it."""

import subprocess
import sys

import numpy as np
import pytest
import soundfile

from helpers import CPU, ROOT, env, step
from sparse_dropout import config
from sparse_dropout.errors import Error
from sparse_dropout.finetuning import Finetuning
from sparse_dropout.hybrid import Hybrid
from sparse_dropout.kaldi import audio
from sparse_dropout.scoring import Convention, Score, read_transcripts
from sparse_dropout.transcribe import transcribe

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
    assert found["plain"] == found["it's_$(here)"] == found["float"] == found["stereo"]
    assert distance(found["plain"], found["high"]) < 25 and distance(found["plain"], found["padded"]) < 50
    assert found["blip"] == [] and "blip.wav is too short" in result.stderr and len(found["silent"]) < 3


def test_unusable_audio_is_refused_by_name(smoke, tmp_path, work):
    soundfile.write(tmp_path / "phone.wav", speech(smoke)[::2], 8000)
    (tmp_path / "notes.wav").write_text("not audio")
    for name, message in (
        ("phone.wav", "phone.wav is sampled at 8000 Hz"),
        ("notes.wav", "notes.wav is damaged, or not"),
    ):
        with pytest.raises(Error, match=message):
            transcribe(work, Hybrid(smoke / "exp/sparse"), smoke / "exp/gmm/graph", [tmp_path / name], False)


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


def test_words_and_their_times(an4, tmp_path, work):
    tiny = config.load([], ["network.hidden_layers=1", "network.hidden_units=128", "finetune.max_epochs=2"])
    names = "data/train", "data/dev", "data/lang", "exp/tri2_ali", "exp/tri2_ali_dev"
    Finetuning(*(an4 / name for name in names), tmp_path / "dnn", tiny).step().run(CPU)
    files, references = sorted(an4.glob("wav/*.wav")), read_transcripts(an4 / "data/test/text")
    timed, plain = (
        transcribe(work, Hybrid(tmp_path / "dnn"), an4 / "exp/tri2/graph", files, times) for times in (True, False)
    )
    found = {path.stem: [word.text for word in words] for path, words in zip(files, timed, strict=True)}
    assert list(found.values()) == [[word.text for word in words] for words in plain]
    assert Score.of({key: references[key] for key in found}, found, Convention()).rate < 35
    for path, words in zip(files, timed, strict=True):
        assert 0 <= words[0].start < words[-1].start + words[-1].duration <= soundfile.info(path).duration
