"""The TIMIT sample that NLTK distributes: 16 speakers, copyright 1993 Linguistic Data Consortium, CC BY-NC-SA."""

import asyncio
import hashlib
import tarfile
from pathlib import Path

from ..core.progress import progress
from ..kaldi.install import cached

PACKAGE = "nltk_data ==2022.05.27"
FOLDER = "lib/nltk_data/corpora/timit/"


async def _fetch(folder: Path, scratch: Path) -> None:
    import rattler
    from rattler.package_streaming import download_to_path

    gateway = rattler.Gateway(cache_dir=scratch / "index")
    ((record, *_),) = await gateway.query(["conda-forge"], ["linux-64"], [PACKAGE], recursive=False)
    package = scratch / "package"
    with progress("downloading", record.size or 1) as report:
        download = asyncio.ensure_future(download_to_path(rattler.Client(), record.url, package))
        while not download.done():
            await asyncio.wait([download], timeout=0.2)
            report(package.stat().st_size if package.exists() else 0)
        download.result()
    with package.open("rb") as file:
        if hashlib.file_digest(file, "sha256").digest() != record.sha256:
            raise OSError("the download is damaged")
    # Unpacked whole, the package is 3.6 GB: take only our folder as it streams by.
    with (
        package.open("rb") as file,
        tarfile.open(fileobj=file) as archive,
        progress("unpacking", record.size or 1) as report,
    ):
        for member in archive:
            report(file.tell())
            name = member.name.removeprefix(FOLDER)
            if name != member.name and member.isfile() and (content := archive.extractfile(member)):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content.read())


def sample_dir() -> Path:
    return cached("timit-sample", _fetch)
