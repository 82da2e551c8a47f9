"""Steps that run only when their inputs have changed, and whose outputs appear only when whole.

A step builds in `<dir>/unfinished`, then moves its files into place and writes `<name>.stamp.json`: the inputs it
saw and the files it made. It deletes and replaces only files that its stamp lists.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import Error
from .files import digest, fingerprint, locked, read_json, write_json
from .progress import say


@dataclass(frozen=True)
class Resources:
    """How to compute. None of it is an input of a step."""

    nj: int = field(default_factory=lambda: len(os.sched_getaffinity(0)))
    cmd: str = ""
    device: str = "auto"


@dataclass(frozen=True)
class Work:
    """Where a running step writes."""

    out: Path  # moved into place on success
    tmp: Path  # emptied before each try
    keep: Path  # outlives an interruption: checkpoints
    log: Path
    resources: Resources

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.tmp))


def _work(root: Path, log: Path, resources: Resources) -> Work:
    work = Work(root / "out", root / "tmp", root / "keep", log, resources)
    for folder in work.out, work.tmp:
        shutil.rmtree(folder, ignore_errors=True)
    for folder in work.out, work.tmp, work.keep, log:
        folder.mkdir(parents=True, exist_ok=True)
    return work


@contextmanager
def temporary_work(resources: Resources) -> Iterator[Work]:
    """For commands with no output directory. Only a log that an error names stays behind."""
    log, named = Path(tempfile.mkdtemp(prefix="sparse-dropout-log-")), False
    try:
        with tempfile.TemporaryDirectory(prefix="sparse-dropout-") as root:
            yield _work(Path(root), log, resources)
    except Error as error:
        named = str(log) in str(error)
        raise
    finally:
        if not named:
            shutil.rmtree(log)


@dataclass(frozen=True)
class Step:
    name: str
    dir: Path
    inputs: Callable[[], dict[str, object]]  # called when earlier steps have run; a value may be a function too
    make: Callable[[Work], None]
    finish: Callable[[Work], None] | None = None  # for work that needs the files in their final place
    guest: bool = False  # the directory may hold anyone's files
    editable: bool = False  # users may edit the outputs; later steps then see changed inputs

    @property
    def stamp(self) -> Path:
        return self.dir / f"{self.name}.stamp.json"

    def record(self) -> dict[str, Any]:
        return read_json(self.stamp) if self.stamp.exists() else {"files": {}}

    def _inputs(self, ignoring: Sequence[str] = ()) -> dict[str, str]:
        wanted = {name: value for name, value in self.inputs().items() if name not in ignoring}
        return {name: fingerprint(value() if callable(value) else value) for name, value in wanted.items()}

    def why_stale(self, ignoring: Sequence[str] = ()) -> str | None:
        # The inputs of a step that has never run may not exist yet.
        return self._why_stale(self._inputs(ignoring) if "inputs" in self.record() else {})

    def _why_stale(self, inputs: dict[str, str]) -> str | None:
        record = self.record()
        if "inputs" not in record:
            return "it has not been made"
        if changed := [name for name, value in inputs.items() if record["inputs"].get(name) != value]:
            return f"{', '.join(changed)} changed"
        for name, made in record["files"].items():
            path = self.dir / name
            if not path.exists() or (not self.editable and digest(path) != made):
                return f"{name} is missing or altered"
        return None

    def check_ownership(self) -> None:
        if self.guest or not self.dir.exists() or self.stamp.exists():
            return
        if any(path.name != f"{self.stamp.name}.partial" for path in self.dir.iterdir()):
            raise Error(f"{self.dir} exists and was not made by this step; move it away or choose another directory")

    def run(self, resources: Resources, outdates: "Step | None" = None) -> bool:
        """Returns whether there was anything to do. If there is, the files of `outdates` go first."""
        self.check_ownership()
        inputs = self._inputs()  # bad inputs stop us before a directory is made
        if not self._why_stale(inputs):
            return False
        if outdates:
            outdates.discard()
        self.dir.mkdir(parents=True, exist_ok=True)
        if not self.stamp.exists():
            write_json(self.stamp, {"files": {}})
        with locked(self.dir / ".lock"):
            if not (reason := self._why_stale(inputs)):
                return False
            say(f"{self.dir}: {self.name}" + (f" again, as {reason}" if "inputs" in self.record() else ""))
            start = time.monotonic()
            root = self.dir.absolute() / "unfinished" / f"{self.name}.{fingerprint(inputs)}"
            work = _work(root, self.dir.absolute() / "log", resources)
            try:
                self.make(work)
            finally:
                shutil.rmtree(work.tmp, ignore_errors=True)
            files = {name: "" if self.editable else digest(self.dir / name) for name in self._publish(work)}
            write_json(self.stamp, {"inputs": inputs, "seconds": time.monotonic() - start, "files": files})
            # Only now: an option forgotten on resuming must not cost the checkpoint that it belongs to.
            for attempt in root.parent.glob(f"{self.name}.*"):
                shutil.rmtree(attempt)
            with suppress(OSError):
                root.parent.rmdir()
        return True

    def _publish(self, work: Work) -> list[str]:
        names, ours = _files(work.out), self.record()["files"]
        for name in names:
            if name not in ours and os.path.lexists(self.dir / name):
                raise Error(f"{self.dir / name} exists and was not made by this step; move it away")
        if not self.guest:  # an old model's scores must not lie beside the new one
            for stamp in self.dir.glob("*/decode.stamp.json"):
                _discard(stamp)
        self.discard()
        write_json(self.stamp, {"files": dict.fromkeys(names, "")})
        for name in names:
            (self.dir / name).parent.mkdir(parents=True, exist_ok=True)
            (work.out / name).replace(self.dir / name)
        if self.finish:
            before = set(_files(self.dir))
            work.tmp.mkdir()
            try:
                self.finish(work)
            finally:
                names += [n for n in _files(self.dir) if n not in before and not n.startswith(("log/", "unfinished/"))]
                write_json(self.stamp, {"files": dict.fromkeys(names, "")})
        return names

    def discard(self) -> None:
        if self.stamp.exists():
            _discard(self.stamp)


def _files(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def _discard(stamp: Path) -> None:
    names = read_json(stamp)["files"]
    write_json(stamp, {"files": names})  # no longer current, but still ours if we die halfway
    home = stamp.parent.resolve()
    for name in names:
        if (home / name).parent.resolve().is_relative_to(home):  # the stamp may be someone else's
            (home / name).unlink(missing_ok=True)
    write_json(stamp, {"files": {}})
