#!/usr/bin/env python3
"""Times us and our peers side by side, through the commands that users call. See docs/speed.md."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

import stock_torch
from sparse_dropout import config
from sparse_dropout.files import write_table
from sparse_dropout.kaldi.archives import write_matrices
from sparse_dropout.kaldi.data import DataDir
from sparse_dropout.kaldi.features import Features, Pipeline
from sparse_dropout.kaldi.install import environment
from sparse_dropout.nnet.devices import choose_device, describe
from sparse_dropout.scoring import rates
from sparse_dropout.stamps import Resources, temporary_work

ROOT = Path(__file__).absolute().parents[2]
CORES = len(os.sched_getaffinity(0))


class Bench:
    def __init__(self, args, scratch):
        self.args, self.dir, self.setup = args, scratch, args.setup.absolute()
        self.config = config.load([], args.set)
        self.device = choose_device("auto")
        self.gpu = "yes" if self.device.type == "cuda" else "no"
        self.ali = self.setup / "exp" / f"{args.gmm}_ali"
        self.lang = self.setup / "data/lang"
        self.settings = [word for setting in args.set for word in ("--set", setting)]

    def run(self, script, *values, threads=CORES):
        """Seconds, and all that the script printed."""
        script = script.format(*(shlex.join(map(str, v if isinstance(v, list) else [v])) for v in values))
        path = [self.args.nnet1, ROOT / "steps_py", self.dir / "utils", environment()["PATH"]]
        counts = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads))
        env = {**environment(), **counts, "PATH": ":".join(str(p) for p in path if p)}
        start = time.perf_counter()
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=self.dir, env=env, capture_output=True)
        output = (done.stdout + done.stderr).decode()
        if done.returncode:
            sys.exit(f"{script}\n{output}")
        return time.perf_counter() - start, output

    def subset(self, source, name, count=None):
        data = DataDir(self.setup / "data" / source)
        data.write_subset(self.dir / name, list(data.utt2spk)[:count])

    def prepare_networks(self):
        """The same prepared features for everyone, and nnet1's networks."""
        if (self.dir / "some").exists():
            return
        for name, count in ("some", self.args.utterances or (None if self.gpu == "yes" else 80)), ("one", 1):
            self.subset("train", name, count)
            with temporary_work(Resources()) as work, (self.dir / f"{name}.ark").open("wb") as file:
                matrices = dict(Features(DataDir(self.dir / name), Pipeline.of_gmm(self.ali), self.ali).read(work))
                frames = np.concatenate(list(matrices.values()))
                write_matrices(file, ((key, matrix / frames.std(0)) for key, matrix in matrices.items()))
            self.run("copy-feats ark:{0}.ark ark,scp:$PWD/{0}/feats.ark,{0}/feats.scp; rm {0}/cmvn.scp", name)
            if name == "some":
                self.frames, self.dim = frames.shape
        self.pdfs = int(re.search(r"pdfs (\d+)", self.run("am-info {}/final.mdl", self.ali)[1])[1])
        shape = self.config.network
        self.sizes = shape.sizes(self.dim, self.pdfs)

        def dims(a, b):
            return f"<InputDim> {a} <OutputDim> {b}"

        layers = []
        for a, b in zip(self.sizes, self.sizes[1:], strict=False):
            layers += [f"<AffineTransform> {dims(a, b)} <BiasMean> -2 <ParamStddev> 0.05", f"<Sigmoid> {dims(b, b)}"]
        splice = (
            f"<Splice> {dims(self.dim, self.sizes[0])} <BuildVector> -{shape.context}:{shape.context} </BuildVector>"
        )
        rbm = f"<Rbm> {dims(*self.sizes[1:2] * 2)} <VisibleType> bern <HiddenType> bern <ParamStddev> 0.01"
        softmax = f"<Softmax> {dims(self.pdfs, self.pdfs)}"
        for name, lines in {
            "splice": [splice],
            "below": [splice, *layers[:2]],
            "rbm": [rbm],
            "dnn": [*layers[:-1], softmax],
        }.items():
            (self.dir / "proto").write_text("\n".join(lines) + "\n")
            self.run("nnet-initialize proto {}.nnet", name)
        self.run(
            "cat {0}/ali.*.gz | gunzip | ali-to-pdf {0}/final.mdl ark:- ark:- | ali-to-post ark:- ark:post", self.ali
        )

    def train(self):
        script = "train.py {} --set finetune.max_epochs=2 --dbn dbn some one {} {} {} net"
        self.pretrain()
        self.run(script, self.settings, self.lang, self.ali, self.ali)

    def pretrain(self):
        self.prepare_networks()
        epochs = [f"--set=pretrain.{kind}_epochs={1 + (self.gpu == 'yes')}" for kind in ("gaussian", "binary")]
        self.run("pretrain_dbn.py {} {} some dbn", self.settings, epochs)

    def speed(self, model, *keys):
        """Of the last epoch, whole: shuffling, held-out accuracy and the checkpoint's copy included."""
        record = json.loads((self.dir / model / "history.json").read_text())
        for key in keys:
            record = record[key]
        return record[-1]["frames"] / record[-1]["seconds"]

    def nnet1_speed(self, script, *values):
        """By its own clock, which starts after it has loaded the network."""
        return float(re.findall(r"(?:fps|processing ?)([\d.e+]+)", self.run(script, *values)[1])[-1])

    def finetune(self):
        self.train()
        batch = self.config.finetune.batch_size
        script = "nnet-train-frmshuff --use-gpu={} --minibatch-size={} --learn-rate=0.001 --momentum=0.2 "
        script += "--feature-transform=splice.nnet ark:some.ark ark:post dnn.nnet out.nnet"
        peers = {
            "nnet1, no dropout": self.nnet1_speed(script, self.gpu, batch),
            "stock PyTorch": stock_torch.finetuning(self.sizes, batch, self.device),
            "matrix products alone": stock_torch.finetuning_limit(self.sizes, batch, self.device),
        }
        show("Fine-tuning", self.speed("net", "epochs"), peers, "frames/s")

    def rbm(self):
        self.pretrain()
        batch = self.config.pretrain.batch_size
        script = "rbm-train-cd1-frmshuff --use-gpu={} --minibatch-size={} --learn-rate=0.01 --momentum=0.5 "
        script += "--feature-transform=below.nnet rbm.nnet ark:some.ark out.nnet"
        peers = {
            "nnet1": self.nnet1_speed(script, self.gpu, batch),
            "matrix products alone": stock_torch.rbm_limit(*self.sizes[:2], batch, self.device),
        }
        show("Second RBM", self.speed("dbn", "layers", 1), peers, "frames/s")

    def forward(self):
        self.train()
        theirs = f"nnet-forward --use-gpu={self.gpu} --feature-transform=splice.nnet dnn.nnet ark:{{}}.ark ark:out.ark"
        # One utterance shows the start-up, which is set aside.
        ours, peer = (
            self.frames / (self.run(script, "some")[0] - self.run(script, "one")[0])
            for script in ("forward.py net {} ark:out.ark", theirs)
        )
        show("Forward", ours, {"nnet-forward": peer}, "frames/s")

    def gmm(self):
        if not self.args.kaldi_scripts:
            return print("GMM and decoding: skipped without --kaldi-scripts")
        scripts = self.args.kaldi_scripts.absolute()
        self.run("ln -s {0}/steps {0}/utils .; ln -s {1}/local .; touch path.sh", scripts, self.setup)
        self.run("{}/run.sh --corpus {} --work w --stop-stage 2", ROOT, self.setup)
        ours = json.loads((self.dir / "w/exp/gmm/monophone.stamp.json").read_text())["seconds"]
        self.run("utils/validate_data_dir.sh --no-wav w/data/train; utils/validate_lang.pl w/data/lang")
        peer = self.run("steps/train_mono.sh --nj {} w/data/train w/data/lang mono", CORES, threads=1)[0]
        self.run("utils/mkgraph.sh w/data/lang mono mono/graph")
        quick = self.run("decode.py --best-path mono/graph w/data/dev mono/best_path")[0]
        script = "steps/decode.sh --nj {} --scoring-opts '--min-lmwt 1 --max-lmwt 10' mono/graph w/data/dev mono/decode"
        slow = self.run(script, CORES, threads=1)[0]
        errors = [min(rates(self.dir / p).values()) for p in ("w/exp/gmm/decode_dev", "mono/best_path", "mono/decode")]
        show("Monophone training", ours, {"steps/train_mono.sh": peer}, "s")
        print("    dev error {:.2f}, against {:.2f}".format(*errors[:2]))
        show("Decoding dev, with the search for weights", quick, {"steps/decode.sh": slow}, "s")
        return print("    dev error {:.2f}, against {:.2f}".format(*errors[1:]))

    def scale(self):
        """The setup ten times over, under new ids. A tiny network makes any wait for the disk show."""
        data, small = DataDir(self.setup / "data/train"), ["network.hidden_layers=1", "network.hidden_units=128"]
        self.subset("train", "held_out", 1)
        for times, budget in (1, 1), (10, 1), (10, 4):
            name, copies = f"x{times}", ["", *(f"{n}-" for n in range(1, times))]
            tables = {"utt2spk": data.utt2spk, "feats.scp": data.feats, "cmvn.scp": data.scp("cmvn.scp")}
            for file, table in tables.items():
                renamed = {c + key: c * (file == "utt2spk") + value for c in copies for key, value in table.items()}
                write_table(self.dir / name / file, renamed)
            script = "cp {0}/final.mdl {1}; echo 1 >{1}/num_jobs; for c in {2}; do cat {0}/ali.*.gz | gunzip | "
            self.run(
                script + 'copy-int-vector ark:- ark,t:- | sed "s/^/$c/"; done | gzip -1 >{1}/ali.1.gz',
                self.ali,
                name,
                copies,
            )
            options = [f"--set={each}" for each in (*small, "finetune.max_epochs=1", f"data.memory_gib={budget}")]
            peak = "import os, sys; print(os.wait4(os.spawnvp(1, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss, 'KiB')"
            script = "rm -rf big; python3 -c {} train.py {} {} held_out {} {} {} big"
            seconds, output = self.run(script, peak, options, name, self.lang, name, self.ali)
            gib = int(re.search(r"(\d+) KiB", output)[1]) / 2**20
            speed = self.speed("big", "epochs")
            print(f"{times}x the data in {budget} GiB: {speed:,.0f} frames/s, peak {gib:.2f} GiB, {seconds:.0f} s")

    def commands(self):
        recipe = f"{shlex.quote(str(ROOT / 'run.sh'))} "
        smoke = recipe + f"--work smoke --config {shlex.quote(str(ROOT / 'conf/smoke.toml'))}"
        self.run(recipe + "--work sample --stop-stage 0")
        speech = np.concatenate([soundfile.read(p, dtype="int16")[0] for p in self.dir.glob("sample/data/*/wav/*")])
        for name, seconds in ("short", 3), ("hour", 3600):
            soundfile.write(self.dir / f"{name}.wav", np.resize(speech, seconds * 16000), 16000)
        transcribe = "transcribe.py smoke/exp/sparse smoke/exp/gmm/graph "
        for label, script in {
            "--help": recipe + "--help",
            "A configuration error": recipe + "--set seeed=1 || true",
            "conf/smoke.toml on the sample": smoke,
            "The same again": smoke,
            "Export": "export_nnet3.py smoke/exp/sparse nnet3",
            "Transcribing 3 s": transcribe + "short.wav",
            "Transcribing an hour": transcribe + "hour.wav",
        }.items():
            show(label, self.run(script)[0], {}, "s")


def show(work, ours, peers, unit):
    digits = 2 if unit == "s" else 0
    print(f"{work}: {ours:,.{digits}f} {unit}")
    for name, theirs in peers.items():
        ratio = theirs / ours if unit == "s" else ours / theirs
        print(f"    {name}: {theirs:,.{digits}f} {unit}; our speed is {ratio:.2f}x")
    sys.stdout.flush()


def main():
    rows = ["rbm", "finetune", "forward", "gmm", "scale", "commands"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("setup", type=Path, help="a Kaldi setup with phone transcripts and alignments")
    parser.add_argument("--gmm", default="mono", help="exp/GMM_ali gives the features and the pdfs (mono)")
    parser.add_argument("--kaldi-scripts", type=Path, help="egs/wsj/s5 in a checkout of Kaldi")
    parser.add_argument(
        "--nnet1", type=lambda p: Path(p).absolute(), help="a folder with CUDA builds of nnet1's programs"
    )
    parser.add_argument("--utterances", type=int, help="for the networks (80 on a CPU, all on a GPU)")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="another shape or batch size")
    parser.add_argument("--only", nargs="+", choices=rows, default=rows)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args, Path(scratch))
        print(f"On {describe(bench.device)}")
        for row in args.only:
            getattr(bench, row)()


if __name__ == "__main__":
    main()
