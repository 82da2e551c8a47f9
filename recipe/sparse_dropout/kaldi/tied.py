"""Triphone systems, whose states are tied by a tree: on deltas, on LDA+MLLT, and speaker-adapted."""

import gzip
from dataclasses import replace
from pathlib import Path

from ..core.config import Gmm
from ..core.files import read_table, read_text, write_table
from ..core.step import Work
from . import fmllr
from .features import Features
from .gmm import GmmTraining
from .jobs import run, sh

LDA_DIM, SPLICE = 40, ("--left-context=4", "--right-context=4")
GROWING = 0.75  # the share of the passes that add Gaussians


def sizes(frames: int) -> tuple[int, int]:
    """Tied states and Gaussians. Kaldi's recipes have over twice the Gaussians, which do worse on new speakers."""
    millions = frames / 1e6
    return round(1400 * min(millions**0.75, millions**0.3)), round(6000 * min(millions**0.75, millions**0.5))


class Triphones(GmmTraining):
    """Starts from the last alignments of an `earlier` system."""

    def __init__(self, work: Work, features: Features, lang: Path, settings: Gmm, earlier: Path) -> None:
        super().__init__(work, features, lang, settings)
        self.passes, self.earlier, self.earlier_model = settings.tied_passes, earlier, earlier / "final.mdl"
        states, gaussians = sizes(self.frames)
        self.states, self.most_gaussians = settings.tied_states or states, settings.tied_gaussians or gaussians
        self.silence = read_text(lang / "phones/silence.csl").strip()

    def first_features(self) -> Features:
        return self.features

    def start(self) -> None:
        with gzip.open(self.earlier / "ali.1.gz", "rt", encoding="utf-8") as file:
            alignments = dict(line.rstrip("\n").split(" ", 1) for line in file)
        for part, path in zip(self.parts, self.files("ali"), strict=True):
            write_table(path, {key: alignments[key] for key in part if key in alignments})
        self.use(self.first_features())
        self._grow_tree()
        convert = "convert-ali {0} {1} {2} ark:{3} ark,t:{3}.new; mv {3}.new {3}"
        self.run_jobs("convert", [sh(convert, self.earlier_model, self.model, self.tree, a) for a in self.files("ali")])
        self.compile_graphs()

    def _grow_tree(self) -> None:
        phones, topo = self.lang / "phones", self.lang / "topo"
        count = "acc-tree-stats --ci-phones={} {} ark:{} ark,s,cs:{} {}"
        independent = read_text(phones / "context_indep.csl").strip()
        self.run_jobs(
            "tree_stats",
            [sh(count, independent, self.earlier_model, *self._inputs_and_stats(job)) for job in self.jobs],
        )
        script = (
            sh("cd {}\nsum-tree-stats tree_stats {}\n", self.work.tmp, self.files("stats"))
            + sh("cluster-phones tree_stats {} questions\n", phones / "sets.int")
            + sh("cat {} >>questions\n", phones / "extra_questions.int")
            + sh("compile-questions {} questions questions.qst\n", topo)
            + sh(
                "build-tree --max-leaves={} tree_stats {} questions.qst {} {}\n",
                max(self.states, 1),
                phones / "roots.int",
                topo,
                self.tree,
            )
            + sh("gmm-init-model {} tree_stats {} {}", self.tree, topo, self.model)
        )
        run(self.work, "tree", script)

    def _inputs_and_stats(self, job: int) -> list[Path]:
        return [self.file(kind, job) for kind in ("feats", "ali", "stats")]

    def speech_posteriors(self, job: int, model: Path) -> str:
        """The start of a pipe: the job's alignments, without their silence."""
        template = "ali-to-post ark:{} ark:- | weight-silence-post 0 {} {} ark:- ark:- | "
        return sh(template, self.file("ali", job), self.silence, model)

    def gaussians(self, number: int, pdfs: int) -> int:
        growth = min(1, (number + 1) / (GROWING * self.passes))
        return round(pdfs + growth * max(0, self.most_gaussians - pdfs))

    def realigns(self, number: int) -> bool:
        return number in (self.passes // 3, self.passes * 3 // 4)

    def transforms_features(self, number: int) -> bool:
        """In a few early passes, while the model is small."""
        return number in (1, self.passes // 4, self.passes // 2)


class LdaMllt(Triphones):
    """Spliced frames reduced by LDA, then rotated to suit diagonal Gaussians."""

    def first_features(self) -> Features:
        pipeline = replace(self.features.pipeline, deltas=None, splice=SPLICE)
        plain = Features(self.features.data, replace(pipeline, splice=None))
        self.save(
            "feats",
            [
                command + sh(" | splice-feats {} ark:- ark:-", SPLICE)
                for command in plain.commands(self.work, self.parts)
            ],
        )
        count = "acc-lda --rand-prune=4 {} ark:{} ark,s,cs:- {}"
        self._count_speech("lda", count, self.earlier_model)
        matrix = self.work.tmp / "lda.mat"
        script = 'dim=$(feat-to-dim ark:{} -)\nest-lda --dim="$((dim < {} ? dim : {}))" {} {}'
        run(self.work, "lda", sh(script, self.file("feats", 0), LDA_DIM, LDA_DIM, matrix, self.files("stats")))
        return Features(self.features.data, replace(pipeline, lda=matrix))

    def _count_speech(self, name: str, template: str, model: Path) -> None:
        scripts = [
            self.speech_posteriors(job, model) + sh(template, model, self.file("feats", job), self.file("stats", job))
            for job in self.jobs
        ]
        self.run_jobs(name, scripts)

    def before_pass(self, number: int) -> None:
        if not self.transforms_features(number):
            return
        self._count_speech("mllt", "gmm-acc-mllt --rand-prune=4 {} ark:{} ark,s,cs:- {}", self.model)
        rotation, matrix = self.work.tmp / "mllt.mat", self.work.tmp / f"lda.{number}.mat"
        script = (
            sh("est-mllt {} {}\n", rotation, self.files("stats"))
            + sh("gmm-transform-means {} {} {}\n", rotation, self.model, self.model)
            + sh("compose-transforms {} {} {}", rotation, self.features.pipeline.lda, matrix)
        )
        run(self.work, "mllt", script)
        self.use(Features(self.features.data, replace(self.features.pipeline, lda=matrix)))


class SpeakerAdapted(Triphones):
    """Trained on each speaker's fMLLR features."""

    def _adapted(self, model: Path) -> Features:
        alignments = {key: ids for path in self.files("ali") for key, ids in read_table(path).items()}
        return fmllr.estimate(self.work, self.features, model, alignments, model, self.lang)

    def first_features(self) -> Features:
        return self._adapted(self.earlier_model)

    def realigns(self, number: int) -> bool:
        """Before each new set of transforms, and once more."""
        return number in (self.passes // 4 - 1, self.passes // 2 - 1, self.passes * 3 // 4)

    def before_pass(self, number: int) -> None:
        if number > 1 and self.transforms_features(number):
            self.use(self._adapted(self.model))

    def finish(self) -> None:
        """final.alimdl has the same Gaussians, fitted to unadapted features, for a new speaker's first pass."""
        self.save("plain", fmllr.unadapted(self.features).commands(self.work, self.parts))
        count = "ali-to-post ark:{} ark:- | gmm-acc-stats-twofeats {} ark:{} ark,s,cs:{} ark,s,cs:- {}"
        scripts = [
            sh(
                count,
                self.file("ali", job),
                self.model,
                *(self.file(kind, job) for kind in ("feats", "plain", "stats")),
            )
            for job in self.jobs
        ]
        self.run_jobs("unadapted", scripts)
        self.estimate(self.jobs, ["--remove-low-count-gaussians=false"], self.work.out / "final.alimdl")
        fmllr.save_transforms(self.features, self.work.out)
