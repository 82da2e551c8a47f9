"""The rows that have no peer: each stage and each command, on a small and a large input."""

import shlex
from itertools import cycle, product
from string import ascii_lowercase

import numpy as np
import soundfile
from lhotse.recipes.timit import get_speakers

from bench import ROOT, Bench, repeated
from sparse_dropout.core.files import read_table, write_table
from sparse_dropout.kaldi.install import cache_dir

TIMIT_COPIES = {"train": 38, "dev": 25, "test": 12}  # of the sample's sets, to reach TIMIT's
TINY = "systems=sparse", "network.hidden_layers=1", "network.hidden_units=64", "finetune.max_epochs=1"
OPTIONS = ["--config", ROOT / "conf/smoke.toml", *(f"--set={s}" for s in (*TINY, "pretrain.gaussian_epochs=1"))]
# W is a work directory, and SETTINGS the options above.
COMMANDS = {
    "init": "init W/new",
    "run": "run --corpus W.corpus --work W SETTINGS",
    "run, with nothing to do": "run --corpus W.corpus --work W SETTINGS",
    "dnn --best-path": "dnn --best-path SETTINGS W/exp/gmm W/exp/new",
    "pretrain": "pretrain SETTINGS --feats-like W/exp/gmm_ali W/data/train W/dbn",
    "train": "train SETTINGS W/data/train W/data/dev W/data/lang W/exp/gmm_ali W/exp/gmm_ali_dev W/net",
    "forward": "forward W/net W/data/train ark:/dev/null",
    "decode": "decode --best-path W/exp/gmm/graph W/data/dev W/net/decode_dev",
    "export": "export W/net W/nnet3",
    "transcribe, one file": "transcribe W/exp/sparse W/one.wav",
    "transcribe, a folder": "transcribe W/exp/sparse W/folder",
    "align, a folder": "align W/exp/sparse W/data/lang W/folder --textgrids W/grids",
    "align --kaldi": "align --kaldi W/ali W/net W/data/lang W/data/train",
    "compare": "compare W/exp/gmm/decode_test W/exp/sparse/decode_test",
}


class Commands(Bench):
    def _corpus(self, folder, copies):
        """The sample's audio under new ids."""
        self.run("{}/run.sh --work sample --stop-stage 0", ROOT)
        for name, file in product(copies, ("wav.scp", "text", "utt2spk")):
            table = read_table(self.dir / "sample/data" / name / file)
            prefixes = [f"{copy:03}-" for copy in range(copies[name])]
            write_table(self.dir / folder / "data" / name / file, repeated(table, prefixes, file))

    def stages(self):
        """At TIMIT's size and at ten times that. The network is tiny."""
        for times in 1, 10:
            self._corpus(f"corpus{times}", {name: copies * times for name, copies in TIMIT_COPIES.items()})
        for stage in map(str, range(8)):
            words = *OPTIONS, "--stage", stage, "--stop-stage", stage
            costs = [self.cost(ROOT / "run.sh", *words, "--corpus", f"corpus{n}", "--work", f"w{n}") for n in (1, 10)]
            show_costs(f"Stage {stage}", costs)

    def commands(self):
        """At the sample's size and at TIMIT's. The network is tiny, so that what surrounds it shows."""
        for size, copies, seconds in ("small", dict.fromkeys(TIMIT_COPIES, 1), 3), ("large", TIMIT_COPIES, 3600):
            self._corpus(f"{size}.corpus", copies)
            self._audio(size, seconds)
        for label, line in COMMANDS.items():
            costs = []
            for size in "small", "large":
                words = shlex.split(line.replace("W", size).replace("SETTINGS", shlex.join(map(str, OPTIONS))))
                costs.append(self.cost("python3", "-m", "sparse_dropout", *words))
            show_costs(label, costs)
        self._timit_of_full_size()
        stage_0 = ROOT / "run.sh", "--stop-stage", "0", "--work"
        show_costs("Stage 0 on TIMIT", [self.cost(*stage_0, "s0"), self.cost(*stage_0, "l0", "--corpus", "timit")])

    def _audio(self, size, seconds):
        """One file of that length, and the training set as a folder with transcripts."""
        train, folder = self.dir / f"{size}.corpus/data/train", self.dir / size / "folder"
        wavs, texts = read_table(train / "wav.scp"), read_table(train / "text")
        folder.mkdir(parents=True)
        for key, path in wavs.items():
            (folder / f"{key}.wav").symlink_to(path)
            (folder / f"{key}.txt").write_text(texts[key])
        speech = np.concatenate([soundfile.read(path, dtype="int16")[0] for path in dict.fromkeys(wavs.values())])
        soundfile.write(self.dir / size / "one.wav", np.resize(speech, seconds * 16000), 16000)

    def _timit_of_full_size(self):
        invented = ["mz" + "".join(name) + "9" for name in product(ascii_lowercase, repeat=2)]
        speakers = [f"train/dr1/{s}" for s in invented[:462]]
        speakers += [f"test/dr1/{s}" for part in get_speakers() for s in part]
        for speaker, source in zip(speakers, cycle(sorted(cache_dir().glob("timit-sample/dr*")))):
            (self.dir / "timit" / speaker).parent.mkdir(parents=True, exist_ok=True)
            (self.dir / "timit" / speaker).symlink_to(source)


def show_costs(label, costs):
    small, large = ("{:.1f} s and {:.2f} GiB".format(*cost) for cost in costs)
    print(f"{label}: {small}; large: {large}", flush=True)
