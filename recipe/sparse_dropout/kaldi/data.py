"""Kaldi data directories."""

import glob
import os
import random
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from ..core.errors import Error, some
from ..core.files import digest, fields, read_table, require, write_table
from .jobs import folders_entered, named_words, sh

ENTRY = re.compile(r"(.*?)((?::\d+)?(?:\[[\d:,]*\])?)")  # a file, then an offset and a row range


@dataclass(frozen=True)
class DataDir:
    """Kaldi is handed tables that we have read and rewritten, so their order and line endings do not matter."""

    path: Path
    shown: Path | None = None  # its name in messages, if it is a draft

    def __str__(self) -> str:
        return str(self.shown or self.path)

    @cached_property
    def utt2spk(self) -> dict[str, str]:
        require(self.path, "a Kaldi data directory", "utt2spk")
        table = read_table(self.path / "utt2spk")
        if not table:
            raise Error(f"{self.path / 'utt2spk'} lists no utterances")
        if bad := [utterance for utterance, speaker in table.items() if len(fields(speaker)) != 1]:
            raise Error(f"{self.path / 'utt2spk'}: {some(bad)} should be followed by one speaker")
        return dict(sorted(table.items()))

    @cached_property
    def text(self) -> dict[str, list[str]]:
        require(self.path, "a data directory with transcripts", "text")
        return {key: fields(line) for key, line in self.matched("text", read_table(self.path / "text")).items()}

    @cached_property
    def feats(self) -> dict[str, str]:
        require(self.path, "a data directory with features", "feats.scp")
        return self.matched("feats.scp", self.scp("feats.scp"))

    def has(self, name: str) -> bool:
        return (self.path / name).exists()

    def matched(self, name: str, table: dict[str, str]) -> dict[str, str]:
        """The table, which must list just the utterances of utt2spk: a set that shrinks unnoticed scores wrongly."""
        if odd := sorted(table.keys() ^ self.utt2spk.keys()):
            raise Error(
                f"{self.path}: {name} and utt2spk must list the same utterances, but only one has {some(odd)}; "
                "mend the lists (utils/fix_data_dir.sh drops such utterances)"
            )
        return dict(sorted(table.items()))

    @cached_property
    def root(self) -> Path:
        """The setup's top directory: the parent of the nearest `data*` above us."""
        here = Path(os.path.abspath(self.path))
        return next((folder.parent for folder in here.parents if folder.name.startswith("data")), Path.cwd())

    @property
    def command_prefix(self) -> str:
        return sh("cd {} && ", self.root)

    def scp(self, name: str) -> dict[str, str]:
        """A script file whose entries work from any directory."""

        @cache
        def locate(file: str) -> Path:
            for base in self.root, Path.cwd():
                if (base / file).is_file():
                    return base / file
            raise Error(f"{self.path / name} names {file!r}, which does not exist (looked from {self.root})")

        def anchored(entry: str) -> str:
            if entry.endswith("|"):
                return self.command_prefix + entry
            file, rest = _split(entry)
            return f"{locate(file)}{rest}"

        return {key: anchored(entry) for key, entry in read_table(self.path / name).items()}

    @cached_property
    def content(self) -> Callable[[str], str]:
        """An entry with a digest for its file's name: equal where the data are equal, wherever they lie."""
        file_digest = cache(lambda file: digest(Path(file)))

        def content(entry: str) -> str:
            if not entry.endswith("|"):
                return file_digest(_split(entry)[0]) + _split(entry)[1]
            # A command stands for its text and the files that it names: we cannot see what else it reads.
            command = entry.removeprefix(self.command_prefix)
            words = sorted(named_words(command))
            folders = [self.root, *(self.root / name for name in folders_entered(command))]
            patterns = (os.path.join(glob.escape(str(folder)), word) for folder in folders for word in words)
            paths = [
                *(str(folder / word) for folder in folders for word in words),
                *(p for each in patterns for p in glob.glob(each)),
            ]
            named = sorted(set(filter(os.path.isfile, paths)))
            return " ".join([command, *map(file_digest, named)])

        return content

    def contents(self, name: str) -> dict[str, str]:
        return {key: self.content(entry) for key, entry in self.scp(name).items()}

    def write_subset(self, out: Path, keys: Sequence[str]) -> None:
        """Lists for some of the utterances, which point to the same archives."""
        write_speakers(out, utt2spk := {key: self.utt2spk[key] for key in keys})
        write_table(out / "feats.scp", {key: self.feats[key] for key in keys})
        write_table(out / "text", {key: " ".join(self.text[key]) for key in keys})
        if self.has("cmvn.scp"):
            speakers = set(utt2spk.values())
            write_table(out / "cmvn.scp", {s: entry for s, entry in self.scp("cmvn.scp").items() if s in speakers})

    def feature_inputs(self) -> list[object]:
        require(self.path, "a data directory with features", "feats.scp")
        return [self.utt2spk, *(self.contents(name) for name in ("feats.scp", "cmvn.scp") if self.has(name))]


def _split(entry: str) -> tuple[str, str]:
    match = ENTRY.fullmatch(entry)
    assert match
    return match[1], match[2]


def write_speakers(folder: Path, utt2spk: Mapping[str, str]) -> None:
    speakers: dict[str, list[str]] = {}
    for utterance in sorted(utt2spk):
        speakers.setdefault(utt2spk[utterance], []).append(utterance)
    write_table(folder / "utt2spk", utt2spk)
    write_table(folder / "spk2utt", {speaker: " ".join(utterances) for speaker, utterances in speakers.items()})


def shards(keys: Sequence[str], each: int) -> list[Sequence[str]]:
    """Their number is set by the data and not by --nj, because sums depend on how they are split."""
    count = min(len(keys), 64, 2 * max(1, round(len(keys) / each / 2)))
    return [keys[len(keys) * i // count : len(keys) * (i + 1) // count] for i in range(count)]


def mixed_shards(keys: Sequence[str], each: int) -> list[list[str]]:
    """Each is a fair sample. Every Nth utterance is not, where all speakers read the same prompts."""
    return [sorted(part) for part in shards(random.Random(0).sample(keys, len(keys)), each)]
