import os
import shutil

import pytest
import torch

from helpers import SHARED, SMALL_SAT, SMOKE, copy, edit, recipe, unpack
from sparse_dropout.core.files import locked
from sparse_dropout.core.step import Resources, temporary_work
from sparse_dropout.corpora.timit_sample import sample_dir
from sparse_dropout.kaldi.install import cache_dir
from sparse_dropout.steps.prepare import follow_move

torch.set_num_threads(1)  # the tests run side by side
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


@pytest.fixture(scope="session")
def once(tmp_path_factory, worker_id):
    """once(name, make) is a folder that `make` fills one time for all the test processes."""
    base = tmp_path_factory.getbasetemp()
    base = base if worker_id == "master" else base.parent

    def folder(name, make):
        with locked(base / f"{name}.lock"):
            if not (base / f"{name}.done").exists():
                make(base / name)
                (base / f"{name}.done").touch()
        return base / name

    return folder


@pytest.fixture(scope="session")
def sample(once):
    if (cache_dir() / "timit-sample").exists() or not (SHARED / "timit-sample.tar.xz").exists():
        return sample_dir()
    return once("sample", lambda folder: unpack("timit-sample", folder)) / "timit-sample"


@pytest.fixture(scope="session")
def smoke(once, sample):
    """A finished smoke run, in an awkward place. Tests must not change it."""
    return once('it\'s a $(run), "é"', lambda work: recipe(work, "--corpus", sample, *SMOKE, "--nj", 2))


@pytest.fixture
def own_smoke(smoke, tmp_path):
    """A copy to change."""
    work = copy(smoke, tmp_path / "work")
    follow_move(work / "data")
    return work


@pytest.fixture(scope="session")
def an4(once):
    return once("an4", lambda folder: unpack("an4", folder)) / "an4"


@pytest.fixture(scope="session")
def speechocean(once):
    return once("speechocean", lambda folder: unpack("speechocean", folder)) / "speechocean"


@pytest.fixture
def work():
    with temporary_work(Resources(2)) as work:
        yield work


@pytest.fixture
def setup(smoke, tmp_path):
    """The sample as someone's own Kaldi setup: relative paths, a GMM, alignments and a graph."""
    root = tmp_path / "s5"
    ours = shutil.ignore_patterns("*.stamp.json", "decode_*", "log", "wav", ".lock", "corpus.json")
    for name in "data", "exp/gmm", "exp/gmm_ali", "exp/gmm_ali_dev":
        shutil.copytree(smoke / name, root / name, ignore=ours)
    for scp in root.glob("data/*/*.scp"):
        edit(scp, lambda lines: [line.replace(f"{smoke}/", "") for line in lines])
    return root


@pytest.fixture
def audio_setup(smoke, tmp_path):
    """The sample as a Kaldi setup with audio, and with no features and no lang."""
    root = tmp_path / "corpus"
    for name in "train", "dev", "test":
        data = copy(smoke / "data" / name / "wav", root / "data" / name / "wav").parent
        for file in "text", "utt2spk":
            shutil.copy(smoke / "data" / name / file, data)
        (data / "wav.scp").write_text(
            "".join(f"{p.stem} data/{name}/wav/{p.name}\n" for p in sorted(data.glob("wav/*")))
        )
    return root


@pytest.fixture(scope="session")
def words(once, sample):
    """The sample's recordings as a folder with typed sentences, in `corpus`; and a run on it through SAT, in `work`."""

    def make(folder):
        for wav in sorted(sample.glob("dr*/*.wav")):
            (speaker := folder / "corpus" / wav.parent.name[4:]).mkdir(parents=True, exist_ok=True)
            shutil.copy(wav, speaker)
            sentence = wav.with_suffix(".txt").read_text().split(maxsplit=2)[2]
            (speaker / f"{wav.stem}.txt").write_text(sentence, newline="\r\n")
        (folder / "log").write_text(recipe(folder / "work", "--corpus", folder / "corpus", *SMALL_SAT).stderr)

    return once("words", make)
