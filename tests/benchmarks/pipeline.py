"""The rows that race Kaldi's scripts, and the one for streaming."""

import json
from itertools import product

import soundfile

from bench import CORES, ROOT, Bench, repeated, show
from sparse_dropout.core.files import write_table
from sparse_dropout.core.step import Resources, temporary_work
from sparse_dropout.kaldi.data import DataDir
from sparse_dropout.kaldi.frontend import FrontEnd
from sparse_dropout.kaldi.jobs import sh
from sparse_dropout.kaldi.tied import SPLICE, sizes
from sparse_dropout.kaldi.wavs import Wavs
from sparse_dropout.report.scoring import rates

FOLDER_FILES = 400


class Recipe(Bench):
    def _link_kaldis_scripts(self):
        scripts = self.args.kaldi_scripts.absolute()
        self.run("ln -sf {0}/steps {0}/utils .; ln -sf {1}/local .; touch path.sh", scripts, self.setup)

    def sat(self):
        """Monophones to SAT, each decoded on dev and test. Kaldi's scripts get our data, lang and model sizes."""
        if not self.args.kaldi_scripts:
            return print("Monophones to SAT: skipped without --kaldi-scripts")
        self._link_kaldis_scripts()
        options = [
            "--corpus",
            self.args.corpus or self.setup,
            *self.args.options,
            "--config",
            "conf/sat.toml",
            "--work",
            "s",
        ]
        self.run("{}/run.sh {} --stop-stage 1", ROOT, options)
        ours = self.run("{}/run.sh {} --stage 2 --stop-stage 2", ROOT, options)[0]
        self.run("utils/validate_data_dir.sh --no-wav s/data/train; utils/validate_lang.pl s/data/lang")
        lengths = self.run("feat-to-len --print-args=false scp:s/data/train/feats.scp ark,t:-")[1]
        frames = sum(map(int, lengths.split()[1::2]))
        size, data = " ".join(map(str, sizes(frames))), "s/data/train s/data/lang"
        lines = [
            f"steps/train_mono.sh --nj {CORES} {data} k/mono",
            f"steps/align_si.sh --nj {CORES} {data} k/mono k/mono_ali",
            f"steps/train_deltas.sh {size} {data} k/mono_ali k/tri",
            f"steps/align_si.sh --nj {CORES} {data} k/tri k/tri_ali",
            f"steps/train_lda_mllt.sh --splice-opts '{' '.join(SPLICE)}' {size} {data} k/tri_ali k/lda",
            f"steps/align_si.sh --nj {CORES} {data} k/lda k/lda_ali; steps/train_sat.sh {size} {data} k/lda_ali k/sat",
        ]
        for system, name in product(("mono", "tri", "lda", "sat"), ("dev", "test")):
            script = "decode_fmllr.sh" if system == "sat" else "decode.sh"
            lines += [f"utils/mkgraph.sh s/data/lang k/{system} k/{system}/graph"] if name == "dev" else []
            lines += [f"steps/{script} --nj {CORES} k/{system}/graph s/data/{name} k/{system}/decode_{name}"]
        theirs = self.run("\n".join(lines), threads=1)[0]
        show("Monophones to SAT, with decoding", "s", [(ours, {"Kaldi's scripts": theirs})])
        errors = (min(rates(self.dir / folder / "decode_dev").values()) for folder in ("s/exp/gmm", "k/sat"))
        return print("    dev error {:.2f}, against {:.2f}".format(*errors))

    def gmm(self):
        if not self.args.kaldi_scripts:
            return print("GMM and decoding: skipped without --kaldi-scripts")
        self._link_kaldis_scripts()
        self.run("{}/run.sh --corpus {} --work w --stop-stage 2", ROOT, self.setup)
        ours = json.loads((self.dir / "w/exp/gmm/monophone.stamp.json").read_text())["seconds"]
        self.run("utils/validate_data_dir.sh --no-wav w/data/train; utils/validate_lang.pl w/data/lang")
        peer = self.run("steps/train_mono.sh --nj {} w/data/train w/data/lang mono", CORES, threads=1)[0]
        self.run("utils/mkgraph.sh w/data/lang mono mono/graph")
        quick = self.run("decode.py --best-path mono/graph w/data/dev mono/best_path")[0]
        script = "steps/decode.sh --nj {} --scoring-opts '--min-lmwt 1 --max-lmwt 10' mono/graph w/data/dev mono/decode"
        slow = self.run(script, CORES, threads=1)[0]
        errors = [min(rates(self.dir / p).values()) for p in ("w/exp/gmm/decode_dev", "mono/best_path", "mono/decode")]
        show("Monophone training", "s", [(ours, {"steps/train_mono.sh": peer})])
        print("    dev error {:.2f}, against {:.2f}".format(*errors[:2]))
        show("Decoding dev, with the search for weights", "s", [(quick, {"steps/decode.sh": slow})])
        return print("    dev error {:.2f}, against {:.2f}".format(*errors[1:]))

    def recordings(self):
        """From a folder of audio to words, and to word times. Kaldi's scripts run the same network, exported."""
        if not (self.args.kaldi_scripts and self.args.model):
            return print("Transcribing and aligning: skipped without --kaldi-scripts and --model")
        self._link_kaldis_scripts()
        model, graph = self.setup / "exp" / self.args.model, self.setup / "exp" / self.args.gmm / "graph"
        data = DataDir(self.setup / "data/train")
        keys, front_end = list(data.utt2spk)[:FOLDER_FILES], FrontEnd.of(data)
        texts = {key: " ".join(data.text[key]) for key in keys}
        (self.dir / "audio").mkdir()
        with temporary_work(Resources()) as work:
            for key, samples, rate in Wavs(data).read(work, keys, front_end.rate, front_end.channel):
                soundfile.write(self.dir / f"audio/{key}.wav", samples, rate)
                (self.dir / f"audio/{key}.txt").write_text(texts[key])
        front_end.record_in(self.dir)
        self.run("export_nnet3.py {} nnet3", model)

        def features(name):
            tables = {"wav.scp": [f"audio/{key}.wav" for key in keys], "utt2spk": keys, "spk2utt": keys}
            for file, values in (tables | {"text": [texts[key] for key in keys]}).items():
                write_table(self.dir / name / file, dict(zip(keys, values, strict=True)))
            return f"steps/make_mfcc.sh --nj {CORES} {name}; steps/compute_cmvn_stats.sh {name}; "

        decode = f"steps/nnet3/decode.sh --nj {CORES} --skip-scoring true --skip-diagnostics true {{}} d nnet3/decode; "
        decode += "cat nnet3/decode/lat.*.gz | gunzip | lattice-best-path --acoustic-scale=0.1 ark:- ark,t:words"
        align = (
            f"steps/nnet3/align.sh --nj {CORES} --use-gpu false a {{0}} nnet3 ali; steps/get_train_ctm.sh a {{0}} ali"
        )
        for work, ours, theirs in (
            ("Transcribing", sh("transcribe.py {} {} audio", model, graph), features("d") + sh(decode, graph)),
            ("Aligning", sh("align.py {} {} audio", model, self.lang), features("a") + sh(align, self.lang)),
        ):
            rounds = [(self.run(ours)[0], {"Kaldi's scripts": self.run(theirs, threads=1)[0]}) for _ in range(3)]
            show(f"{work} {len(keys)} files", "s", rounds)
        return None

    def streaming(self):
        """The setup ten times over, under new ids. A tiny network makes any wait for the disk show."""
        data, small = DataDir(self.setup / "data/train"), ["network.hidden_layers=1", "network.hidden_units=128"]
        self.subset("train", "held_out", 1)
        for times, budget in (1, 1), (10, 1), (10, 4):
            name, copies = f"x{times}", ["", *(f"{n}-" for n in range(1, times))]
            tables = {"utt2spk": data.utt2spk, "feats.scp": data.feats, "cmvn.scp": data.scp("cmvn.scp")}
            for file, table in tables.items():
                write_table(self.dir / name / file, repeated(table, copies, file))
            script = "cp {0}/final.mdl {1}; echo 1 >{1}/num_jobs; for c in {2}; do cat {0}/ali.*.gz | gunzip | "
            self.run(
                script + 'copy-int-vector ark:- ark,t:- | sed "s/^/$c/"; done | gzip -1 >{1}/ali.1.gz',
                self.ali,
                name,
                copies,
            )
            options = [f"--set={each}" for each in (*small, "finetune.max_epochs=1", f"data.memory_gib={budget}")]
            self.run("rm -rf big")
            seconds, gib = self.cost("train.py", *options, name, "held_out", self.lang, name, self.ali, "big")
            speed = self.speed("big", "epochs")
            print(f"{times}x the data in {budget} GiB: {speed:,.0f} frames/s, peak {gib:.2f} GiB, {seconds:.0f} s")
