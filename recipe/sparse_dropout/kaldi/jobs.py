"""Running Kaldi's programs: quoted, logged, checked, and never outliving us."""

import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

from ..core.errors import Error
from ..core.files import write_lines
from ..core.progress import progress
from ..core.step import Work
from .install import environment

STRICT = "set -eo pipefail"
# A queued job is out of reach of our signals. It ends itself when its script goes, with the rest of our scratch files.
TETHER = """{ while [ -e "$0" ]; do sleep 1; done; kill 0; } </dev/null &>/dev/null &
trap "kill $! 2>/dev/null || true" EXIT"""


def sh(template: str, *values: object) -> str:
    """Fill each {} with its value quoted for the shell. A list or tuple becomes several words."""
    words = (value if isinstance(value, list | tuple) else [value] for value in values)
    # Kaldi takes a relative name such as "-" or "x|" for a stream or a command.
    return template.format(*(shlex.join(str(w.absolute() if isinstance(w, Path) else w) for w in ws) for ws in words))


def may_do_none(command: str) -> str:
    """For callers that count the outputs. Kaldi exits with 1 if no utterance succeeded, and with 255 on an error."""
    return f"{{ {command} || [ $? = 1 ]; }}"


def _words(script: str) -> list[str]:
    try:
        return shlex.split(script)
    except ValueError:
        return []


def named_words(script: str) -> set[str]:
    """Whatever in a script may be the name of a file."""
    return {*_words(script), *re.findall(r"[\w./*?+@%~-]+", script)} - {""}


def folders_entered(script: str) -> list[str]:
    return [word.rstrip(";") for before, word in pairwise(_words(script)) if before.lstrip("(") == "cd"]


class Job:
    """A shell script in a process group of its own.

    A watcher in the group waits on a pipe that only we can write to. When the pipe closes, because we are done or
    because we died, even by SIGKILL, the watcher ends the group.
    """

    def __init__(self, script: str, log: Path, launcher: str | None = None, **streams: Any) -> None:
        self.log = log
        log.write_text("".join(f"# {line}\n" for line in script.split("\n")), encoding="utf-8")
        watched, self._lifeline = os.pipe()
        watcher = f"{{ read -r -u {watched}; kill 0; }} </dev/null &>/dev/null &"
        with log.open("a") as file:
            self.process = subprocess.Popen(
                ["bash", "-c", f"{watcher}\n{STRICT}\n{launcher or script}"],
                **{"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file, **streams},
                env=environment(),
                pass_fds=[watched],
                process_group=0,
            )
        os.close(watched)

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        if self._lifeline >= 0:
            os.close(self._lifeline)
            self._lifeline = -1
        with suppress(BrokenPipeError), self.process:
            pass

    def check(self) -> None:
        if status := self.process.wait():
            lines = self.log.read_text(errors="replace").splitlines()
            lines = [line for line in lines if line.strip() and not line.startswith(("# ", "LOG"))]
            causes = [line for line in lines if re.match(r"ERROR|FATAL|ASSERT|.*No space left", line)]
            cause = (causes or lines[-1:] or [f"exit status {status}"])[0]
            raise Error(f"{self.log.stem} failed: {cause[:500]}\nThe log is {self.log}")


@contextmanager
def reading(work: Work, name: str, script: str) -> Iterator[IO[bytes]]:
    with Job(script, work.log / f"{name}.log", stdout=subprocess.PIPE) as job:
        assert job.process.stdout
        yield job.process.stdout
        job.check()


@contextmanager
def writing(work: Work, name: str, script: str, may_be_empty: bool = False) -> Iterator[IO[bytes]]:
    """The script's standard output is ours, so that it can write to ark:-."""
    if may_be_empty:  # a pipe of two programs; see may_do_none
        script += ' || [[ ${PIPESTATUS[*]} == "1 1" ]]'
    with Job(script, work.log / f"{name}.log", stdin=subprocess.PIPE, stdout=None) as job:
        assert job.process.stdin
        try:
            yield job.process.stdin
            job.process.stdin.close()
        except BrokenPipeError:
            job.check()  # its own failure is the better message
            raise
        job.check()


def run(work: Work, name: str, script: str) -> str:
    with reading(work, name, script) as output:
        return output.read().decode()


@contextmanager
def plain_paths(*paths: Path, seen_from: Path = Path()) -> Iterator[list[str]]:
    """Names that are safe in Kaldi's scripts, which quote nothing: links stand in for awkward paths."""
    with ExitStack() as stack:
        names, base = [], seen_from.resolve()
        for path in map(Path.absolute, paths):
            name = str(path.relative_to(base) if path.is_relative_to(base) else path)
            if not re.fullmatch(r"[\w./][\w./-]*", name, re.ASCII) or "JOB" in name:
                # Under the setup, which a cluster's nodes can see.
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="links-", dir=base))
                name = f"{Path(folder).name}/link"
                (base / name).symlink_to(path)
            names.append(name)
        yield names


def run_all(work: Work, name: str, scripts: Iterable[str], total: int, quiet: bool = False) -> None:
    """Run --nj scripts at a time, through --cmd if given. A lazy `scripts` prepares the next while these run."""
    running: list[Job] = []
    with ExitStack() as stack:
        report = (lambda _: None) if quiet else stack.enter_context(progress(name, total))

        def wait_until(count: int, started: int) -> None:
            while len(running) > count:
                time.sleep(0.002)
                for job in [job for job in running if job.process.poll() is not None]:
                    with job:
                        job.check()
                    running.remove(job)
                    report(started - len(running))

        for started, script in enumerate(scripts):
            wait_until(work.resources.nj - 1, started)
            log = work.log / f"{name}.{started + 1}.log"
            launcher = _queued(work, script, log, stack) if work.resources.cmd else None
            running.append(stack.enter_context(Job(script, log, launcher)))
        wait_until(0, total)


def _queued(work: Work, script: str, log: Path, stack: ExitStack) -> str:
    folder = work.folder()
    variables = [f"{key}={environment()[key]}" for key in ("PATH", "LC_ALL", "OPENBLAS_NUM_THREADS")]
    write_lines(folder / "job.sh", [sh("exec &>>{}; export {}", log, variables), TETHER, STRICT, script])
    (plain,) = stack.enter_context(plain_paths(folder))
    return sh("{} {} bash {}", shlex.split(work.resources.cmd), f"{plain}/job.log", f"{plain}/job.sh")
