"""Stage 0 on TIMIT as people really have it."""

import os
import shutil
from itertools import cycle, product

import pytest
import soundfile
from lhotse import load_manifest
from lhotse.recipes.timit import get_speakers

from helpers import ROOT, SMOKE, copy, edit, kaldi, recipe, tree
from sparse_dropout.core.errors import Error
from sparse_dropout.core.step import Resources
from sparse_dropout.corpora.record import Corpus
from sparse_dropout.report.outcome import Outcome
from sparse_dropout.steps.prepare import Preparation

DEV, CORE = get_speakers()


@pytest.fixture(scope="module")
def full(sample, tmp_path_factory):
    """630 speakers, with the first three phones of the sample's sentences, as SPHERE."""
    root, sources = tmp_path_factory.mktemp("full"), []
    for folder in sorted(sample.glob("dr*")):
        (short := root / "sources" / folder.name[4:].replace("0", "_").replace("1", "_")).mkdir(parents=True)
        for labels in folder.glob("*.phn"):
            lines = labels.read_text().splitlines(keepends=True)[:3]
            samples, rate = soundfile.read(labels.with_suffix(".wav"), int(lines[-1].split()[1]), dtype="int16")
            soundfile.write(short / f"{labels.stem.upper()}.WAV", samples, rate, format="NIST")
            (short / labels.name.upper()).write_text("".join(lines))
        sources.append(short)
    invented = ["mz" + "".join(name) + "9" for name in product("abcdefghijklmnopqrstuvwxyz", repeat=2)]
    speakers = [("TRAIN", name) for name in invented[:462]] + [
        ("TEST", name) for name in DEV + CORE + invented[462:556]
    ]
    assert len(speakers) == 630
    for number, ((part, name), source) in enumerate(zip(speakers, cycle(sources))):
        shutil.copytree(source, root / "TIMIT" / part / f"DR{number % 8 + 1}" / name.upper(), copy_function=os.link)
    return root / "TIMIT"


def linked(source, target, rename=lambda name: name):
    for path in source.rglob("*.*"):
        (new := target / rename(str(path.relative_to(source)))).parent.mkdir(parents=True, exist_ok=True)
        os.link(path, new)
    return target


def prepare(corpus, data):
    Preparation(dir=data, corpus=Corpus(corpus), phone_map=ROOT / "conf/phones.61-39.map").run(Resources(2))
    return {
        name: content for name, content in tree(data).items() if name.endswith(("text", "spk", "utt", ".wav", ".fst"))
    }


def test_the_standard_sets_however_the_corpus_is_packed(full, tmp_path):
    standard = prepare(full, tmp_path / "data")
    for name, count, speakers in ("train", 3696, None), ("dev", 400, DEV), ("test", 192, CORE):
        utt2spk = dict(line.split() for line in standard[f"{name}/utt2spk"].decode().splitlines())
        assert len(utt2spk) == count == len(load_manifest(tmp_path / "data" / name / "supervisions.jsonl"))
        assert not any("_sa" in key for key in utt2spk) and list(utt2spk) == sorted(utt2spk)
        assert speakers is None or set(utt2spk.values()) == set(speakers)

    repacked = tmp_path / "re packed"
    linked(full, repacked / "data", str.lower)
    for number, path in enumerate(sorted(repacked.rglob("si*.wav"))[:60]):
        samples, rate = soundfile.read(path, dtype="int16")
        if number % 2:  # RIFF among the SPHERE, or beside it
            path.unlink()
        soundfile.write(path if number % 2 else f"{path}.wav", samples, rate, format="WAV")
        (path.parent / f"._{path.stem}.phn").write_bytes(b"\0\5\26\7\377")
        text = path.with_suffix(".phn").read_text()
        path.with_suffix(".phn").unlink()
        path.with_suffix(".phn").write_text(text + "\n", newline="\r\n")
    (repacked / "loop").symlink_to(repacked)
    before = tree(repacked)
    assert prepare(repacked, tmp_path / "again") == standard
    assert tree(repacked) == before


@pytest.mark.parametrize(("pattern", "named"), [("TEST/*/FELC0", "test speaker felc0"), ("TRAIN/*/MZAB9", "mzab9")])
def test_a_missing_speaker_is_named(full, tmp_path, pattern, named):
    corpus = linked(full, tmp_path / "timit")
    shutil.rmtree(next(corpus.glob(pattern)))
    (corpus / "SPKRINFO.TXT").write_text(";ID  Sex DR Use\nZAB9  M  2  TRN  01/30/86\n")
    with pytest.raises(Error, match=named):
        prepare(corpus, tmp_path / "data")


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def resample(path):
    soundfile.write(path, soundfile.read(path)[0][::2], 8000)


DAMAGE = {
    "no labels": (lambda stem: stem.with_suffix(".phn").unlink(), "sx6 has no .PHN"),
    "no audio": (lambda stem: stem.with_suffix(".wav").unlink(), "sx6 has no audio"),
    "no sentence": (lambda stem: [path.unlink() for path in stem.parent.glob("sx6.*")], "falk0 .* has 7"),
    "short audio": (lambda stem: cut(stem.with_suffix(".wav"), 40_000), "sx6.wav is cut short"),
    "empty audio": (lambda stem: cut(stem.with_suffix(".wav"), 0), "sx6.wav is damaged"),
    "8 kHz": (lambda stem: resample(stem.with_suffix(".wav")), "sx6.wav is sampled at 8000"),
    "short labels": (lambda stem: edit(stem.with_suffix(".phn"), lambda lines: lines[:-1]), "sx6.phn is cut short"),
    "half a line": (lambda stem: cut(stem.with_suffix(".phn"), 15), "sx6.phn:2"),
    "empty labels": (lambda stem: cut(stem.with_suffix(".phn"), 0), "sx6.phn is cut short"),
    "odd phone": (lambda stem: edit(stem.with_suffix(".phn"), lambda lines: ["0 9 xx", *lines]), "sx6.phn:1"),
    "no corpus": (lambda stem: [shutil.rmtree(p) for p in stem.parents[1].glob("dr*")], "neither TIMIT"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_named_and_leaves_no_smaller_set(sample, tmp_path, damage):
    corpus, (harm, named) = copy(sample, tmp_path / "timit"), DAMAGE[damage]
    (corpus / "dr3-falk0/sx6.sph").unlink(missing_ok=True)  # the download has each recording twice
    harm(corpus / "dr3-falk0/sx6")
    with pytest.raises(Error, match=named):
        prepare(corpus, tmp_path / "data")
    assert not (tmp_path / "data/dev").exists()


def test_real_sphere_gives_the_same_samples(sample, smoke, tmp_path):
    corpus = copy(sample, tmp_path / "timit")
    spheres = list(corpus.glob("dr1-mcpm0/*.sph"))
    for path in spheres:
        path.replace(path.with_suffix(".wav"))
    prepare(corpus, tmp_path / "data")
    assert len(spheres) == 10 and tree(tmp_path / "data/train/wav") == tree(smoke / "data/train/wav")


def test_features_are_kaldis(smoke):
    theirs = kaldi("compute-mfcc-feats --use-energy=false --dither=0 scp:data/dev/wav.scp ark,t:-", cwd=smoke)
    assert kaldi("copy-feats scp:data/dev/feats.scp ark,t:-", cwd=smoke) == theirs and theirs.count("[") == 16


def test_timit_at_8_khz_is_trained_at_8_khz(sample, tmp_path):
    corpus = copy(sample, tmp_path / "timit")
    for path in corpus.glob("*/*.wav"):
        resample(path)
    recipe(tmp_path / "w", "--corpus", corpus, *SMOKE, "--stop-stage", 2)
    assert "--sample-frequency=8000" in (tmp_path / "w/data/test/conf/mfcc.conf").read_text()
    assert Outcome.read(tmp_path / "w/exp/gmm/decode_test").rate < 58
