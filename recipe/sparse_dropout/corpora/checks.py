"""Faults of a data set that would give a wrong error rate."""

import hashlib
from collections.abc import Callable, Collection, Sequence

from ..core.errors import Error, some
from ..core.step import Work
from ..kaldi.data import DataDir
from ..kaldi.features import Features

MOST_IN_ANOTHER_CASE, MOST_UNKNOWN = 0.1, 0.9  # shares of a set's tokens


def check_transcripts(
    data: DataDir, vocabulary: Collection[str], source: str, scored: Callable[[Sequence[str]], list[str]] = list
) -> None:
    """`source` names the vocabulary, and `scored` gives the tokens of a transcript that count."""
    path, texts = data.path / "text", [scored(text) for text in data.text.values()]
    if (empty := sum(not text for text in texts)) > len(texts) / 2:
        raise Error(f"{path} has no words to score against in {empty} of its {len(texts)} utterances")
    tokens, known = [token for text in texts for token in text], {t for word in vocabulary for t in scored([word])}
    unknown, folded = [token for token in tokens if token not in known], {word.casefold() for word in known}
    recased = [token for token in unknown if token.casefold() in folded]
    if len(recased) > MOST_IN_ANOTHER_CASE * len(tokens):
        raise Error(f"{path} has {some(sorted(set(recased)))} in another case than {source}; use the same in both")
    if len(unknown) > MOST_UNKNOWN * len(tokens):
        share = len(unknown) / len(tokens)
        raise Error(f"{share:.0%} of the words in {path} are not in {source}, such as {some(sorted(set(unknown)))}")


def check_disjoint(work: Work, tuned_on: Sequence[DataDir], tests: Sequence[DataDir]) -> None:
    """No recording may be in two sets, unless both are tests. Names say little, as sets may be numbered alike."""
    seen: dict[object, tuple[DataDir, str]] = {}
    for data in [*tuned_on, *tests]:
        marks: dict[object, tuple[DataDir, str]] = {}
        for key, matrix in Features(data).read(work):
            marks[hashlib.sha256(matrix.tobytes()).digest()] = data, key
            # Features that were computed twice differ by their dither.
            marks[key, len(matrix), data.has("text") and tuple(data.text[key])] = data, key
        if shared := {marks[mark][1]: seen[mark] for mark in marks.keys() & seen.keys()}:
            other, twin = shared[min(shared)]
            raise Error(
                f"{len(shared)} utterances of {data} are also in {other} ({some(sorted(shared))}; the first is {twin} "
                "there), so their error rate would mean nothing; take them out of one of the two"
            )
        if data not in tests:
            seen |= marks


def shared_speakers_note(train: DataDir, others: Sequence[DataDir]) -> list[str]:
    heard = set(train.utt2spk.values())
    counts = {data.path.name: (len(heard & (its := set(data.utt2spk.values()))), len(its)) for data in others}
    found = [f"{shared} of {total} in {name}" for name, (shared, total) in counts.items() if shared]
    return [f"Speakers who are also in the training set: {', '.join(found)}."] if found else []
