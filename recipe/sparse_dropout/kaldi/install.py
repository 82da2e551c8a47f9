"""Finding the user's Kaldi, or fetching conda-forge's build into a cache."""

import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path

from ..core.errors import Error
from ..core.files import locked
from ..core.progress import say

KALDI = "kaldi ==5.5.1172 cpu*"


def cache_dir() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sparse-dropout"


def cached(name: str, fetch: Callable[[Path, Path], Awaitable[None]]) -> Path:
    """The cache's folder `name`. If it is absent, `fetch(folder, scratch)` fills it, whole or not at all."""
    target = cache_dir() / name
    if target.exists():
        return target
    import asyncio

    target.parent.mkdir(parents=True, exist_ok=True)
    with locked(target.parent / ".lock"):
        for abandoned in target.parent.glob("unfinished-*"):
            shutil.rmtree(abandoned)
        if not target.exists():
            say(f"Fetching {name} from conda-forge into {target} (once; a minute or two)")
            with tempfile.TemporaryDirectory(prefix="unfinished-", dir=target.parent) as scratch:

                async def fill() -> None:
                    await fetch(Path(scratch, name), Path(scratch))

                try:
                    asyncio.run(fill())
                except ImportError:
                    raise Error(f"fetching {name} needs py-rattler: pip install py-rattler") from None
                except Exception as error:  # rattler's exceptions share no base class
                    raise Error(f"could not fetch {name}: {error}\nCheck the network and run again") from None
                Path(scratch, name).rename(target)
    return target


async def _fetch_kaldi(folder: Path, scratch: Path) -> None:
    import rattler

    gateway = rattler.Gateway(cache_dir=scratch / "index")
    records = await rattler.solve(["conda-forge"], [KALDI], gateway, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(
        records, folder, scratch / "packages", show_progress=True, alternative_target_prefix=cache_dir() / "kaldi"
    )


def search_path() -> str:
    """PATH, with the programs of KALDI_ROOT before it, or else the cache's after it."""
    path = os.environ.get("PATH", os.defpath)
    if root := os.environ.get("KALDI_ROOT"):
        folders = [f for name in ("src/*bin", "tools/openfst/bin", "bin") for f in sorted(Path(root).glob(name))]
        path = os.pathsep.join([*(str(folder.absolute()) for folder in folders), path])
    return path if shutil.which("gmm-est", path=path) else f"{path}{os.pathsep}{cache_dir() / 'kaldi' / 'bin'}"


@cache
def environment() -> dict[str, str]:
    """What Kaldi's programs run in. Fetches Kaldi if there is none."""
    path = search_path()
    if not shutil.which("gmm-est", path=path):
        if root := os.environ.get("KALDI_ROOT"):
            raise Error(f"KALDI_ROOT={root} holds no compiled Kaldi; correct it, or unset it to have one fetched")
        cached("kaldi", _fetch_kaldi)
    # Jobs run side by side, where BLAS threads only get in each other's way.
    threads = dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"], "1")
    return {**os.environ, **threads, "PATH": path, "LC_ALL": "C"}


if __name__ == "__main__":  # path.sh
    print(search_path())
