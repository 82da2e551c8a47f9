"""Facts about Kaldi model directories, and checks that two of them belong together."""

import re
import shutil
from pathlib import Path

from ..core.errors import Error
from ..core.files import digest, read_text, require
from ..core.step import Work
from .jobs import run, sh


def info(work: Work, model_dir: Path, program: str = "am-info") -> dict[str, int]:
    """Counts such as "pdfs" and "transition-ids"; gmm-info adds "gaussians" and the features' "dimension"."""
    require(model_dir, "a Kaldi model directory", "final.mdl")
    lines = run(work, "info", sh("{} {}", program, model_dir / "final.mdl")).splitlines()
    return {line.split()[-2]: int(line.split()[-1]) for line in lines}


def is_gmm(model_dir: Path) -> bool:
    require(model_dir, "a Kaldi model directory", "final.mdl")
    return b"<DiagGMM>" in (model_dir / "final.mdl").read_bytes()


def job_files(folder: Path, pattern: str) -> list[Path]:
    """Files such as ali.{}.gz. num_jobs says how many count: an earlier run may have left more."""
    what = f"a Kaldi directory with {pattern.format('N')}"
    require(folder, what, "num_jobs")
    count = read_text(folder / "num_jobs").strip()
    if not count.isdecimal() or not int(count):
        raise Error(f"{folder / 'num_jobs'} should hold the number of jobs")
    names = [pattern.format(job + 1) for job in range(int(count))]
    require(folder, what, *names)
    return [folder / name for name in names]


def copy_files(source: Path, target: Path, *names: str) -> None:
    """Copy those that exist."""
    for name in names:
        if (source / name).is_file():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source / name, target / name)


def copy_transition_model(work: Work, source: Path, target: Path) -> None:
    """What a hybrid keeps of the GMM."""
    run(work, "transitions", sh("copy-transition-model {} {}", source / "final.mdl", target / "final.mdl"))
    copy_files(source, target, "tree")


def _mismatch(first: Path, second: Path, detail: str) -> Error:
    return Error(f"{first} and {second} come from different trees ({detail}); use directories made from one GMM")


def check_same_tree(first: Path, second: Path) -> None:
    if (first / "tree").exists() and (second / "tree").exists() and digest(first / "tree") != digest(second / "tree"):
        raise _mismatch(first, second, "their tree files differ")
    check_same_phones(first, second)


def shared_info(work: Work, first: Path, second: Path) -> dict[str, int]:
    """The counts of two models that must be alike. This holds where a tree file is missing, too."""
    if (counts := info(work, first)) != info(work, second):
        raise _mismatch(first, second, "their models differ in size")
    return counts


def same_phones(first: Path, second: Path) -> bool:
    """As far as can be told. Disambiguation symbols are left out, as they vary with the lexicon."""
    paths = [folder / "phones.txt" for folder in (first, second)]
    return len({tuple(re.sub(r"(?m)^#.*", "", read_text(path)).split()) for path in paths if path.exists()}) < 2


def check_same_phones(first: Path, second: Path) -> None:
    if not same_phones(first, second):
        raise _mismatch(first, second, "their phones.txt differ")


def check_graph(work: Work, graph: Path, model_dir: Path) -> None:
    require(graph, "a decoding graph directory", "HCLG.fst", "words.txt")
    check_same_phones(graph, model_dir)
    counts = info(work, model_dir)
    # A graph keeps no tree, but its disambiguation symbols start just past the last transition id.
    for name, expected in ("num_pdfs", counts["pdfs"]), ("disambig_tid.int", counts["transition-ids"] + 1):
        found = read_text(graph / name).split()[:1] if (graph / name).exists() else []
        if found and found != [str(expected)]:
            raise _mismatch(graph, model_dir, f"{name} has {found[0]}, and the model needs {expected}")
    home = graph.resolve().parent  # where mkgraph.sh is usually told to put it
    if (home / "tree").exists() and (home / "final.mdl").exists() and info(work, home) == counts:
        check_same_tree(home, model_dir)


def without_position(phone: str) -> str:
    return re.sub(r"_[BEIS]$", "", phone)


def phone_pdfs(work: Work, model_dir: Path, lang: Path) -> dict[str, list[int]]:
    """The pdfs of each phone, wherever it stands in a word. Phones may share some."""
    listing = run(work, "phones", sh("show-transitions {} {}", lang / "phones.txt", model_dir / "final.mdl"))
    found: dict[str, set[int]] = {}
    for phone, pdf in re.findall(r"phone = (\S+) hmm-state = \d+ \S*pdf = (\d+)", listing):
        found.setdefault(without_position(phone), set()).add(int(pdf))
    return {phone: sorted(pdfs) for phone, pdfs in found.items()}
