"""model.json: what a DBN or a trained network says about itself. Reading it needs no torch."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ..core import settings
from ..core.code import Code
from ..core.config import Config, flatten
from ..core.errors import Error
from ..core.files import read_json, require, write_json

INFO, WEIGHTS, HISTORY = "model.json", "model.safetensors", "history.json"


def code_copy(setting: str) -> str:
    """Where a model keeps the file that a setting named. It is run only if the user names it."""
    return f"code/{setting.partition('.')[0]}.py"


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    kind: str  # "dbn" or "network"
    config: Config
    pipeline: dict[str, Any]  # from feats.scp to the network's input
    mfcc: list[str] | None  # the options that made feats.scp, if known
    raw_dim: int  # of feats.scp
    dim: int  # after the pipeline
    pdfs: int = 0
    # From format version 2:
    feature_kind: str = "mfcc"  # the program that `mfcc` is for
    raw_moments: list[list[float]] | None = None  # the mean and mean square of feats.scp, for online decoding
    code: dict[str, str] = field(default_factory=dict)  # the digest of each file that a setting names
    encoder_place: str = ""  # of a pretrained encoder: a folder, or its name at Hugging Face
    encoder_digest: str = ""
    outside_data: list[str] = field(default_factory=list)  # the models that it builds on, which heard other speech

    def write(self, folder: Path) -> None:
        write_json(folder / INFO, "model", asdict(self))

    @classmethod
    def read(cls, folder: Path, kind: str = "network") -> "ModelInfo":
        maker = "pretrain_dbn.py" if kind == "dbn" else "train.py"
        require(folder, f"a directory made by {maker}", INFO, WEIGHTS)
        path = folder / INFO
        saved = read_json(path, "model")
        try:
            if saved["kind"] != kind:
                raise Error(f"{folder} holds a {saved['kind']}, where a {kind} from {maker} is needed")
            config = settings.update(Config(), dict(flatten(saved["config"])), str(path))
            settings.check(config)
            moments = saved.get("raw_moments")
            return cls(
                kind=kind,
                config=config,
                pipeline={key: saved["pipeline"][key] for key in ("cmvn", "deltas", "splice", "lda", "fmllr")},
                mfcc=saved["mfcc"] and list(map(str, saved["mfcc"])),
                raw_dim=int(saved["raw_dim"]),
                dim=int(saved["dim"]),
                pdfs=int(saved["pdfs"]),
                feature_kind={kind: kind for kind in ("mfcc", "fbank", "plp")}[saved.get("feature_kind", "mfcc")],
                raw_moments=moments and [list(map(float, row)) for row in moments],
                code={key: saved["code"][key] for key in config.own_code},
                encoder_place=str(saved.get("encoder_place", "")),
                encoder_digest=str(saved.get("encoder_digest", "")),
                outside_data=list(map(str, saved.get("outside_data", []))),
            )
        except (KeyError, TypeError, ValueError, AttributeError, RecursionError):
            raise Error(f"{path} is damaged; copy or train the model again") from None

    def own_code(self, folder: Path, named: Iterable[Code]) -> dict[str, Code]:
        """Those of the files that the user has named which this model was trained with."""
        offered, found = {code.digest: code for code in named}, {}
        for setting, wanted in self.code.items():
            if wanted not in offered:
                value, kept = self.config.own_code[setting], folder / code_copy(setting)
                how = "No file named is as that one was then" if offered else "To run that code, name its file"
                raise Error(
                    f"{folder} was trained with {setting}={value}. {how}: --code FILE.py, or code= in Python. "
                    f"{kept} is a copy of it"
                )
            found[setting] = offered[wanted]
        return found
