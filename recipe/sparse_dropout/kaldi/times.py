"""The frames at which a path's words and phones start and end."""

from collections.abc import Mapping
from itertools import accumulate, pairwise
from pathlib import Path

from ..core.errors import Error
from ..core.files import write_table
from ..core.step import Work
from .jobs import may_do_none, run, sh
from .search import BestPath

Timed = dict[str, list[tuple[str, int, int]]]  # for each utterance: an id, its first frame, and the frame after it


def word_frames(work: Work, lang: Path, model: Path, paths: Mapping[str, BestPath]) -> Timed:
    """`lang` may be a graph directory."""
    if (table := lang / "phones/word_boundary.int").exists():
        program = "lattice-align-words"
    elif (table := lang / "phones/align_lexicon.int").exists():
        program = "lattice-align-words-lexicon"
    else:
        raise Error(f"word times need phones/word_boundary.int or phones/align_lexicon.int in {lang}")
    folder, found = work.folder(), Timed({key: [] for key in paths})
    write_table(folder / "ali", {key: path.transition_ids for key, path in paths.items()})
    write_table(folder / "words", {key: path.word_ids for key, path in paths.items()})
    script = sh("linear-to-nbest ark:{} ark:{} '' '' ark:- | ", folder / "ali", folder / "words")
    script += may_do_none(sh("{} --output-error-lats=true {} {} ark:- ark:-", program, table, model))
    script += " | lattice-1best ark:- ark:- | nbest-to-ctm --frame-shift=1 --precision=2 ark:- -"
    for line in run(work, "ctm", script).splitlines():
        key, _, start, length, word = line.split()
        found[key].append((word, round(float(start)), round(float(start) + float(length))))
    return found


def phone_frames(work: Work, model: Path, paths: Mapping[str, BestPath]) -> Timed:
    table = write_table(work.folder() / "ali", {key: path.transition_ids for key, path in paths.items()})
    found = {}
    for line in run(
        work, "phones", sh("ali-to-phones --write-lengths=true {} ark:{} ark,t:-", model, table)
    ).splitlines():
        key, *row = line.replace(";", "").split()
        edges = pairwise([0, *accumulate(map(int, row[1::2]))])
        found[key] = [(phone, start, end) for phone, (start, end) in zip(row[::2], edges, strict=True)]
    return found
