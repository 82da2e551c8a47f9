"""The monophone GMM-HMM and its decoding graph."""

import math
from dataclasses import asdict
from pathlib import Path

from ..config import Gmm
from ..files import digests, require, write_lines
from ..progress import progress
from ..stamps import Step, Work
from . import align
from .data import DataDir, mixed_shards
from .features import Features, Pipeline
from .jobs import run, run_all, sh
from .models import copy_files, info

UTTERANCES_PER_JOB = 160
FRAMES_PER_GAUSSIAN = 250  # a small model needs little data, so early passes see only some shards
MIN_FRAMES = 250_000
GROWING = 0.85  # the share of the passes that add Gaussians


def monophone_step(data: Path, lang: Path, target: Path, settings: Gmm) -> Step:
    def features() -> Features:
        return Features(DataDir(data), Pipeline(cmvn=(), deltas=()))

    def inputs() -> dict[str, object]:
        source = features()
        return {
            "features": source.inputs(),
            "text": source.data.text,
            "lang": align.lang_inputs(lang),
            **asdict(settings),
        }

    return Step("monophone", target, inputs, lambda work: _train(work, features(), lang, settings))


def _train(work: Work, features: Features, lang: Path, settings: Gmm) -> None:
    lengths = {key: matrix.shape for key, matrix in features.read(work)}
    parts = mixed_shards(list(lengths), UTTERANCES_PER_JOB)
    count, frames, dim = len(parts), sum(rows for rows, _ in lengths.values()), lengths[parts[0][0]][1]
    model, tree = work.out / "final.mdl", work.out / "tree"
    feats, graphs, alis, stats = ([work.tmp / f"{kind}.{job}" for job in range(count)] for kind in "fgas")

    # Features and training graphs are computed once, not in every pass.
    commands = features.commands(work, parts)
    run_all(work, "deltas", (command + sh(" >{}", path) for command, path in zip(commands, feats, strict=True)), count)
    start = "gmm-init-mono --shared-phones={} --train-feats=ark:{} {} {} {} {}"
    run(work, "init", sh(start, lang / "phones/sets.int", feats[0], lang / "topo", dim, model, tree))
    commands = align.graph_commands(work, features.data, lang, tree, model, parts)
    run_all(work, "graphs", (command + sh(" >{}", path) for command, path in zip(commands, graphs, strict=True)), count)

    def accumulate(job: int, number: int, realign: bool) -> str:
        aligner = sh(f"gmm-align-compiled {align.SCALES} --beam=6 --retry-beam=40 {{}}", model)
        aligner = (aligner if number else "align-equal-compiled") + sh(" ark:{} ark:{} ark:{}\n", *files(job))
        return aligner * realign + sh("gmm-acc-stats-ali {} ark:{} ark:{} {}", model, *files(job)[1:], stats[job])

    def files(job: int) -> tuple[Path, Path, Path]:
        return graphs[job], feats[job], alis[job]

    pdfs = gaussians = info(work, work.out)["pdfs"]
    with progress("GMM", settings.passes) as report:
        for number in range(settings.passes):
            # Slow at first: a model that grows before the alignments are good keeps their mistakes.
            growth = min(1, number / (GROWING * settings.passes)) ** 3
            wanted = frames if number >= settings.passes - 2 else max(MIN_FRAMES, gaussians * FRAMES_PER_GAUSSIAN)
            jobs = min(count, 2 * math.ceil(count * wanted / frames / 2))
            # Alignments settle sooner than the Gaussians do.
            realign = number < settings.passes * 0.75 or number % 2 == settings.passes % 2
            scripts = [accumulate(job, number, realign or not alis[job].exists()) for job in range(jobs)]
            run_all(work, "pass", scripts, jobs, quiet=True)
            gaussians = round(pdfs + growth * max(0, settings.gaussians - pdfs))
            options = [f"--mix-up={gaussians}", "--power=0.25", f"--min-gaussian-occupancy={10 if number else 3}"]
            update = "gmm-sum-accs - {} | gmm-est {} --write-occs={} {} - {}"
            run(work, "update", sh(update, stats[:jobs], options, work.out / "final.occs", model, model))
            report(number + 1)
    write_lines(work.out / "cmvn_opts", [""])
    copy_files(lang, work.out, "phones.txt")


def graph_step(lang: Path, gmm: Path, target: Path) -> Step:
    """HCLG.fst for a monophone model."""

    def inputs() -> dict[str, object]:
        require(lang, "a lang directory with a grammar", "L_disambig.fst", "G.fst")
        return {"lang": digests(lang, "L_disambig.fst", "G.fst", "words.txt"), "model": digests(gmm, "final.mdl")}

    def make(work: Work) -> None:
        model, labels, clg, h = gmm / "final.mdl", work.tmp / "ilabels", work.tmp / "CLG.fst", work.tmp / "H.fst"
        marks = work.out / "disambig_tid.int"
        script = (
            sh("fsttablecompose {} {} | ", lang / "L_disambig.fst", lang / "G.fst")
            + "fstdeterminizestar --use-log=true | fstminimizeencoded | fstpushspecial | "
            + "fstcomposecontext --context-size=1 --central-position=0 "
            + sh("--read-disambig-syms={} {} | fstarcsort >{}\n", lang / "phones/disambig.int", labels, clg)
            + sh("make-h-transducer --disambig-syms-out={} {} {} {} >{}\n", marks, labels, gmm / "tree", model, h)
            + sh("fsttablecompose {} {} | fstdeterminizestar --use-log=true | fstrmsymbols {} | ", h, clg, marks)
            + sh("fstrmepslocal | fstminimizeencoded | add-self-loops --self-loop-scale=0.1 {} | ", model)
            + sh("fstconvert --fst_type=const >{}", work.out / "HCLG.fst")
        )
        run(work, "graph", script)
        write_lines(work.out / "num_pdfs", [info(work, gmm)["pdfs"]])
        copy_files(lang, work.out, "words.txt", "phones.txt", *(f"phones/{p.name}" for p in lang.glob("phones/*")))

    return Step("graph", target, inputs, make)
