"""The audio of a data directory's utterances: wav.scp's files and commands, cut by `segments`."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import Error
from ..core.files import fields, read_table, write_table
from ..core.step import Work
from .data import DataDir
from .jobs import run, sh

if TYPE_CHECKING:
    from numpy import ndarray

    from .audio import Recording

MAX_OVERSHOOT = 0.5  # seconds by which a segment may pass its recording's end, as in Kaldi


@dataclass(frozen=True)
class Segment:
    recording: str
    start: float = 0.0
    end: float = -1.0  # the recording's
    channel: int | None = None


@dataclass(frozen=True)
class Wavs:
    data: DataDir

    @cached_property
    def entries(self) -> dict[str, str]:
        return self.data.scp("wav.scp")

    @cached_property
    def segments(self) -> dict[str, Segment]:
        if not self.data.has("segments"):
            return {key: Segment(key) for key in self.data.matched("wav.scp", self.entries)}
        table = self.data.matched("segments", read_table(self.data.path / "segments"))
        return {key: self._segment(key, line) for key, line in table.items()}

    def _segment(self, key: str, line: str) -> Segment:
        where = f"{self.data.path / 'segments'}: {key}"
        try:
            recording, start, end, *channel = fields(line)
            segment = Segment(recording, float(start), float(end), *map(int, channel))
        except (ValueError, TypeError):
            raise Error(f"{where} should be followed by a recording, a start and an end in seconds") from None
        if recording not in self.entries:
            raise Error(f"{where} is in recording {recording}, which wav.scp lacks")
        if not (0 <= segment.start <= segment.end < 1e9 or (segment.end == -1 and 0 <= segment.start < 1e9)):
            raise Error(f"{where} runs from {start} to {end}; it should start at 0 or later, and then end")
        return segment

    def inputs(self) -> list[object]:
        return [self.data.contents("wav.scp"), self.segments]

    def write_subset(self, out: Path, keys: Sequence[str]) -> None:
        recordings = {self.segments[key].recording for key in keys}
        write_table(out / "wav.scp", {recording: self.entries[recording] for recording in recordings})
        if self.data.has("segments"):
            segments = read_table(self.data.path / "segments")
            write_table(out / "segments", {key: segments[key] for key in keys})

    def write_subset_if_found(self, out: Path, keys: Sequence[str]) -> None:
        """For data that has features already. Its audio is often long gone, and only an encoder would miss it."""
        if self.data.has("wav.scp"):
            with suppress(Error):
                self.write_subset(out, keys)

    @contextmanager
    def opened(self, work: Work, recording: str, lowest_rate: float = 0) -> Iterator["Recording"]:
        from . import audio

        entry, name = self.entries[recording], f"{recording} of {self.data}"
        if not entry.endswith("|") and not re.search(r":\d+$", entry):
            with audio.opened(Path(entry), lowest_rate, f"{name} ({entry})") as file:
                yield file
            return
        command = entry[:-1] if entry.endswith("|") else sh("wav-copy {} -", entry)
        with tempfile.NamedTemporaryFile(dir=work.tmp) as spool:
            log = f"wav_{Path(spool.name).name}"
            try:
                run(work, log, f"{{ {command}\n}}" + sh(" >{}", spool.name))
            except Error as error:
                hint = "Mend the command, or name the file itself in wav.scp: we read WAV, FLAC, SPHERE and more"
                cause = str(error).removeprefix(f"{log} failed: ")
                raise Error(f"the command for {name} failed. {hint}\n{cause}") from None
            (work.log / f"{log}.log").unlink()
            with audio.opened(Path(spool.name), lowest_rate, name) as file:
                yield file

    def read(
        self, work: Work, keys: Sequence[str], lowest_rate: float = 0, channel: int | None = None
    ) -> Iterator[tuple[str, "ndarray", int]]:
        """Each utterance with its samples and their rate, recording by recording."""
        ordered = sorted(keys, key=lambda key: (self.segments[key].recording, self.segments[key].start))
        for recording, group in groupby(ordered, lambda key: self.segments[key].recording):
            with self.opened(work, recording, lowest_rate) as file:
                if not file.length:
                    raise Error(f"{file.name} holds no audio")
                for key in group:
                    segment, duration = self.segments[key], file.length / file.rate
                    if segment.start >= duration or segment.end > duration + MAX_OVERSHOOT:
                        raise Error(f"segment {key} lies beyond the end of {file.name}, at {duration:.2f} s")
                    if (first := round(segment.start * file.rate)) != file.file.tell():
                        file.file.seek(first)
                    count = -1 if segment.end < 0 else max(1, round(segment.end * file.rate) - first)
                    yield key, file.read(count, channel if segment.channel is None else segment.channel), file.rate
