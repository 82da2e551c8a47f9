"""Sparse dropout, and hybrid acoustic models trained with it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .nnet.dropout import SparseDropout
    from .nnet.store import load_model

__all__ = ["SparseDropout", "load_model"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which --help and a finished run must not pay.
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(".nnet.dropout" if name == "SparseDropout" else ".nnet.store", __name__), name)
