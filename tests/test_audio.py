"""From audio to features: setups as people really have them."""

import io
from pathlib import Path

import numpy as np
import pytest
import soundfile

from helpers import CPU, QUICK, SMOKE, archive, copy, decoding, edit, kaldi, recipe, settings, steps_run
from sparse_dropout.core.errors import Error
from sparse_dropout.core.step import Resources
from sparse_dropout.corpora.record import SETS, Corpus
from sparse_dropout.kaldi import audio
from sparse_dropout.kaldi.data import DataDir
from sparse_dropout.kaldi.frontend import DEFAULTS, FrontEnd
from sparse_dropout.report.outcome import Outcome
from sparse_dropout.steps.features import FeatureMaking
from sparse_dropout.steps.prepare import Preparation

KEY = "fblv0_si1058"
OURS = FrontEnd(("--use-energy=false", "--sample-frequency=16000"))


def features(corpus, resources=CPU, names=("test",), data=None):
    """Stages 0 and 1. Returns the last set's features."""
    data = data or corpus.parent / "data"
    Preparation(dir=data, corpus=Corpus(corpus), phone_map=Path("/dev/null")).run(resources)
    for name in names:
        FeatureMaking(dir=data, set_name=name, default=OURS).run(resources)
    kaldi("copy-feats scp:{} ark:{}", data / names[-1] / "feats.scp", corpus.parent / "feats.ark")
    return archive(corpus.parent / "feats.ark")


def rewrite(corpus, change, pattern="data/test/wav/*.wav", rate=16000, **options):
    for path in corpus.glob(pattern):
        soundfile.write(path, change(soundfile.read(path, dtype="int16")[0]), rate, **options)


def same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[key], second[key]) for key in first)


def test_digital_silence_does_no_harm_for_any_nj(audio_setup, smoke, tmp_path):
    rewrite(audio_setup, lambda samples: np.pad(samples, 8000))
    assert same(features(audio_setup, Resources(1), data=tmp_path / "one"), features(audio_setup, Resources(5)))
    dithered = copy(tmp_path / "data/test", tmp_path / "data/dithered")
    script = "compute-mfcc-feats --use-energy=false scp:wav.scp ark,scp:$PWD/feats.ark,feats.scp; rm cmvn.scp"
    kaldi(script, cwd=dithered)
    ours, kaldis = (
        decoding(
            smoke / "exp/gmm/graph", tmp_path / "data" / name, smoke / "exp/gmm", tmp_path / name, QUICK, best_path=True
        )
        for name in ("test", "dithered")
    )
    assert ours.rate < kaldis.rate + 3 < 70


def test_every_format_and_a_streamed_header_give_the_same_features(audio_setup, smoke):
    wavs = sorted(audio_setup.glob("data/test/wav/*.wav"))
    forms = [{"format": "FLAC"}, {"subtype": "PCM_24"}, {"format": "NIST"}, {"format": "AIFF"}, {"format": "WAVEX"}]
    for path, form in zip(wavs, forms, strict=False):
        rewrite(audio_setup, lambda samples: samples, f"data/test/wav/{path.name}", **form)
    rewrite(audio_setup, lambda samples: samples / 32768, f"data/test/wav/{wavs[5].name}", subtype="FLOAT")
    for path, size in (wavs[6], bytes(4)), (wavs[7], b"\xff" * 4), (wavs[8], b"\x00\xf0\xff\x7f"):
        content = path.read_bytes()
        path.write_bytes(content[:4] + size + content[8:40] + size + content[44:])
    edit(
        audio_setup / "data/test/wav.scp",
        lambda lines: [*lines[:6], *(line.replace(" ", " cat ") + " |" for line in lines[6:])],
    )
    kaldi("copy-feats scp:{} ark:{}", smoke / "data/test/feats.scp", audio_setup.parent / "right.ark")
    assert same(features(audio_setup), archive(audio_setup.parent / "right.ark"))


def test_stereo_is_mixed_down_unless_the_setup_names_a_channel(audio_setup):
    rewrite(audio_setup, lambda samples: samples // 2 * 2)
    whole = features(audio_setup)
    rewrite(audio_setup, lambda samples: np.stack([samples * 0, samples], axis=1))
    # Half the amplitude changes only the first coefficient, and by the same everywhere.
    assert np.median(np.abs(features(audio_setup)[KEY] - whole[KEY])[:, 1:]) < 0.1
    (audio_setup / "conf").mkdir()
    (audio_setup / "conf/mfcc.conf").write_text("--use-energy=false\n--channel=1\n")
    assert same(features(audio_setup), whole)


@pytest.mark.parametrize("form", ["WAV", "WAVEX", "FLAC", "NIST", "AIFF", "AU", "OGG", "MP3"])
def test_a_file_cut_to_half_is_refused(smoke, tmp_path, form):
    samples, buffer = soundfile.read(smoke / f"data/test/wav/{KEY}.wav", dtype="int16")[0], io.BytesIO()
    soundfile.write(buffer, samples, 16000, format=form)
    (tmp_path / "whole").write_bytes(buffer.getvalue())
    (tmp_path / "half").write_bytes(buffer.getvalue()[: len(buffer.getvalue()) // 2])
    with audio.opened(tmp_path / "whole") as recording:
        assert len(recording.read()) == len(samples)
    with pytest.raises(Error, match="half is (cut short|damaged)"), audio.opened(tmp_path / "half") as recording:
        recording.read()


WAV = f"data/test/wav/{KEY}.wav"
SHORTEN = b"NIST_1A\n   1024\nsample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n".ljust(2000)
HARM = {
    "pipe fails late": (f"head -c 30000 {WAV}; exit 1 |", None, "command for {key} .* failed"),
    "pipe fails early": (f"false | cat - {WAV} |", None, "command for {key} .* failed"),
    "pipe ends early": (f"head -c 30000 {WAV} |", None, "{key} .* is cut short"),
    "no sph2pipe": (f"/no/sph2pipe -f wav {WAV} |", None, "(?s){key}.*name the file itself.*sph2pipe: No such file"),
    "shorten": (WAV, lambda path: path.write_bytes(SHORTEN), "{key} .* shorten; convert it"),
    "scaled floats": (
        WAV,
        lambda path: soundfile.write(path, soundfile.read(path)[0] * 32768, 16000, "FLOAT"),
        "{key} .* scale them",
    ),
    "no samples": (WAV, lambda path: soundfile.write(path, np.zeros(0), 16000), "{key} .* holds no audio"),
}


@pytest.mark.parametrize("name", HARM)
def test_bad_audio_is_an_error_that_names_the_utterance(audio_setup, name):
    entry, harm, message = HARM[name]
    edit(audio_setup / "data/test/wav.scp", lambda lines: [f"{KEY} {entry}", *lines[1:]])
    if harm:
        harm(audio_setup / WAV)
    with pytest.raises(Error, match=message.format(key=KEY)):
        features(audio_setup)


@pytest.mark.parametrize(
    "entry", [f"cat {WAV} |", f"dd status=none if={WAV} |", f"cat <'{WAV}'|", "cat data/test/wav/fblv0_si105*.wav |"]
)
def test_audio_replaced_behind_a_pipe_gives_new_features(audio_setup, entry):
    edit(audio_setup / "data/test/wav.scp", lambda lines: [f"{KEY} {entry}", *lines[1:]])
    before = features(audio_setup)[KEY]
    rewrite(audio_setup, lambda samples: samples[::-1], WAV)
    assert not np.array_equal(features(audio_setup)[KEY], before)


def test_sets_with_features_and_sets_without_are_made_alike(audio_setup, tmp_path):
    options = "--use-energy=false --low-freq=100 --high-freq=4000 --dither=0"
    for name in SETS:
        kaldi(f"compute-mfcc-feats {options} scp:data/{name}/wav.scp ark,scp:{name}.ark,{name}.scp", cwd=audio_setup)
    for name in "train", "dev":
        kaldi(f"mv {name}.scp data/{name}/feats.scp; rm data/{name}/wav.scp", cwd=audio_setup)
    with pytest.raises(Error, match="options are not recorded"):
        features(audio_setup)
    for name in "train", "dev":
        kaldi(f"mkdir data/{name}/conf; echo {options} | xargs -n1 >data/{name}/conf/mfcc.conf", cwd=audio_setup)
    assert same(features(audio_setup), archive(audio_setup / "test.ark"))
    kaldi("echo --low-freq=20 >>data/dev/conf/mfcc.conf", cwd=audio_setup)
    with pytest.raises(Error, match="--low-freq=20, not 100"):
        features(audio_setup)


@pytest.mark.parametrize("conf", [True, False])
def test_a_setup_at_8_khz_is_taken_at_8_khz(audio_setup, conf):
    rewrite(audio_setup, lambda samples: samples[::2], "data/*/wav/*.wav", 8000)
    if conf:
        kaldi(
            "mkdir conf; printf -- '--use_energy=false # as ever\\r\\n--sample-frequency= 8000' >conf/mfcc.conf",
            cwd=audio_setup,
        )
    kaldi(
        "compute-mfcc-feats --use-energy=false --dither=0 --sample-frequency=8000 scp:data/test/wav.scp ark:right.ark",
        cwd=audio_setup,
    )
    assert same(features(audio_setup), archive(audio_setup / "right.ark"))


def test_segments_are_kaldis_and_a_very_short_one_is_skipped_and_counted(audio_setup, tmp_path):
    data = audio_setup / "data/train"
    keys = list(DataDir(data).utt2spk)
    ends = [
        "0.18",
        "0.11",
        *["-1"] * 40,
        *(f"{soundfile.info(data / f'wav/{key}.wav').duration:.2f}" for key in keys[42:]),
    ]
    (data / "segments").write_text("".join(f"{key} {key} 0.10 {end}\n" for key, end in zip(keys, ends, strict=True)))
    done = recipe(tmp_path / "w", "--corpus", audio_setup, *SMOKE, *settings(systems="dnn", finetune__max_epochs=2))
    assert "could not be aligned, and were skipped: 2" in done.stdout and "features_train" in steps_run(done)
    kaldi(
        "extract-segments scp:data/train/wav.scp data/train/segments ark:- | "
        "compute-mfcc-feats --use-energy=false --dither=0 ark:- ark:right.ark",
        cwd=audio_setup,
    )
    kaldi("copy-feats scp:w/data/train/feats.scp ark:ours.ark", cwd=tmp_path)
    right, ours = archive(audio_setup / "right.ark"), archive(tmp_path / "ours.ark")
    assert len(right) == 94 and same(right, {key: ours[key] for key in right})
    assert Outcome.read(tmp_path / "w/exp/gmm/decode_test").rate < 60


@pytest.mark.parametrize("kind", DEFAULTS)
def test_we_know_every_option_of_kaldis_and_its_default(kind):
    listing = kaldi(f"compute-{kind}-feats --help 2>&1 || true").partition("Standard options")[0]
    theirs = {
        line.split()[0][2:]: line.rpartition("default = ")[2].strip(')"')
        for line in listing.splitlines()
        if line.startswith("  --")
    }
    harmless = "allow-downsample allow-upsample channel debug-mel dither max-feature-vectors"
    harmless += " min-duration output-format utt2spk vtln-map write-utt2dur"
    assert theirs.keys() - DEFAULTS[kind].keys() <= set(harmless.split())
    spelt_out = FrontEnd(tuple(f"--{name}={theirs[name]}" for name in DEFAULTS[kind]), kind)
    assert not spelt_out.differences(FrontEnd((), kind))


@pytest.mark.parametrize("conf", ["--use-energy=false\n--htk-compat=true", "--use-energy=F\n--high-freq=-400", ""])
def test_features_made_with_any_other_option_are_refused(setup, smoke, conf):
    (setup / "data/test/conf/mfcc.conf").write_text(conf)
    with pytest.raises(Error, match="has other features than .*: --"):
        decoding(
            setup / "exp/gmm/graph", setup / "data/test", smoke / "exp/sparse", setup / "decode", QUICK, best_path=True
        )
    with pytest.raises(Error, match="has other features than .*: --"):
        decoding(
            setup / "exp/gmm/graph", setup / "data/test", smoke / "exp/gmm", setup / "decode", QUICK, best_path=True
        )


def test_options_that_mean_the_same_are_accepted():
    assert not FrontEnd(("--use-energy=0", "--high-freq=8000", "--dither=1", "--num-ceps=13.0")).differences(OURS)


def test_a_telephone_codec_is_read(audio_setup):
    before = features(audio_setup)[KEY]
    rewrite(audio_setup, lambda samples: samples, WAV, subtype="GSM610")
    assert np.corrcoef(features(audio_setup)[KEY][: len(before), 1], before[:, 1])[0, 1] > 0.9


def test_a_recorders_unwritten_last_buffer_is_no_fault(audio_setup):
    before = features(audio_setup)[KEY]
    (audio_setup / WAV).write_bytes((audio_setup / WAV).read_bytes()[:-726])
    assert np.array_equal(features(audio_setup)[KEY][:100], before[:100])
