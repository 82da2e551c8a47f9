"""Training a GMM-HMM: one loop of aligning, counting and re-estimating, and the monophone system's start.

tied.py has the systems that build on this one.
"""

import math
from collections.abc import Sequence
from pathlib import Path

from ..core.config import Gmm
from ..core.files import write_lines
from ..core.progress import progress
from ..core.step import Work
from . import align
from .data import mixed_shards
from .features import Features
from .jobs import run, run_all, sh
from .models import copy_files, info

UTTERANCES_PER_JOB = 160
FRAMES_PER_GAUSSIAN = 250  # a small model needs little data, so the monophones' early passes see only some shards


class GmmTraining:
    """The loop. Each system says how it starts, and what it does besides in each pass."""

    beams = "--beam=10 --retry-beam=40"
    passes: int

    def __init__(self, work: Work, features: Features, lang: Path, settings: Gmm) -> None:
        self.work, self.features, self.lang, self.settings = work, features, lang, settings
        lengths = {key: len(matrix) for key, matrix in Features(features.data).read(work)}
        self.parts, self.frames = mixed_shards(list(lengths), UTTERANCES_PER_JOB), sum(lengths.values())
        self.jobs = range(len(self.parts))
        self.model, self.tree = work.out / "final.mdl", work.out / "tree"

    def start(self) -> None:
        """Write the tree, a model of one Gaussian a state, and each job's features, graphs and alignments."""
        raise NotImplementedError

    def gaussians(self, number: int, pdfs: int) -> int:
        """How many the model has after this pass."""
        raise NotImplementedError

    def realigns(self, number: int) -> bool:
        raise NotImplementedError

    def jobs_for(self, number: int) -> Sequence[int]:
        return self.jobs

    def before_pass(self, number: int) -> None:
        pass

    def finish(self) -> None:
        pass

    def train(self) -> None:
        self.start()
        pdfs = info(self.work, self.work.out)["pdfs"]
        with progress("GMM", self.passes) as report:
            for number in range(self.passes):
                self.before_pass(number)
                jobs = self.jobs_for(number)
                self.run_jobs("pass", [self._count(job, number) for job in jobs])
                gaussians = self.gaussians(number, pdfs)
                options = [f"--mix-up={gaussians}", "--power=0.25", f"--min-gaussian-occupancy={10 if number else 3}"]
                self.estimate(jobs, [*options, f"--write-occs={self.work.out / 'final.occs'}"], self.model)
                report(number + 1)
        self.finish()
        run(self.work, "gather", sh("cat {} | gzip -n1 >{}", self.files("ali"), self.work.out / "ali.1.gz"))
        write_lines(self.work.out / "num_jobs", [1])
        self.features.pipeline.write(self.work.out)
        copy_files(self.lang, self.work.out, "phones.txt")

    def _count(self, job: int, number: int) -> str:
        graphs, feats, ali, stats = (self.file(kind, job) for kind in ("graphs", "feats", "ali", "stats"))
        script = sh("gmm-acc-stats-ali {} ark:{} ark,s,cs:{} {}", self.model, feats, ali, stats)
        if self.realigns(number) or not ali.exists():
            aligner = f"gmm-align-compiled {align.SCALES} {self.beams}"
            return aligner + sh(" {} ark:{} ark,s,cs:{} ark,t:{}\n", self.model, graphs, feats, ali) + script
        return script

    def estimate(self, jobs: Sequence[int], options: list[str], target: Path) -> None:
        stats = [self.file("stats", job) for job in jobs]
        run(self.work, "update", sh("gmm-sum-accs - {} | gmm-est {} {} - {}", stats, options, self.model, target))

    def file(self, kind: str, job: int) -> Path:
        return self.work.tmp / f"{kind}.{job}"

    def files(self, kind: str) -> list[Path]:
        return [self.file(kind, job) for job in self.jobs]

    def run_jobs(self, name: str, scripts: Sequence[str]) -> None:
        run_all(self.work, name, scripts, len(scripts), quiet=True)

    def save(self, kind: str, commands: Sequence[str]) -> None:
        self.run_jobs(
            kind, [command + sh(" >{}", path) for command, path in zip(commands, self.files(kind), strict=True)]
        )

    def use(self, features: Features) -> None:
        """Features are computed when they change, and not in every pass."""
        self.features = features
        self.save("feats", features.commands(self.work, self.parts))

    def compile_graphs(self) -> None:
        self.save(
            "graphs", align.graph_commands(self.work, self.features.data, self.lang, self.tree, self.model, self.parts)
        )


class Monophones(GmmTraining):
    """From a flat start."""

    beams = "--beam=6 --retry-beam=40"
    GROWING, REALIGNING = 0.85, 0.75  # the shares of the passes that add Gaussians, and that all realign

    def start(self) -> None:
        self.passes = self.settings.passes
        self.use(self.features)
        feats, sets, topo = self.file("feats", 0), self.lang / "phones/sets.int", self.lang / "topo"
        script = 'dim=$(feat-to-dim ark:{} -)\ngmm-init-mono --shared-phones={} --train-feats=ark:{} {} "$dim" {} {}'
        run(self.work, "init", sh(script, feats, sets, feats, topo, self.model, self.tree))
        self.compile_graphs()
        evenly = "align-equal-compiled ark:{} ark:{} ark,t:{}"
        jobs = self.jobs_for(0)
        self.run_jobs(
            "even", [sh(evenly, *(self.file(kind, job) for kind in ("graphs", "feats", "ali"))) for job in jobs]
        )

    def gaussians(self, number: int, pdfs: int) -> int:
        # Slow at first: a model that grows before the alignments are good keeps their mistakes.
        growth = min(1, number / (self.GROWING * self.passes)) ** 3
        return round(pdfs + growth * max(0, self.settings.gaussians - pdfs))

    def realigns(self, number: int) -> bool:
        # Alignments settle sooner than the Gaussians do.
        return number > 0 and (number < self.passes * self.REALIGNING or number % 2 == self.passes % 2)

    def jobs_for(self, number: int) -> Sequence[int]:
        if number >= self.passes - 2:
            return self.jobs
        share = self.settings.gaussians * FRAMES_PER_GAUSSIAN / self.frames
        return self.jobs[: 2 * math.ceil(len(self.jobs) * share / 2)]
