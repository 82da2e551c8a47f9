"""A Kaldi setup as a corpus: its data directories, with their own features and feature options."""

import re
from collections.abc import Iterable
from pathlib import Path

from ..core.errors import Error
from ..core.files import digest, digests, read_table, write_lines, write_table
from ..core.step import Work
from ..kaldi.data import DataDir, write_speakers
from ..kaldi.features import Features
from ..kaldi.frontend import DEFAULTS, IMPORTED, FrontEnd
from ..kaldi.lang import silent_words
from ..kaldi.options import read_options
from ..kaldi.wavs import Wavs
from .parts import divide
from .record import SETS

FEWEST_PHONES, MOST_PHONES = 10, 200
SHORT_NAME, MOSTLY = 3, 0.85  # most phones have names of up to three characters, and most words do not


def _conf_name(kind: str) -> str:
    return "imported.conf" if kind == "mfcc" else f"imported_{kind}.conf"


def imported_front_end(folder: Path) -> FrontEnd | None:
    """The corpus's own feature options, in a data directory of ours."""
    paths = {kind: folder / _conf_name(kind) for kind in DEFAULTS}
    return next((FrontEnd(read_options(path), kind) for kind, path in paths.items() if path.exists()), None)


def signatures(root: Path) -> object:
    names = "utt2spk", "text", "feats.scp", "wav.scp", "segments", *(f"conf/{kind}.conf" for kind in DEFAULTS)
    lang = [digest(path) for path in sorted((root / "data/lang").glob("**/*")) if path.is_file()]
    return [digests(root / "data" / name, *names) for name in SETS], digests(root, "conf/mfcc.conf"), lang


def import_sets(work: Work, root: Path) -> tuple[list[str], float | None]:
    """Write work.out/{train,dev,test}. Returns notes for the table, and the audio's rate if the setup names none."""
    given = {name: DataDir(root / "data" / name) for name in SETS if name == "train" or (root / "data" / name).exists()}
    keys, notes = divide({name: data.utt2spk for name, data in given.items()})
    front_end, with_feats = _choose_features(work, given)
    for name, chosen in keys.items():
        source, out = given.get(name, given["train"]), work.out / name
        write_speakers(out, {key: source.utt2spk[key] for key in chosen})
        write_table(out / "text", {key: " ".join(source.text[key]) for key in chosen})
        if source in with_feats:
            write_table(out / IMPORTED, {key: source.feats[key] for key in chosen})
            Wavs(source).write_subset_if_found(out, chosen)
        else:
            Wavs(source).write_subset(out, chosen)
        if front_end:
            write_lines(out / _conf_name(front_end.kind), front_end.options)
    if front_end or with_feats:
        return notes, None
    wavs = Wavs(given["train"])
    with wavs.opened(work, next(iter(wavs.segments.values())).recording) as first:
        return notes, first.rate


def _choose_features(work: Work, sets: dict[str, DataDir]) -> tuple[FrontEnd | None, list[DataDir]]:
    """The options for all sets, and the sets whose own features are used. All must be made alike."""
    for data in sets.values():
        if not data.has("feats.scp") and not data.has("wav.scp"):
            raise Error(f"{data} has neither feats.scp nor wav.scp")
    made = {
        data: FrontEnd.of(data, next(Features(data).read(work))[1].shape[1])
        for data in sets.values()
        if data.has("feats.scp")
    }
    wanted = next(iter(made.values())) if made else FrontEnd.of(sets["train"])
    unlike = [data for data, its in made.items() if its and wanted and its.differences(wanted)]
    if len(made) == len(sets) and not unlike:
        return wanted, list(made)
    if all(data.has("wav.scp") for data in sets.values()):  # the surest way to have them alike
        return wanted, []
    if not wanted:
        raise Error(
            f"{next(iter(made))} has features whose options are not recorded, so we cannot make the other sets' alike; "
            "compute them all with your scripts, or put the options in conf/mfcc.conf"
        )
    for data in unlike:
        if (its := made[data]) and not data.has("wav.scp"):
            raise Error(
                f"{data} has other features than {next(iter(made))}: {its.differences(wanted)}; make them alike"
            )
    return wanted, [data for data in made if data not in unlike]


def units_of_lang(lang: Path) -> str:
    """Phones, if the lang's words are its phones."""
    phones = {re.sub(r"_[BEIS]$", "", phone).lower() for phone in read_table(lang / "phones.txt")}
    words = [word.lower() for word in set(read_table(lang / "words.txt")) - silent_words(lang) if word[0] not in "<#!"]
    return "phones" if sum(word in phones for word in words) >= MOSTLY * len(words) else "words"


def units_of_text(tokens: Iterable[str], where: Path) -> str:
    names = {re.sub(r"(?<=\D)\d$|_[BEIS]$", "", token) for token in tokens}
    if len(names) > MOST_PHONES:
        return "words"
    if len(names) >= FEWEST_PHONES and sum(len(name) <= SHORT_NAME for name in names) >= MOSTLY * len(names):
        return "phones"
    raise Error(f"the {len(names)} different tokens in {where} could be phones or words; give --units phones or words")
