"""speechocean762 as it is published (Zhang et al., 2021), for phone recognition.

The labels are the corpus's own phone sequences without stress. Dev and test are 20 speakers each from its test set.
"""

import re
from pathlib import Path

from ..core.errors import Error, some
from ..core.files import read_table, write_table
from ..kaldi.data import DataDir, write_speakers

HELD_OUT = {
    "dev": "0049 0113 0133 0157 0765 0981 1046 1050 1334 1420 1503 3631 5072 5406 6067 8068 9101 9558 9631 9647",
    "test": "0044 0092 0736 1156 1404 1465 1501 2007 2027 2031 2892 2897 3007 3214 5015 9107 9553 9622 9623 9635",
}
SIZES = {"train": 2500, "dev": 400, "test": 400}
LISTS = "resource/text-phone", *(f"{part}/{name}" for part in ("train", "test") for name in ("utt2spk", "wav.scp"))


def prepare(root: Path, out: Path) -> None:
    words: dict[str, dict[int, str]] = {}
    for key, phones in read_table(root / "resource/text-phone").items():
        utterance, _, position = key.partition(".")
        if not position.isdecimal():
            raise Error(f"{root / 'resource/text-phone'}: {key} is not an utterance and a word's place; copy it again")
        words.setdefault(utterance, {})[int(position)] = re.sub(r"\d|_[BEIS]", "", phones).lower()
    for name, size in SIZES.items():
        source = DataDir(root / ("train" if name == "train" else "test"))
        wavs = source.matched("wav.scp", read_table(source.path / "wav.scp"))
        chosen = {key: s for key, s in source.utt2spk.items() if name == "train" or s in HELD_OUT[name].split()}
        if len(chosen) != size:
            raise Error(f"{source} gives {len(chosen)} utterances for {name}, not {size}; copy the corpus again")
        if missing := [key for key in chosen if key not in words or not (root / wavs[key]).is_file()]:
            raise Error(f"{root} lacks the audio or the phones of {some(missing)}; copy the corpus again")
        ids = {key: f"s{speaker}_{key}" for key, speaker in chosen.items()}
        write_speakers(out / name, {ids[key]: f"s{speaker}" for key, speaker in chosen.items()})
        write_table(out / name / "wav.scp", {ids[key]: root / wavs[key] for key in chosen})
        write_table(out / name / "text", {ids[k]: " ".join(p for _, p in sorted(words[k].items())) for k in chosen})
