"""A lang directory of words, as Kaldi's utils/prepare_lang.sh lays it out."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ..core.files import write_lines
from ..core.step import Work
from .lang import PhoneLists, compile_fst, left_to_right, write_topology

Lexicon = dict[str, dict[tuple[str, ...], float]]  # each word's pronunciations, with their probabilities
SILENCE, NOISE = "sil", "spn"
PLACES = {"_B": "begin", "_E": "end", "_I": "internal", "_S": "singleton"}


def placed(phones: Sequence[str]) -> list[str]:
    """Each phone marked with its place in the word, from which word times are found."""
    if len(phones) == 1:
        return [f"{phones[0]}_S"]
    return [f"{phones[0]}_B", *(f"{phone}_I" for phone in phones[1:-1]), f"{phones[-1]}_E"]


def write_word_lang(work: Work, lang: Path, lexicon: Lexicon, unknown: str, more_phones: Iterable[str] = ()) -> None:
    spoken = {phone for found in lexicon.values() for phones in found for phone in phones} | set(more_phones)
    silent = [[phone, *(phone + place for place in PLACES)] for phone in (SILENCE, NOISE)]
    groups: dict[str, list[str]] = {}  # AH0 and AH1 share a tree, which may then tell them apart
    for phone in sorted(spoken - {SILENCE, NOISE}):
        groups.setdefault(re.sub(r"(?<=\D)\d+$", "", phone), []).extend(phone + place for place in PLACES)
    silence, speech = ([phone for group in each for phone in group] for each in (silent, groups.values()))
    entries = [(word, placed(phones), p) for word in sorted(lexicon) for phones, p in lexicon[word].items()]
    # Homophones need a mark each, to keep the graph deterministic. No word is another's prefix, as its end is marked.
    alike = Counter(tuple(phones) for _, phones, _ in entries)
    marks = [f"#{number}" for number in range(max(alike.values()) + 2)]

    lists = PhoneLists(lang, [*silence, *speech, *marks], [*sorted(lexicon), "#0", "<s>", "</s>"])
    lists.write("phones/silence", silence, csl=True)
    lists.write("phones/context_indep", silence, csl=True)
    lists.write("phones/nonsilence", speech, csl=True)
    lists.write("phones/optional_silence", [SILENCE], csl=True)
    lists.write("phones/disambig", marks, csl=True)
    sets = [" ".join(group) for group in (*silent, *groups.values())]
    lists.write("phones/sets", sets)
    lists.write("phones/roots", [f"shared split {row}" for row in sets], skip=2)
    questions: dict[str, list[str]] = {"silence": silence}
    for phone in speech:
        questions.setdefault(phone[-2:], []).append(phone)
        if stress := re.search(r"(?<=\D)\d+(?=_.$)", phone):
            questions.setdefault(stress[0], []).append(phone)
    lists.write("phones/extra_questions", [" ".join(group) for group in questions.values()])
    places = {phone: PLACES.get(phone[-2:], "nonword") for phone in (*silence, *speech)}
    write_lines(lang / "phones/word_boundary.txt", (f"{phone} {place}" for phone, place in places.items()))
    write_lines(
        lang / "phones/word_boundary.int", (f"{lists.phones[phone]} {place}" for phone, place in places.items())
    )
    lists.write_words([("<eps>", [SILENCE]), *((word, phones) for word, phones, _ in entries)], unknown)
    write_topology(lang, {
        " ".join(lists.phones[phone] for phone in speech): left_to_right(),
        " ".join(lists.phones[phone] for phone in silence): _any_order(),
    })  # fmt: skip
    compile_lexicon(work, lang / "L.fst", entries, lists.phones, lists.words)
    used = Counter[tuple[str, ...]]()
    for _, phones, _ in entries:
        if alike[key := tuple(phones)] > 1:
            used[key] += 1
            phones.append(f"#{used[key]}")
    compile_lexicon(work, lang / "L_disambig.fst", entries, lists.phones, lists.words, marks[-1])


def _any_order() -> list[dict[int, float]]:
    """Five states, whose middle three follow one another freely: pauses and noises have no fixed course."""
    middle = dict.fromkeys((1, 2, 3, 4), 0.25)
    return [dict.fromkeys((0, 1, 2, 3), 0.25), middle, middle, middle, {4: 0.75, 5: 0.25}]


def compile_lexicon(
    work: Work, target: Path, entries: Iterable[tuple[str, Sequence[str], float]], phones: Mapping[str, str],
    words: Mapping[str, str], silence_mark: str | None = None, silence: str = SILENCE,
) -> None:  # fmt: skip
    """From phones to words. State 0 is before an optional silence, and state 1 after it."""
    half, states = math.log(2), 3
    arcs = [f"0 1 0 0 {half}", f"0 2 {phones[silence]} 0 {half}", f"2 1 {phones[silence_mark or '<eps>']} 0", "1"]
    for word, spoken, probability in entries:
        path = [1, *range(states, states + len(spoken) - 1), 0]
        states += len(spoken) - 1
        for place, phone in enumerate(spoken):
            output = "0" if place else f"{words[word]} {-math.log(probability) + 0}"
            arcs.append(f"{path[place]} {path[place + 1]} {phones[phone]} {output}")
    if silence_mark:  # lets the grammar's back-off symbol through
        arcs.append(f"1 1 {phones['#0']} {words['#0']}")
    compile_fst(work, arcs, target, "olabel")
