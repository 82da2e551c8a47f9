"""The state of training at the end of an epoch."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import safetensors.torch
from torch import Tensor

from ..core.errors import Error
from ..core.files import FORMATS, check_version, move_aside, replacing

Record = dict[str, float]  # what one epoch measured


@dataclass(frozen=True)
class Checkpoint:
    """All that the next epoch depends on. Its random numbers come from the seed and its number."""

    tensors: list[Tensor]
    history: list[Record] = field(default_factory=list)
    retries: int = 0

    @property
    def bytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors)

    def save(self, path: Path) -> None:
        state = json.dumps({"version": FORMATS["checkpoint"], "history": self.history, "retries": self.retries})
        tensors = {str(number): tensor.cpu().contiguous() for number, tensor in enumerate(self.tensors)}
        try:
            with replacing(path) as partial:
                safetensors.torch.save_file(tensors, partial, {"state": state})
        except safetensors.SafetensorError as error:
            raise Error(f"cannot write {path}: {error}") from None

    @classmethod
    def load(cls, path: Path) -> "Checkpoint | None":
        if not path.exists():
            return None
        try:
            with safetensors.safe_open(path, "pt") as file:
                state = json.loads(file.metadata()["state"])
                tensors = [file.get_tensor(str(number)).clone() for number in range(len(file.keys()))]
        except safetensors.SafetensorError:
            move_aside(path.parent, [path.name], "is damaged")
            return None
        check_version(path, "checkpoint", state["version"])
        return cls(tensors, state["history"], state["retries"])
