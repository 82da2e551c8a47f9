"""Sparse dropout, and hybrid acoustic models trained with it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .core.errors import Error
    from .nnet.dropout import SparseDropout
    from .nnet.encoder import Encoder
    from .nnet.mlp import Mlp
    from .nnet.store import load_model
    from .recognizer import Recognizer

__all__ = ["Encoder", "Error", "Mlp", "Recognizer", "SparseDropout", "load_model"]
# Raise it with any change to nnet/dropout.py or to an encoder: within one release, such a change is taken for the
# user's own edit, and their networks are trained again.
__version__ = "0.2.0"

_MODULES = {
    "Encoder": ".nnet.encoder",
    "Error": ".core.errors",
    "Mlp": ".nnet.mlp",
    "Recognizer": ".recognizer",
    "SparseDropout": ".nnet.dropout",
    "load_model": ".nnet.store",
}


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which --help and a finished run must not pay.
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(_MODULES[name], __name__), name)
