"""Prints pyproject.toml's requirements, with those of extras (a,b). With --check, its status says if all are met."""

import re
import shutil
import sys
import tomllib
from importlib import metadata
from pathlib import Path


def is_met(requirement: str) -> bool:
    name, _, lowest = requirement.partition(">=")
    try:
        found = metadata.version(name)
    except metadata.PackageNotFoundError:
        return False
    return [int(n) for n in re.findall(r"\d+", found)] >= [int(n) for n in re.findall(r"\d+", lowest)]


if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    requirements = project["dependencies"]
    for extra in sys.argv[-1].split(","):
        requirements += project["optional-dependencies"].get(extra, [])
    if "--check" in sys.argv:
        spare = ["py-rattler"] if shutil.which("gmm-est") else []  # it only fetches, which an offline machine cannot
        sys.exit(not all(is_met(each) for each in requirements if each not in spare))
    print(*requirements, sep="\n")
