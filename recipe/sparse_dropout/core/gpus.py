"""The NVIDIA GPUs of this machine, as their driver lists them. Asking takes neither torch nor GPU memory."""

import os
import shutil
import subprocess
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    driver: str
    free_mib: int


def installed_gpus() -> list[Gpu]:
    """None if CUDA_VISIBLE_DEVICES hides them all."""
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid,name,driver_version,memory.free", "--format=csv,noheader,nounits"]
    rows = [line.split(", ") for line in subprocess.run(query, capture_output=True, text=True).stdout.splitlines()]
    return [Gpu(row[0], row[1], row[2], int(row[3]) if row[3].isdecimal() else 0) for row in rows if len(row) == 4]
