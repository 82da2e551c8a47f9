"""Lang directories: what all have in common, and one whose words are phones, with its bigram."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from ..core.errors import Error
from ..core.files import fields, read_rows, read_table, read_text, write_lines
from ..core.step import Work
from .jobs import run, sh

MAX_BIGRAM_WORDS = 1000  # every pair gets an arc


def compile_fst(work: Work, arcs: Iterable[str], target: Path, order: str) -> None:
    text = write_lines(work.folder() / "arcs", arcs)
    run(work, "fst", sh("fstcompile {} | fstarcsort --sort_type={} >{}", text, order, target))


class PhoneLists:
    """A lang's two symbol tables, and the lists that Kaldi keeps both as symbols and as numbers."""

    def __init__(self, lang: Path, phones: Sequence[str], words: Sequence[str]) -> None:
        self.lang = lang
        self.phones, self.words = ({s: str(i) for i, s in enumerate(["<eps>", *each])} for each in (phones, words))
        for name, table in ("phones", self.phones), ("words", self.words):
            write_lines(lang / f"{name}.txt", (f"{symbol} {number}" for symbol, number in table.items()))
            write_lines(lang / f"phones/wdisambig_{name}.int", [table["#0"]])
        write_lines(lang / "phones/wdisambig.txt", ["#0"])

    def write(self, name: str, rows: Sequence[str], csl: bool = False, skip: int = 0) -> None:
        """The first `skip` fields of a row are not phones."""
        numbers = [" ".join([*row[:skip], *(self.phones[p] for p in row[skip:])]) for row in map(fields, rows)]
        write_lines(self.lang / f"{name}.txt", rows)
        write_lines(self.lang / f"{name}.int", numbers)
        if csl:
            write_lines(self.lang / f"{name}.csl", [":".join(numbers)])

    def write_words(self, entries: Sequence[tuple[str, Sequence[str]]], unknown: str) -> None:
        write_lines(self.lang / "oov.txt", [unknown])
        write_lines(self.lang / "oov.int", [self.words[unknown]])
        write_lines(self.lang / "phones/align_lexicon.txt", (" ".join([w, w, *phones]) for w, phones in entries))
        numbers = ([self.words[w], self.words[w], *(self.phones[p] for p in phones)] for w, phones in entries)
        write_lines(self.lang / "phones/align_lexicon.int", map(" ".join, numbers))


def left_to_right() -> list[dict[int, float]]:
    """Three states, each with the probabilities of where it leads."""
    return [{state: 0.75, state + 1: 0.25} for state in range(3)]


def write_topology(lang: Path, shapes: Mapping[str, list[dict[int, float]]]) -> None:
    """`shapes` has the states for each list of phone numbers."""
    lines = ["<Topology>"]
    for phones, states in shapes.items():
        lines += ["<TopologyEntry>", "<ForPhones>", phones, "</ForPhones>"]
        for state, leads in enumerate(states):
            transitions = " ".join(f"<Transition> {target} {probability}" for target, probability in leads.items())
            lines.append(f"<State> {state} <PdfClass> {state} {transitions} </State>")
        lines += [f"<State> {len(states)} </State>", "</TopologyEntry>"]
    write_lines(lang / "topo", [*lines, "</Topology>"])


def write_phone_lang(work: Work, lang: Path, phones: Iterable[str], silence: str, optional_silence: bool) -> None:
    """Three left-to-right states a phone. With `optional_silence`, silence need not be in the transcripts."""
    others = sorted(set(phones) - {silence})
    if reserved := [phone for phone in others if phone in ("<eps>", "#0", "#1")]:
        raise Error(f"{reserved[0]} means something else to Kaldi, and cannot be a phone; rename it in the transcripts")
    phones = [silence, *others]
    lists = PhoneLists(lang, [*phones, "#0", "#1"], [*phones, "#0"])
    for name in "silence", "optional_silence", "context_indep":
        lists.write(f"phones/{name}", [silence], csl=True)
    lists.write("phones/nonsilence", others, csl=True)
    lists.write("phones/disambig", ["#0", "#1"], csl=True)
    lists.write("phones/sets", phones)
    lists.write("phones/roots", [f"shared split {phone}" for phone in phones], skip=2)
    lists.write("phones/extra_questions", [silence, " ".join(others)])
    entries = [(phone, [phone]) for phone in phones]
    lists.write_words([("<eps>", [silence]), *entries] if optional_silence else entries, unknown=silence)
    number = lists.phones  # a phone has the same number as a word
    write_topology(lang, {" ".join(number[phone] for phone in phones): left_to_right()})

    for name, marked in ("L.fst", False), ("L_disambig.fst", True):
        # State 0 is before an optional silence and state 1 after it. #1 tells that silence from the word.
        loop = int(optional_silence)
        arcs = [f"{loop} 0 {number[phone]} {number[phone]}" for phone in phones] + [str(loop)]
        if optional_silence:
            mark, half = number["#1" if marked else "<eps>"], math.log(2)
            arcs = [f"0 1 0 0 {half}", f"0 2 {number[silence]} 0 {half}", f"2 1 {mark} 0", *arcs]
        if marked:
            arcs.append(f"{loop} {loop} {number['#0']} {number['#0']}")
        compile_fst(work, arcs, lang / name, "olabel")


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
        raise Error(f"the transcripts have {len(counts)} symbols, too many for phones; for words, give --units words")
    total, arcs = counts.total(), []
    for before in sorted(counts):
        for word in sorted(counts):
            share = pairs[before, word] + followers[before] * counts[word] / total
            cost = -math.log(share / (counts[before] + followers[before]))
            arcs.append(f"{before} {word} {word} {word} {cost}" if word else f"{before} {cost}")
    compile_fst(work, arcs, lang / "G.fst", "ilabel")


def silent_words(folder: Path) -> set[str]:
    """The words of a lang or graph directory that are silence phones, or that spell out the optional silence."""
    if not (folder / "phones/silence.csl").exists() or not (folder / "phones.txt").exists():
        return set()
    numbers = read_text(folder / "phones/silence.csl").strip().split(":")
    silent = {phone for phone, number in read_table(folder / "phones.txt").items() if number in numbers}
    lexicon, optional = folder / "phones/align_lexicon.txt", folder / "phones/optional_silence.txt"
    if lexicon.exists() and optional.exists():
        name = read_text(optional).strip()
        silent |= {row[0] for _, row in read_rows(lexicon) if row[2:] in ([name], [f"{name}_S"])}
    return silent & set(read_table(folder / "words.txt")) - {"<eps>"}
