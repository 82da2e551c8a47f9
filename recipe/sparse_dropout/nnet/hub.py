"""Finding a pretrained speech encoder, in a folder or at Hugging Face, and reading its description. No torch."""

import json
import math
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ..core.errors import Error
from ..core.files import digests, fingerprint, read_text
from ..core.progress import say

TYPES = "wav2vec2", "hubert", "wavlm"
DESCRIPTIONS = "config.json", "preprocessor_config.json"
WEIGHTS = "model.safetensors", "pytorch_model.bin"  # transformers reads the second as tensors, running none of it


@dataclass(frozen=True)
class EncoderFiles:
    folder: Path
    digest: str
    layers: int
    dim: int
    rate: int
    hop: int  # samples from one frame to the next
    window: int  # samples that one frame sees
    normalises: bool  # it expects audio at mean 0 and variance 1


@cache
def find_encoder(name: str) -> EncoderFiles:
    if not find_spec("transformers"):
        raise Error("pretrained features need transformers: run local/setup.sh pretrained, or pip install transformers")
    folder = Path(name).expanduser() if Path(name).expanduser().is_dir() else _from_hub(name)
    try:
        model = json.loads(read_text(folder / DESCRIPTIONS[0]))
        audio = json.loads(read_text(folder / DESCRIPTIONS[1])) if (folder / DESCRIPTIONS[1]).exists() else {}
        if model["model_type"] not in TYPES:
            raise Error(f"{name} is a {model['model_type']} model; features.model takes {', '.join(TYPES)}")
        strides, kernels = model["conv_stride"], model["conv_kernel"]
        weights = next(file for file in WEIGHTS if (folder / file).exists())
        return EncoderFiles(
            folder=folder.absolute(),
            digest=fingerprint(digests(folder, *DESCRIPTIONS, weights)),
            layers=int(model["num_hidden_layers"]),
            dim=int(model["hidden_size"]),
            rate=int(audio.get("sampling_rate", 16000)),
            hop=math.prod(strides),
            window=1 + sum((kernel - 1) * math.prod(strides[:i]) for i, kernel in enumerate(kernels)),
            normalises=bool(audio.get("do_normalize", True)),
        )
    except (OSError, ValueError, KeyError, TypeError, StopIteration):
        raise Error(f"{folder} should hold a speech encoder: its config.json, and {' or '.join(WEIGHTS)}") from None


def _from_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    def fetched(file: str) -> str | None:
        try:
            return hf_hub_download(name, file)
        except RemoteEntryNotFoundError:
            return None

    try:
        for file in WEIGHTS:  # they are fetched last, so with them we have everything, and need no network
            if isinstance(path := try_to_load_from_cache(name, file), str):
                folder = Path(path).parent
                if all(try_to_load_from_cache(name, each) is not None for each in DESCRIPTIONS):
                    return folder
        say(f"Fetching {name} from Hugging Face (once)")
        first, _ = map(fetched, DESCRIPTIONS)
        if not first or json.loads(read_text(Path(first))).get("model_type") not in TYPES:
            raise Error(f"it is not one of {', '.join(TYPES)}")
        next(filter(None, map(fetched, WEIGHTS)), None)
        return Path(first).parent
    except Exception as error:  # the hub's and its HTTP library's share no base class
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise Error(
            f"features.model={name} is no folder here, and could not be had from Hugging Face ({cause}). "
            "Check the name and the network, or copy the model's folder to this machine and name that"
        ) from None
