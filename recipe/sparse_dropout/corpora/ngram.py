"""Language models in ARPA format: reading a user's, and estimating one."""

import gzip
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from ..core.errors import Error
from ..core.files import fields

START, END = "<s>", "</s>"
ORDER, DISCOUNT = 3, 0.75

Words = tuple[str, ...]
Entry = tuple[float, Words, float | None]  # log10 probability, words, log10 back-off weight


def read_arpa(path: Path) -> Iterator[Entry]:
    """Refuses a malformed or incomplete file, because the probabilities that were left would not add up."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            yield from _entries(path, enumerate(map(fields, file), 1))
    except UnicodeDecodeError:
        raise Error(f"{path} is not UTF-8 text; give an ARPA file, saved as UTF-8") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise Error(f"{path} is damaged or cut short; copy it again") from None


def _entries(path: Path, rows: Iterator[tuple[int, list[str]]]) -> Iterator[Entry]:
    if not any(row == ["\\data\\"] for _, row in rows):
        raise Error(f"{path} is not an ARPA language model: it has no \\data\\ line")
    order, promised, found = 0, dict[int, int](), Counter[int]()
    for number, row in rows:
        if row == ["\\end\\"]:
            if wrong := [n for n in {*promised, *found} if found[n] != promised.get(n)]:
                n = min(wrong)
                raise Error(f"{path} has {found[n]} {n}-grams, and its header says {promised.get(n, 0)}")
            return
        if len(row) == 1 and (heading := re.fullmatch(r"\\(\d+)-grams:", row[0])):
            order = int(heading[1])
        elif not order and (count := re.fullmatch(r"ngram(\d+)=(\d+)", "".join(row))):
            promised[int(count[1])] = int(count[2])
        elif row:
            try:
                figures = [max(float(figure), -99) for figure in (row[0], *row[order + 1 :])]
                if not order or len(row) - order not in (1, 2) or not (figures[0] <= 1e-3 and figures[-1] < 1e9):
                    raise ValueError
            except ValueError:
                wanted = f"a log probability, {order} words and perhaps a back-off weight" if order else "ngram N=COUNT"
                raise Error(f"{path}:{number}: {' '.join(row)[:80]!r} should be {wanted}") from None
            found[order] += 1
            yield figures[0], tuple(row[1 : order + 1]), figures[1] if len(figures) > 1 else None
    raise Error(f"{path} is cut short: it has no \\end\\ line")


def unigrams(path: Path) -> dict[str, float]:
    found = {}
    for probability, words, _ in read_arpa(path):
        if len(words) > 1:
            break
        found[words[0]] = probability
    return found


def respelt(entries: Iterable[Entry], spellings: Mapping[str, str]) -> Iterator[Entry]:
    """Leaves out every n-gram with a word that `spellings` lacks."""
    spellings = {**spellings, START: START, END: END}
    for probability, words, back_off in entries:
        if all(word in spellings for word in words):
            yield probability, tuple(spellings[word] for word in words), back_off


def write_arpa(entries: Iterable[Entry], path: Path) -> None:
    """`entries` come order by order."""
    counts = Counter[int]()
    with (body := path.with_suffix(".body")).open("w", encoding="utf-8") as file:
        for probability, words, back_off in entries:
            if not counts[len(words)]:
                file.write(f"\n\\{len(words)}-grams:\n")
            counts[len(words)] += 1
            file.write(f"{probability:.6f}\t{' '.join(words)}" + ("\n" if back_off is None else f"\t{back_off:.6f}\n"))
    with path.open("w", encoding="utf-8") as file, body.open(encoding="utf-8") as lines:
        file.write("\\data\\\n" + "".join(f"ngram {order}={count}\n" for order, count in counts.items()))
        file.writelines(lines)
        file.write("\n\\end\\\n")


def kneser_ney(transcripts: Iterable[Sequence[str]]) -> list[Entry]:
    """An interpolated Kneser-Ney trigram. Its one fixed discount holds however little text there is."""
    counts = {order: Counter[Words]() for order in range(1, ORDER + 1)}
    for text in transcripts:
        words = START, *text, END
        for end in range(2, len(words) + 1):
            ngram = words[max(0, end - ORDER) : end]
            counts[len(ngram)][ngram] += 1
    for order in range(ORDER, 1, -1):  # a shorter n-gram counts the different words that it follows
        for ngram in counts[order]:
            counts[order - 1][ngram[1:]] += 1
    probabilities: dict[Words, float] = {(START,): 1e-99}
    back_offs: dict[Words, float] = {}
    for order, table in counts.items():
        totals, kinds = Counter[Words](), Counter(ngram[:-1] for ngram in table)
        for ngram, count in table.items():
            totals[ngram[:-1]] += count
        back_offs |= {history: DISCOUNT * kinds[history] / total for history, total in totals.items()}
        for ngram, count in sorted(table.items()):
            shorter = probabilities[ngram[1:]] if order > 1 else 1 / len(table)
            probabilities[ngram] = (count - DISCOUNT) / totals[ngram[:-1]] + back_offs[ngram[:-1]] * shorter
    return [
        (math.log10(probability), ngram, math.log10(back_offs[ngram]) if ngram in back_offs else None)
        for ngram, probability in probabilities.items()
    ]
