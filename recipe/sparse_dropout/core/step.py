"""Steps that run only when their inputs have changed, and whose outputs appear only when whole.

A step builds in `<dir>/unfinished`, then moves its files into place and writes a stamp (see stamp.py).
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

from .errors import Error, some
from .files import ASIDE, digest, files_in, fingerprint, locked, move_aside
from .progress import say
from .stamp import Stamp

RUN_LOCK = ".run.lock"


@dataclass(frozen=True)
class Resources:
    """How to compute. None of it is an input of a step."""

    nj: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))
    cmd: str = ""
    device: str = "auto"
    tensorboard: Path | None = None


@dataclass(frozen=True)
class Work:
    """Where a running step writes."""

    out: Path  # moved into place on success
    tmp: Path  # emptied before each try
    keep: Path  # outlives an interruption: checkpoints
    log: Path
    resources: Resources

    @classmethod
    def under(cls, root: Path, log: Path, resources: Resources) -> "Work":
        work = cls(root / "out", root / "tmp", root / "keep", log, resources)
        for folder in work.out, work.tmp:
            shutil.rmtree(folder, ignore_errors=True)
        for folder in work.out, work.tmp, work.keep, log:
            folder.mkdir(parents=True, exist_ok=True)
        return work

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.tmp))


@contextmanager
def temporary_work(resources: Resources) -> Iterator[Work]:
    """For commands with no output directory. Only a log that an error names stays behind."""
    log, named = Path(tempfile.mkdtemp(prefix="sparse-dropout-log-")), False
    try:
        with tempfile.TemporaryDirectory(prefix="sparse-dropout-") as root:
            yield Work.under(Path(root), log, resources)
    except Error as error:
        named = str(log) in str(error)
        raise
    finally:
        if not named:
            shutil.rmtree(log)


@dataclass(frozen=True, kw_only=True)
class Step:
    """A subclass adds its arguments as fields, and says what it reads and how it makes its files."""

    dir: Path

    kind: ClassVar[str]
    guest: ClassVar[bool] = False  # the directory may hold anyone's files
    editable: ClassVar[bool] = False  # users may edit the outputs; later steps then see changed inputs
    displaces: ClassVar[bool] = False  # someone else's file of the same name is set aside, and is not an error

    def inputs(self) -> dict[str, object]:
        """All that the outputs depend on, by name. Called once earlier steps have run. A value may be a function."""
        raise NotImplementedError

    def make(self, work: Work) -> None:
        """Write the outputs into `work.out`."""
        raise NotImplementedError

    def source(self) -> dict[str, str]:
        """Digests of library code that users are expected to edit, by release: an upgrade is not an edit."""
        return {}

    @property
    def name(self) -> str:
        return self.kind

    @property
    def title(self) -> str:
        return self.name

    @property
    def stamp_path(self) -> Path:
        return self.dir / f"{self.name}.stamp.json"

    def stamp(self) -> Stamp:
        return Stamp.read(self.stamp_path)

    def _fingerprints(self, ignoring: Sequence[str] = ()) -> dict[str, str]:
        wanted = {name: value for name, value in self.inputs().items() if name not in ignoring}
        return {name: fingerprint(value() if callable(value) else value) for name, value in wanted.items()}

    def why_stale(self, ignoring: Sequence[str] = ()) -> str | None:
        if self.stamp().inputs is None:  # its inputs may not exist yet
            return "it has not been made"
        return self._why_stale(self._fingerprints(ignoring), ignoring)

    def _why_stale(self, inputs: dict[str, str], ignoring: Sequence[str] = ()) -> str | None:
        stamp = self.stamp()
        if stamp.inputs is None:
            return "it has not been made"
        names = [name for name in inputs | stamp.inputs if name not in ignoring]
        if changed := [name for name in names if stamp.inputs.get(name) != inputs.get(name)]:
            return f"{', '.join(changed)} changed"
        if self._was_edited_since(stamp):
            return "the library's code for it was edited"
        for name in stamp.files:
            if not (self.dir / name).is_file() or not (self.editable or stamp.is_as_written(name)):
                return f"{name} is missing or altered"
        return None

    def _was_edited_since(self, stamp: Stamp) -> bool:
        return any(stamp.source.get(release, now) != now for release, now in self.source().items())

    def _note_source(self, stamp: Stamp) -> None:
        """What an earlier release made is kept, and counts from now on as made by this one's code."""
        if not stamp.source.keys() >= self.source().keys():
            with suppress(OSError):
                replace(stamp, source=self.source()).write()

    def check_ownership(self) -> None:
        if self.guest or not self.dir.exists():
            return
        others = set(os.listdir(self.dir)) - {".lock", RUN_LOCK, ASIDE, f"{self.stamp_path.name}.partial"}
        # The stamp is looked for last, because another run may be starting here and writes it first.
        if others and not self.stamp_path.exists():
            raise Error(f"{self.dir} exists and was not made by this step; move it away or choose another directory")

    def run(self, resources: Resources, before: Callable[[], object] = lambda: None) -> bool:
        """Returns whether there was anything to do. If there is, `before` is called first."""
        self.check_ownership()
        inputs = self._fingerprints()  # bad inputs stop us before a directory is made
        if not self._why_stale(inputs):
            self._note_source(self.stamp())
            return False
        before()
        self.dir.mkdir(parents=True, exist_ok=True)
        with locked(self.dir / ".lock"):
            if not (reason := self._why_stale(inputs)):  # the run that we waited for has made it
                return False
            if not self.stamp_path.exists():
                self.stamp().write()
            say(f"{self.dir}: {self.title}" + ("" if self.stamp().inputs is None else f" again, as {reason}"))
            start, source = time.monotonic(), self.source()
            root = self.dir.absolute() / "unfinished" / f"{self.name}.{fingerprint(inputs)}"
            if self._was_edited_since(Stamp.read(root / "started.json")):  # its checkpoint is of the old code
                shutil.rmtree(root)
            work = Work.under(root, self.dir.absolute() / "log", resources)
            self._note_source(Stamp.read(root / "started.json"))
            try:
                self.make(work)
            finally:
                shutil.rmtree(work.tmp, ignore_errors=True)
            files = self._publish(work)
            seconds, place = time.monotonic() - start, fingerprint(str(self.dir.resolve()))
            Stamp(self.stamp_path, files=files, inputs=inputs, source=source, place=place, seconds=seconds).write()
            # Only now: an option forgotten on resuming must not cost the checkpoint that it belongs to.
            for attempt in root.parent.glob(f"{self.name}.*"):
                shutil.rmtree(attempt)
            with suppress(OSError):
                root.parent.rmdir()
        return True

    def _publish(self, work: Work) -> dict[str, str]:
        if not self.guest:  # the old lattices' scores go first, since best paths write files of the same names
            self._discard_all("score.stamp.json")
        stamp, new = self.stamp(), {name: digest(work.out / name) for name in files_in(work.out)}
        present = {name for name in new if os.path.lexists(self.dir / name)}
        # A file that is already right stays, and so does a user's edit of one that we would write the same again.
        staying = {name for name in present if (self.dir / name).is_file() and digest(self.dir / name) == new[name]}
        if self.editable:
            staying |= {name for name in present if stamp.files.get(name) == new[name]}
            self._refuse_to_undo_edits(stamp, sorted(present - staying))
        theirs = sorted(present - staying - stamp.names)
        if theirs and not self.displaces:
            raise Error(f"{self.dir / theirs[0]} exists and was not made by this step; move it away")
        move_aside(self.dir, theirs, "was not made by this step")
        if not self.guest:  # old decodings must not lie beside a new model
            self._discard_all("*/score.stamp.json")
            self._discard_all("*/decode.stamp.json")
        stamp.discard(keeping=staying)
        replace(self.stamp(), coming=new).write()
        for name in new.keys() - staying:
            (self.dir / name).parent.mkdir(parents=True, exist_ok=True)
            (work.out / name).replace(self.dir / name)
        return new

    def _discard_all(self, pattern: str) -> None:
        for path in self.dir.glob(pattern):
            Stamp.read(path).discard()

    def _refuse_to_undo_edits(self, stamp: Stamp, replaced: list[str]) -> None:
        if edited := [name for name in replaced if stamp.files.get(name) and not stamp.is_as_written(name)]:
            raise Error(
                f"you have edited {some([str(self.dir / name) for name in edited])}, and what it is made from has "
                "changed since. Move your version away and run again; you can then edit the new one, or put yours back"
            )

    def discard(self) -> None:
        if self.stamp_path.exists():
            self.stamp().discard()
