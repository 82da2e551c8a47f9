"""Speaker adaptation: one fMLLR transform for each speaker."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..core.files import read_table, read_text, write_lines, write_table
from ..core.step import Work
from . import align
from .data import shards, write_speakers
from .features import Features, frame_counts
from .jobs import may_do_none, run, run_all, sh
from .search import Search, gmm_sources

# For the searches whose only purpose is a rough transcript to adapt to.
# Three narrow ones adapt better than two wider ones, in less time.
LM_WEIGHT, BEAM, PASSES = 10.0, 6.0, 3
UTTERANCES_PER_JOB = 50
SILENCE_WEIGHT = 0.01
SOLVING = "--spk2utt=ark:spk2utt", "--fmllr-num-iters=10"  # Kaldi's 40 take twice as long, for the same fit
FEWEST_FRAMES = 500  # Kaldi estimates nothing from fewer, so such a speaker need not be decoded


def unadapted(features: Features) -> Features:
    return Features(features.data, replace(features.pipeline, fmllr=False))


def speaker_independent(gmm: Path) -> Path:
    """The model for features that are not adapted yet."""
    return gmm / "final.alimdl" if (gmm / "final.alimdl").exists() else gmm / "final.mdl"


def estimate(
    work: Work, features: Features, aligner: Path, alignments: Mapping[str, str], model: Path, lang: Path
) -> Features:
    """Features adapted to `model`. `aligner` is the model that suits `features` as they are, adapted or not."""
    folder, utt2spk = work.folder(), features.data.utt2spk
    groups = shards(sorted(set(utt2spk.values())), each=8)
    job_of = {speaker: job for job, group in enumerate(groups) for speaker in group}
    parts: list[list[str]] = [[] for _ in groups]
    for key, speaker in utt2spk.items():
        parts[job_of[speaker]].append(key)
    silence = read_text(lang / "phones/silence.csl").strip()

    def script(job: int, now: str, plain: str) -> str:
        here = folder / str(job)
        write_speakers(here, {key: utt2spk[key] for key in parts[job]})
        write_table(here / "ali", {key: alignments[key] for key in parts[job] if key in alignments})
        weigh = "ali-to-post ark:ali ark:- | weight-silence-post {} {} {} ark:- ark:-"
        per_gaussian = sh(" | gmm-post-to-gpost {} ark:now ark,s,cs:- ark:gpost", aligner)
        # A speaker with too little speech gets a transform that changes nothing.
        solve = sh("gmm-est-fmllr-gpost {} {} ark,o:plain ark,o:gpost ark:trans", SOLVING, model)
        lines = sh("cd {}", here), f"{now} >now; {plain} >plain"
        counted = may_do_none(sh(weigh, SILENCE_WEIGHT, silence, aligner) + per_gaussian)
        return "\n".join([*lines, counted, may_do_none(solve), "rm now plain gpost"])

    commands = zip(features.commands(work, parts), unadapted(features).commands(work, parts), strict=True)
    run_all(work, "fmllr", (script(job, *pair) for job, pair in enumerate(commands)), len(parts), quiet=True)
    run(work, "gather", sh("cat {} >{}", [folder / f"{job}/trans" for job in range(len(parts))], folder / "trans.1"))
    write_lines(folder / "num_jobs", [1])
    return Features(features.data, replace(features.pipeline, fmllr=True), folder)


def adapt_to_own_output(work: Work, features: Features, gmm: Path, graph: Path) -> Features:
    """With no transcripts: decode and adapt, then again with the adapted features."""
    features, utt2spk, frames = unadapted(features), features.data.utt2spk, Counter[str]()
    for key, count in frame_counts(work, features.data.feats).items():
        frames[utt2spk[key]] += count
    parts = shards([key for key, speaker in utt2spk.items() if frames[speaker] >= FEWEST_FRAMES], UTTERANCES_PER_JOB)
    if not parts:
        return estimate(work, features, speaker_independent(gmm), {}, gmm / "final.mdl", graph)
    for _ in range(PASSES):
        aligner = gmm / "final.mdl" if features.pipeline.fmllr else speaker_independent(gmm)
        search = Search(work, graph, aligner, partial(gmm_sources, work, features))
        paths = search.best_paths(parts, [LM_WEIGHT], BEAM, frames=True)[LM_WEIGHT]
        alignments = {key: path.transition_ids for key, path in paths.items()}
        features = estimate(work, features, aligner, alignments, gmm / "final.mdl", graph)
    return features


def adapt_to_transcripts(work: Work, features: Features, gmm: Path, lang: Path, phones_from: Path) -> Features:
    features, aligner = unadapted(features), speaker_independent(gmm)
    table = align.align(work, aligner, features.data, lang, partial(gmm_sources, work, features))
    return estimate(work, features, aligner, read_table(table), gmm / "final.mdl", phones_from)


def save_transforms(features: Features, folder: Path) -> None:
    """In one file: Kaldi's scripts pair trans.N with their own split of the data, which is not ours."""
    if transforms := features.transforms():
        (folder / "trans.1").write_bytes(b"".join(path.read_bytes() for path in transforms))
        write_lines(folder / "num_jobs", [1])
