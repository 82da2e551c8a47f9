"""Kaldi's decoders: best paths, lattices, and word times."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..config import Decode
from ..errors import Error
from ..files import read_table, write_lines
from ..stamps import Work
from .jobs import run, run_all, sh
from .models import job_files

Hypotheses = dict[str, list[str]]


@dataclass(frozen=True)
class Source:
    """One job's input: an archive of log-likelihoods or, for a GMM, the command that gives its features."""

    archive: Path
    features: str | None = None


def hypotheses(graph: Path, tables: Iterable[Path]) -> Hypotheses:
    words = {number: word for word, number in read_table(graph / "words.txt").items()}
    try:
        return {key: [words[n] for n in line.split()] for path in tables for key, line in read_table(path).items()}
    except KeyError as error:
        raise Error(f"{graph / 'words.txt'} lacks word {error} of HCLG.fst; make the graph again") from None


def best_paths(
    work: Work, graph: Path, model: Path, sources: Iterable[Source], jobs: int, weights: Sequence[float], beam: float
) -> dict[float, list[Path]]:
    """One search for each language-model weight. On a phone loop that is far quicker than making lattices.

    Returns each job's table of word ids, for `hypotheses` or `word_times`.
    """
    folder = work.folder()
    tables = {weight: [folder / f"{weight}.{job}" for job in range(jobs)] for weight in weights}

    def script(job: int, source: Source) -> str:
        lines, program = [], "decode-faster-mapped"
        if source.features and len(weights) > 2:  # score every pdf once, for all the searches
            lines = [source.features + sh(" | gmm-compute-likes {} ark:- ark:{}", model / "final.mdl", source.archive)]
        elif source.features:
            lines, program = [source.features + sh(" >{}", source.archive)], "gmm-decode-faster"
        for weight, words in tables.items():
            options = [f"--acoustic-scale={1 / weight}", f"--beam={beam}", "--max-active=7000"]
            files = model / "final.mdl", graph / "HCLG.fst", source.archive, words[job], words[job]
            lines.append(sh("{} {} {} {} ark:{} ark,t:{} ark:{}.ali", program, options, *files))
        return "\n".join([*lines, sh("rm {}", source.archive)])

    run_all(work, "decode", (script(*pair) for pair in enumerate(sources)), jobs)
    return tables


def lattices(
    work: Work, graph: Path, model: Path, sources: Iterable[Source], parts: Sequence[Sequence[str]], settings: Decode
) -> set[str]:
    """Write lat.N.gz, and return the utterances that were decoded."""
    folder = work.folder()
    names = "acoustic_scale", "beam", "lattice_beam", "max_active"
    options = [f"--{name.replace('_', '-')}={getattr(settings, name)}" for name in names] + ["--allow-partial=true"]

    def script(job: int, source: Source) -> str:
        start = f"{source.features} | gmm-latgen-faster" if source.features else "latgen-faster-mapped"
        table = "-" if source.features else source.archive
        files = model / "final.mdl", graph / "HCLG.fst", table, folder / str(job), work.out / f"lat.{job}.gz"
        return start + sh(" {} {} {} ark:{} ark:- ark,t:{} | gzip -n1 >{}; rm -f {}", options, *files, source.archive)

    run_all(work, "decode", (script(*pair) for pair in enumerate(sources, 1)), len(parts))
    decoded: set[str] = set()
    for job, part in enumerate(parts, 1):
        decoded.update(read_table(folder / str(job)))
        # An empty lattice makes any scoring script count a failed utterance as deletions, and not leave it out.
        if failed := [key for key in part if key not in decoded]:
            empty = write_lines(folder / "empty", (f"{key} \n0\n" for key in failed))
            run(work, "failed", sh("lattice-copy ark:{} ark:- | gzip -n1 >>{}", empty, work.out / f"lat.{job}.gz"))
    return decoded


def rescore(work: Work, graph: Path, decode_dir: Path, weights: Sequence[float]) -> dict[float, Hypotheses]:
    """The lattices' best paths at each language-model weight."""
    folder, files = work.folder(), job_files(decode_dir, "lat.{}.gz")
    template = "cat {} | gunzip | lattice-best-path --lm-scale={} ark:- ark,t:{}"
    run_all(work, "best_path", (sh(template, files, w, folder / str(w)) for w in weights), len(weights))
    return {weight: hypotheses(graph, [folder / str(weight)]) for weight in weights}


def word_times(
    work: Work, graph: Path, model: Path, words: Path, frame_shift: float
) -> Iterator[tuple[str, float, float, str]]:
    """Utterance, start, duration and word, from one of the tables of `best_paths`."""
    if (table := graph / "phones/word_boundary.int").exists():
        program = "lattice-align-words"
    elif (table := graph / "phones/align_lexicon.int").exists():
        program = "lattice-align-words-lexicon"
    else:
        raise Error(f"word times need phones/word_boundary.int or phones/align_lexicon.int in {graph}")
    names = {number: word for word, number in read_table(graph / "words.txt").items()}
    script = sh("linear-to-nbest ark:{}.ali ark:{} '' '' ark:- | ", words, words)
    script += sh("{} --output-error-lats=true {} {} ark:- ark:- | ", program, table, model / "final.mdl")
    script += sh("lattice-1best ark:- ark:- | nbest-to-ctm --frame-shift={} ark:- -", frame_shift)
    for line in run(work, "ctm", script).splitlines():
        key, _, start, duration, word = line.split()
        yield key, float(start), float(duration), names[word]
