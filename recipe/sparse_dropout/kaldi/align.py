"""Forced alignment, and reading alignments back as pdf ids."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from ..errors import tolerate
from ..files import digest, digests, read_table, read_text, require, write_lines, write_table
from ..stamps import Step, Work
from .archives import Utterances, read_integers
from .data import DataDir, shards
from .features import PIPELINE_FILES, Features, Pipeline
from .jobs import run, run_all, sh
from .models import check_same_phones, copy_files, job_files

SCALES = "--transition-scale=1.0 --acoustic-scale=0.1 --self-loop-scale=0.1"  # as in Kaldi's scripts
UTTERANCES_PER_JOB = 160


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
    tolerate(unknown, len(data.text), fault, "these count as oov.txt's word", "Is it the right lang?", 0.9 * bool(oov))
    folder, commands = work.folder(), []
    for number, part in enumerate(parts):
        table = {key: " ".join(words.get(word) or str(oov) for word in data.text[key]) for key in part}
        commands.append(
            sh("compile-train-graphs --read-disambig-syms={} ", lang / "phones/disambig.int")
            + sh("{} {} {} ark:{} ark:-", tree, model, lang / "L.fst", write_table(folder / str(number), table))
        )
    return commands


def align(work: Work, program: str, model_dir: Path, data: DataDir, lang: Path, sources: Iterable[str]) -> Path:
    """Align what each of `sources`, one command per shard, writes: features or log-likelihoods, as `program` needs."""
    model, folder = model_dir / "final.mdl", work.folder()
    graphs = graph_commands(work, data, lang, model_dir / "tree", model, parts(data))
    outputs = [folder / f"ali.{number}" for number in range(len(graphs))]
    scripts = (
        f"{graph} >{sh('{}', output)}.fsts; {{ {source}; }} | {program} {SCALES} --beam=10 --retry-beam=100 "
        + sh("{} ark:{}.fsts ark,s,cs:- ark:{}; rm {}.fsts", model, output, output, output)
        for graph, source, output in zip(graphs, sources, outputs, strict=True)
    )
    run_all(work, "align", scripts, len(graphs))
    run(work, "gather", sh("cat {} >{}", outputs, folder / "ali"))
    return folder / "ali"


def parts(data: DataDir) -> list[Sequence[str]]:
    return shards(list(data.utt2spk), UTTERANCES_PER_JOB)


def alignment_step(data: Path, lang: Path, gmm: Path, target: Path, transform_dir: Path | None = None) -> Step:
    def features() -> Features:
        return Features(DataDir(data), Pipeline.of_gmm(gmm), transform_dir)

    def inputs() -> dict[str, object]:
        source = features()
        model = digests(gmm, "final.mdl", "tree")
        return {"features": source.inputs(), "text": source.data.text, "lang": lang_inputs(lang), "model": model}

    def make(work: Work) -> None:
        check_same_phones(lang, gmm)
        source = features()
        source.check(work)
        archive = align(work, "gmm-align-compiled", gmm, source.data, lang, source.commands(work, parts(source.data)))
        # One file: Kaldi's scripts pair ali.N.gz with their own split of the data, which is not ours.
        run(work, "gzip", sh("gzip -n1 <{} >{}", archive, work.out / "ali.1.gz"))
        write_lines(work.out / "num_jobs", [1])
        copy_files(gmm, work.out, "final.mdl", "final.occs", "tree", "phones.txt", *PIPELINE_FILES)
        if transforms := source.transforms():
            (work.out / "trans.1").write_bytes(b"".join(path.read_bytes() for path in transforms))
        check_aligned(source.data, target, {key for key, _ in read_pdfs(work, work.out)})

    return Step("align", target, inputs, make)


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
