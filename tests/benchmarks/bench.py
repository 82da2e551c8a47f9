"""What the benchmark's rows share: timing a command, and printing ratios."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from sparse_dropout.kaldi.data import DataDir
from sparse_dropout.kaldi.install import environment
from sparse_dropout.kaldi.jobs import sh

ROOT = Path(__file__).absolute().parents[2]
CORES = len(os.sched_getaffinity(0))


class Bench:
    def __init__(self, args, scratch):
        self.args, self.dir, self.setup = args, scratch, args.setup.absolute()
        self.ali = self.setup / "exp" / f"{args.gmm}_ali"
        self.lang = self.setup / "data/lang"

    def run(self, script, *values, threads=CORES):
        """Seconds, and all that the script printed."""
        script = sh(script, *values)
        path = [ROOT / "steps_py", self.dir / "utils", environment()["PATH"]]
        counts = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads))
        env = {**environment(), **counts, "PATH": ":".join(str(p) for p in path if p)}
        start = time.perf_counter()
        done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=self.dir, env=env, capture_output=True)
        output = (done.stdout + done.stderr).decode()
        if done.returncode:
            sys.exit(f"{script}\n{output}")
        return time.perf_counter() - start, output

    def cost(self, *words):
        """Seconds, and the peak memory of the largest process in GiB."""
        peak = (
            "import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]); print(r.getrusage(-1)[2], 'KiB')"
        )
        seconds, output = self.run("python3 -c {} {}", peak, words)
        return seconds, int(re.search(r"(\d+) KiB", output)[1]) / 2**20

    def subset(self, source, name, count=None):
        data = DataDir(self.setup / "data" / source)
        data.write_subset(self.dir / name, list(data.utt2spk)[:count])

    def speed(self, model, *keys):
        """Of the last epoch, whole: shuffling, held-out accuracy and the checkpoint's copy included."""
        record = json.loads((self.dir / model / "history.json").read_text())
        for key in keys:
            record = record[key]
        return record[-1]["frames"] / record[-1]["seconds"]


def show(work, unit, rounds):
    """Each round is our figure and the peers'. Ratios are taken within a round, because a machine's speed drifts."""
    digits = 2 if unit == "s" else 0
    print(f"{work}: {median(ours for ours, _ in rounds):,.{digits}f} {unit}")
    for name in rounds[0][1]:
        ratios = [peers[name] / ours if unit == "s" else ours / peers[name] for ours, peers in rounds]
        spread = f" ({min(ratios):.2f} to {max(ratios):.2f})" * (len(rounds) > 1)
        theirs = median(peers[name] for _, peers in rounds)
        print(f"    {name}: {theirs:,.{digits}f} {unit}; our speed is {median(ratios):.2f}x{spread}")
    sys.stdout.flush()


def repeated(table, prefixes, file):
    """A data directory's list with each utterance, and each speaker, once for every prefix."""
    return {p + key: p * (file == "utt2spk") + value for p in prefixes for key, value in table.items()}
