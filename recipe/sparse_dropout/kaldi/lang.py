"""A lang directory whose words are phones, and its bigram."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

from ..errors import Error
from ..files import read_table, read_text, write_lines
from ..stamps import Work
from .jobs import run, sh

MAX_BIGRAM_WORDS = 1000  # every pair gets an arc


def _compile(work: Work, arcs: Iterable[str], target: Path, order: str) -> None:
    text = write_lines(work.folder() / "arcs", arcs)
    run(work, "fst", sh("fstcompile {} | fstarcsort --sort_type={} >{}", text, order, target))


def write_phone_lang(work: Work, lang: Path, phones: Iterable[str], silence: str, optional_silence: bool) -> None:
    """Three left-to-right states a phone. With `optional_silence`, silence need not be in the transcripts."""
    others = sorted(set(phones) - {silence})
    phones = [silence, *others]
    number = {symbol: str(i) for i, symbol in enumerate(["<eps>", *phones, "#0", "#1"])}
    write_lines(lang / "phones.txt", (f"{symbol} {i}" for symbol, i in number.items()))
    write_lines(lang / "words.txt", (f"{symbol} {i}" for symbol, i in number.items() if symbol != "#1"))

    def write(name: str, rows: Sequence[str], csl: bool = False) -> None:
        numbers = [" ".join(number.get(token, token) for token in row.split()) for row in rows]
        write_lines(lang / f"{name}.txt", rows)
        write_lines(lang / f"{name}.int", numbers)
        if csl:
            write_lines(lang / f"{name}.csl", [":".join(numbers)])

    write("oov", [silence])
    for name in "silence", "optional_silence", "context_indep":
        write(f"phones/{name}", [silence], csl=True)
    write("phones/nonsilence", others, csl=True)
    write("phones/disambig", ["#0", "#1"], csl=True)
    write("phones/sets", phones)
    write("phones/roots", [f"shared split {phone}" for phone in phones])
    write("phones/extra_questions", [silence, " ".join(others)])
    write("phones/align_lexicon", [f"<eps> <eps> {silence}"] * optional_silence + [f"{p} {p} {p}" for p in phones])
    write_lines(lang / "phones/wdisambig.txt", ["#0"])
    for name in "phones", "words":
        write_lines(lang / f"phones/wdisambig_{name}.int", [number["#0"]])

    states = [f"<State> {s} <PdfClass> {s} <Transition> {s} 0.75 <Transition> {s + 1} 0.25 </State>" for s in range(3)]
    everyone = ["<ForPhones>", " ".join(number[phone] for phone in phones), "</ForPhones>"]
    entry = ["<TopologyEntry>", *everyone, *states, "<State> 3 </State>", "</TopologyEntry>"]
    write_lines(lang / "topo", ["<Topology>", *entry, "</Topology>"])

    for name, marked in ("L.fst", False), ("L_disambig.fst", True):
        # State 0 is before an optional silence and state 1 after it. #1 tells that silence from the word.
        loop = int(optional_silence)
        arcs = [f"{loop} 0 {number[phone]} {number[phone]}" for phone in phones] + [str(loop)]
        if optional_silence:
            mark, half = number["#1" if marked else "<eps>"], math.log(2)
            arcs = [f"0 1 0 0 {half}", f"0 2 {number[silence]} 0 {half}", f"2 1 {mark} 0", *arcs]
        _compile(work, arcs + [f"{loop} {loop} {number['#0']} {number['#0']}"] * marked, lang / name, "olabel")


def write_bigram(work: Work, lang: Path, transcripts: Iterable[Sequence[str]]) -> None:
    """G.fst: a Witten-Bell bigram with its back-off multiplied out, so that the graph has no epsilon arcs."""
    number = {word: int(i) for word, i in read_table(lang / "words.txt").items()}
    # Word 0 stands for both ends of an utterance.
    pairs = Counter(
        pair for text in transcripts for pair in pairwise([0, *(number[w] for w in text if w in number), 0])
    )
    counts, followers = Counter[int](), Counter[int]()
    for (before, _), count in pairs.items():
        counts[before] += count
        followers[before] += 1
    if len(counts) > MAX_BIGRAM_WORDS:
        raise Error(f"the transcripts have {len(counts)} symbols, too many for phones; for words use local/run_dnn.sh")
    total, arcs = counts.total(), []
    for before in sorted(counts):
        for word in sorted(counts):
            share = pairs[before, word] + followers[before] * counts[word] / total
            cost = -math.log(share / (counts[before] + followers[before]))
            arcs.append(f"{before} {word} {word} {word} {cost}" if word else f"{before} {cost}")
    _compile(work, arcs, lang / "G.fst", "ilabel")


def silent_words(folder: Path) -> set[str]:
    """The words of a lang or graph directory that are silence phones, or that spell out the optional silence."""
    if not (folder / "phones/silence.csl").exists() or not (folder / "phones.txt").exists():
        return set()
    numbers = read_text(folder / "phones/silence.csl").strip().split(":")
    silent = {phone for phone, number in read_table(folder / "phones.txt").items() if number in numbers}
    lexicon, optional = folder / "phones/align_lexicon.txt", folder / "phones/optional_silence.txt"
    if lexicon.exists() and optional.exists():
        name = read_text(optional).strip()
        rows = [line.split() for line in read_text(lexicon).splitlines()]
        silent |= {row[0] for row in rows if row[2:] in ([name], [f"{name}_S"])}
    return silent & set(read_table(folder / "words.txt")) - {"<eps>"}
