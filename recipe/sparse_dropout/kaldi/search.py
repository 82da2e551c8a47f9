"""Kaldi's decoders: best paths and lattices. An utterance that fails is tried again with a wider beam."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ..core.config import Decode
from ..core.errors import Error
from ..core.files import read_table, write_lines
from ..core.step import Work
from .features import Features
from .jobs import may_do_none, run, run_all, sh
from .models import job_files

Hypotheses = dict[str, list[str]]
Parts = Sequence[Sequence[str]]  # the utterances of each job
RETRY_WIDENING = 3
MAX_ACTIVE = 7000


@dataclass(frozen=True)
class Source:
    """One job's input: an archive of log-likelihoods or, for a GMM, the command that gives its features."""

    archive: Path
    features: str | None = None


Sources = Callable[[Parts], Iterable[Source]]


@dataclass(frozen=True)
class BestPath:
    """As Kaldi prints them."""

    word_ids: str
    transition_ids: str = ""


def gmm_sources(work: Work, features: Features, parts: Parts) -> Iterator[Source]:
    folder = work.folder()
    return (Source(folder / f"{job}.ark", command) for job, command in enumerate(features.commands(work, parts)))


@dataclass(frozen=True)
class Graph:
    dir: Path

    @cached_property
    def words(self) -> dict[str, str]:
        return {number: word for word, number in read_table(self.dir / "words.txt").items()}

    def spell(self, word_ids: str) -> list[str]:
        try:
            return [self.words[number] for number in word_ids.split()]
        except KeyError as error:
            raise Error(f"{self.dir / 'words.txt'} lacks word {error} of HCLG.fst; make the graph again") from None


@dataclass(frozen=True)
class Search:
    work: Work
    graph: Path
    model: Path  # a .mdl file
    sources: Sources

    def best_paths(
        self, parts: Parts, weights: Sequence[float], beam: float, frames: bool = False
    ) -> dict[float, dict[str, BestPath]]:
        """One search for each language-model weight. On a phone loop that is far quicker than making lattices."""
        found = self._best_paths(parts, weights, beam, frames, last_try=False)
        lost = [[key for key in part if any(key not in paths for paths in found.values())] for part in parts]
        if everyone := sorted(key for part in lost for key in part):
            failing = [weight for weight in weights if not found[weight].keys() >= set(everyone)]
            jobs = min(len(everyone), self.work.resources.nj)
            lost = [everyone[len(everyone) * i // jobs : len(everyone) * (i + 1) // jobs] for i in range(jobs)]
            for weight, paths in self._best_paths(lost, failing, beam * RETRY_WIDENING, frames, last_try=True).items():
                found[weight] = paths | found[weight]
        return found

    def _best_paths(
        self, parts: Parts, weights: Sequence[float], beam: float, frames: bool, last_try: bool
    ) -> dict[float, dict[str, BestPath]]:
        folder = self.work.folder()

        def script(job: int, source: Source) -> str:
            lines, program = [], "decode-faster-mapped"
            if source.features:  # a search scores only the pdfs that it reaches: ten times quicker than all of them
                lines, program = [source.features + sh(" >{}", source.archive)], "gmm-decode-faster"
            for weight in weights:
                options = [f"--acoustic-scale={1 / weight}", f"--beam={beam}", f"--max-active={MAX_ACTIVE}"]
                tables = [f"ark,t:{folder}/{kind}.{weight}.{job}" for kind in ("words", "frames")[: 1 + frames]]
                files = [self.model, self.graph / "HCLG.fst", f"ark:{source.archive}", *tables]
                lines.append(may_do_none(sh("{} {} {} {}", program, options, _partial(last_try), files)))
            return "\n".join([*lines, sh("rm {}", source.archive)])

        name = "retry" if last_try else "decode"
        run_all(self.work, name, (script(*pair) for pair in enumerate(self.sources(parts))), len(parts))
        found: dict[float, dict[str, BestPath]] = {weight: {} for weight in weights}
        for weight, paths in found.items():
            for job in range(len(parts)):
                ids = read_table(folder / f"frames.{weight}.{job}") if frames else {}
                words = read_table(folder / f"words.{weight}.{job}")
                paths.update((key, BestPath(line, ids.get(key, ""))) for key, line in words.items())
        return found

    def lattices(self, parts: Parts, settings: Decode) -> list[str]:
        """Write lat.N.gz and num_jobs, and return the utterances that could not be decoded."""
        lost = self._lattices(dict(enumerate(parts, 1)), settings, last_try=False)
        if lost:
            lost = self._lattices(lost, settings, last_try=True)
        for job, keys in lost.items():
            # An empty lattice makes any scoring script count the utterance as deletions, and not leave it out.
            empty = write_lines(self.work.folder() / "empty", (f"{key} \n0\n" for key in keys))
            run(self.work, "failed", sh("lattice-copy ark:{} ark:- | gzip -n1 >>{}", empty, self._lattice_file(job)))
        write_lines(self.work.out / "num_jobs", [len(parts)])
        return [key for keys in lost.values() for key in keys]

    def _lattice_file(self, job: int) -> Path:
        return self.work.out / f"lat.{job}.gz"

    def _lattices(self, jobs: dict[int, Sequence[str]], settings: Decode, last_try: bool) -> dict[int, Sequence[str]]:
        folder, beam = self.work.folder(), settings.beam * (RETRY_WIDENING if last_try else 1)
        options = [f"--acoustic-scale={settings.acoustic_scale}", f"--beam={beam}", _partial(last_try)]
        options += [f"--lattice-beam={settings.lattice_beam}", f"--max-active={settings.max_active}"]

        def script(job: int, source: Source) -> str:
            program = "gmm-latgen-faster" if source.features else "latgen-faster-mapped"
            files = [self.model, self.graph / "HCLG.fst", f"ark:{source.archive}", "ark:-", f"ark,t:{folder}/{job}"]
            lines = [source.features + sh(" >{}", source.archive)] if source.features else []
            search = may_do_none(sh("{} {} {}", program, options, files))
            lines += [search + sh(" | gzip -n1 >>{}", self._lattice_file(job)), sh("rm {}", source.archive)]
            return "\n".join(lines)

        scripts = (script(*pair) for pair in zip(jobs, self.sources(list(jobs.values())), strict=True))
        run_all(self.work, "retry" if last_try else "decode", scripts, len(jobs))
        lost = {job: sorted(set(keys) - set(read_table(folder / str(job)))) for job, keys in jobs.items()}
        return {job: keys for job, keys in lost.items() if keys}


def _partial(last_try: bool) -> str:
    """A path that has not reached the graph's end is accepted only when the wider beam has failed too."""
    return f"--allow-partial={'true' if last_try else 'false'}"


def rescore(work: Work, graph: Path, decode_dir: Path, settings: Sequence[str]) -> dict[str, Hypotheses]:
    """The lattices' best paths at each setting: "12" is a language-model weight, and "12_0.5" adds a word penalty."""
    folder, files, speller = work.folder(), job_files(decode_dir, "lat.{}.gz"), Graph(graph)

    def script(setting: str) -> str:
        weight, _, penalty = setting.partition("_")
        # Reading the lattices is most of the work, so they pass through as few programs as possible.
        pipeline = [sh("cat {} | gunzip", files)]
        if penalty:
            pipeline.append(sh("lattice-add-penalty --word-ins-penalty={} ark:- ark:-", penalty))
        pipeline.append(sh("lattice-best-path --acoustic-scale={} ark:- ark,t:{}", 1 / float(weight), folder / setting))
        return " | ".join(pipeline)

    run_all(work, "best_path", map(script, settings), len(settings))
    return {s: {key: speller.spell(ids) for key, ids in read_table(folder / s).items()} for s in settings}
