"""Import StableHLO, TFLite, ONNX and PyTorch models into Apache TVM Relax."""

from typing import TYPE_CHECKING, Any

from .api import compile, export, load, lower, read
from .dropins import from_exported_program, from_onnx, from_stablehlo, from_tflite
from .errors import FrontendError, InputError, InternalError
from .ir import Program as Graph
from .verification import verify

if TYPE_CHECKING:
    from .runtime import Model

__all__ = [
    "FrontendError",
    "Graph",
    "InputError",
    "InternalError",
    "Model",
    "compile",
    "export",
    "from_exported_program",
    "from_onnx",
    "from_stablehlo",
    "from_tflite",
    "load",
    "lower",
    "read",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name != "Model":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .runtime import Model  # it brings TVM, which reading a model does not need

    return Model
