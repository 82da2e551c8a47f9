"""A setup's own local/score.sh."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..core.errors import Error
from ..core.files import digest, files_in
from ..core.step import Work
from .jobs import named_words, plain_paths, run, sh
from .models import job_files

LARGEST_SCRIPT = 2**20
REFERENCES = "stm", "glm", "reco2file_and_channel", "segments", "utt2spk"  # what sclite's scripts read besides `text`


@dataclass(frozen=True)
class ScoreScript:
    path: Path

    def inputs(self, data: Path) -> list[str]:
        """Digests of the script, of every file that it names, and so on through those that are scripts."""
        root = self.path.parent.parent
        on_path = [Path(folder) for folder in os.get_exec_path() if Path(folder).absolute().is_relative_to(root)]
        seen, waiting = set(), [self.path]
        while waiting:
            path = waiting.pop()
            if path.resolve() in seen:
                continue
            seen.add(path.resolve())
            if not _is_script(path) or path.name in ("path.sh", "cmd.sh"):
                continue
            lines = [line for line in path.read_text(errors="replace").split("\n") if not line.lstrip().startswith("#")]
            for word in {word for line in lines for word in named_words(line)}:
                name = os.path.basename(word)  # of a path that starts with a variable, the name is all we can use
                places = [root / word, path.parent / name, root / "local" / name, *(f / name for f in on_path)]
                waiting += [place for place in places if not word.startswith("/dev") and os.path.isfile(place)]
        seen = {path for path in seen if path.name not in ("path.sh", "cmd.sh")}  # they say where, not what
        return sorted(digest(path) for path in [*seen, *(data / name for name in REFERENCES)] if path.is_file())

    def run(self, work: Work, data: Path, graph: Path, model: Path, lattices: Path, weights: range) -> None:
        """Puts what the script writes in `work.out`. It sees a stand-in for `lattices`, below one for `model`."""
        if not os.access(self.path, os.X_OK):
            raise Error(f"{self.path} is not executable; chmod +x it")
        stage = work.folder()
        (stage / "decode/log").mkdir(parents=True)
        for path in model.absolute().iterdir():
            if path.is_file():
                (stage / path.name).symlink_to(path)
        given = [*job_files(lattices, "lat.{}.gz"), lattices / "num_jobs"]
        for path in given:
            (stage / "decode" / path.name).symlink_to(path.absolute())
        options: list[object] = ["--min-lmwt", weights[0], "--max-lmwt", weights[-1]]
        options += ["--cmd", work.resources.cmd] if work.resources.cmd else []
        root = self.path.parent.parent
        with plain_paths(data, graph, stage, seen_from=root) as (*names, plain_stage):
            try:
                run(work, "score", sh("cd {}; {} {} {} {}", root, self.path, options, names, f"{plain_stage}/decode"))
            except Error:
                shutil.copytree(stage / "decode", work.log / "score", ignore=_all_but_logs, dirs_exist_ok=True)
                raise
        for name in set(files_in(stage / "decode")) - {path.name for path in given}:
            content = (stage / "decode" / name).read_bytes()
            (work.out / name).parent.mkdir(parents=True, exist_ok=True)
            (work.out / name).write_bytes(content.replace(f"{plain_stage}/decode".encode(), bytes(lattices)))


def _is_script(path: Path) -> bool:
    if path.stat().st_size > LARGEST_SCRIPT:
        return False
    return path.suffix in (".sh", ".pl", ".py") or path.read_bytes().startswith(b"#!")


def _all_but_logs(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if not name.endswith(".log") and not Path(folder, name).is_dir()]
