"""model.json: what a DBN or a trained network says about itself."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from .config import Config, flatten, update
from .errors import Error
from .files import read_json, require, write_json

DESCRIPTION = "model.json"
WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class Description:
    kind: str  # "dbn" or "network"
    config: Config
    pipeline: dict[str, Any]
    mfcc: list[str] | None  # the options that made feats.scp, if known
    raw_dim: int  # of feats.scp
    dim: int  # after the pipeline
    pdfs: int = 0

    def write(self, folder: Path) -> None:
        write_json(folder / DESCRIPTION, asdict(self))

    @classmethod
    def read(cls, folder: Path, kind: str) -> "Description":
        maker = "pretrain_dbn.py" if kind == "dbn" else "train.py"
        require(folder, f"a directory made by {maker}", DESCRIPTION, WEIGHTS)
        path = folder / DESCRIPTION
        saved = read_json(path)
        try:
            if saved["kind"] != kind:
                raise Error(f"{folder} holds a {saved['kind']}, where a {kind} from {maker} is needed")
            config = update(Config(), dict(flatten(saved["config"])), str(path))
            pipeline = {key: saved["pipeline"][key] for key in ("cmvn", "deltas", "splice", "lda", "fmllr")}
            return cls(kind, config, pipeline, saved["mfcc"], *(int(saved[k]) for k in ("raw_dim", "dim", "pdfs")))
        except (KeyError, TypeError, ValueError, AttributeError):
            raise Error(f"{path} is damaged; copy or train the model again") from None
