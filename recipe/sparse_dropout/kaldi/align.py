"""Forced alignment, and reading alignments back as pdf ids."""

from collections.abc import Sequence
from pathlib import Path

from ..core.errors import tolerate
from ..core.files import digest, digests, read_table, read_text, require, write_table
from ..core.step import Work
from .archives import Utterances, read_integers
from .data import DataDir, shards
from .jobs import may_do_none, run, run_all, sh
from .models import job_files
from .search import Source, Sources

SCALES = "--transition-scale=1.0 --acoustic-scale=0.1 --self-loop-scale=0.1"  # as in Kaldi's scripts
UTTERANCES_PER_JOB = 160
MOST_UNKNOWN_WORDS = 0.8


def lang_inputs(lang: Path) -> dict[str, str]:
    require(lang, "a Kaldi lang directory", "L.fst", "words.txt", "phones.txt", "topo", "phones/disambig.int")
    return digests(lang, "L.fst", "words.txt", "phones.txt", "topo", "oov.txt", "phones/sets.int")


def graph_commands(
    work: Work, data: DataDir, lang: Path, tree: Path, model: Path, parts: Sequence[Sequence[str]]
) -> list[str]:
    """For each list of utterances, a command that writes their training graphs to standard output."""
    words = read_table(lang / "words.txt")
    unknown = [key for key, text in data.text.items() if not words.keys() >= set(text)]
    fault = f"of {data.path} have words that {lang / 'words.txt'} lacks"
    oov = words.get(read_text(lang / "oov.txt").strip()) if (lang / "oov.txt").exists() else None
    tokens = [word for text in data.text.values() for word in text]
    # After little training text, nearly every utterance may have a new word; with the wrong lang, nearly all words are.
    plausible = oov and sum(word not in words for word in tokens) <= MOST_UNKNOWN_WORDS * len(tokens)
    outcome, remedy = "these count as oov.txt's word", "Is it the right lang?"
    tolerate(unknown, len(data.text), fault, outcome, remedy, share=1 if plausible else 0)
    folder, commands = work.folder(), []
    for number, part in enumerate(parts):
        table = {key: " ".join(words.get(word) or str(oov) for word in data.text[key]) for key in part}
        commands.append(
            sh("compile-train-graphs --read-disambig-syms={} ", lang / "phones/disambig.int")
            + sh("{} {} {} ark:{} ark:-", tree, model, lang / "L.fst", write_table(folder / str(number), table))
        )
    return commands


def align(
    work: Work, model: Path, data: DataDir, lang: Path, sources: Sources, per_job: int = UTTERANCES_PER_JOB
) -> Path:
    """A text table of transition ids."""
    folder, parts = work.folder(), shards(list(data.utt2spk), per_job)
    graphs = graph_commands(work, data, lang, model.parent / "tree", model, parts)

    def script(job: int, graph: str, source: Source) -> str:
        fsts, lines = folder / f"fsts.{job}", []
        if source.features:  # this program goes through the graphs, and the other through the log-likelihoods
            lines.append(source.features + sh(" >{}", source.archive))
            program, tables = "gmm-align-compiled", [f"ark:{fsts}", f"ark,s,cs:{source.archive}"]
        else:
            program, tables = "align-compiled-mapped", [f"ark,s,cs:{fsts}", f"ark:{source.archive}"]
        search = f"{program} {SCALES} --beam=10 --retry-beam=100 " + sh(
            "{} {} ark,t:{}", model, tables, folder / str(job)
        )
        return "\n".join([*lines, graph + sh(" >{}", fsts), may_do_none(search), sh("rm {} {}", fsts, source.archive)])

    scripts = (script(job, *pair) for job, pair in enumerate(zip(graphs, sources(parts), strict=True)))
    run_all(work, "align", scripts, len(graphs))
    run(work, "gather", sh("cat {} >{}", [folder / str(job) for job in range(len(graphs))], folder / "ali"))
    return folder / "ali"


def check_aligned(data: DataDir, ali_dir: Path, aligned: set[str]) -> None:
    lost = [key for key in data.utt2spk if key not in aligned]
    fault = f"of {data.path} have no alignment in {ali_dir}"
    tolerate(lost, len(data.utt2spk), fault, "training skips them", "Do the alignments and transcripts fit this data?")


def alignment_inputs(ali_dir: Path) -> list[object]:
    require(ali_dir, "a Kaldi alignment directory", "final.mdl")
    return [[digest(path) for path in job_files(ali_dir, "ali.{}.gz")], digests(ali_dir, "final.mdl", "tree")]


def to_pdfs(work: Work, source: str, model_dir: Path) -> Utterances:
    return read_integers(work, "ali_to_pdf", source + sh(" | ali-to-pdf {} ark:- ark,t:-", model_dir / "final.mdl"))


def read_pdfs(work: Work, ali_dir: Path) -> Utterances:
    return to_pdfs(work, sh("cat {} | gunzip", job_files(ali_dir, "ali.{}.gz")), ali_dir)
