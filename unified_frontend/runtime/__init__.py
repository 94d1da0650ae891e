"""Calls, saves and opens a compiled model. For a CPU, that needs nothing of TVM."""

from .host import Platform
from .interface import Interface
from .library import Library, RunOptions
from .model import Model

__all__ = ["Interface", "Library", "Model", "Platform", "RunOptions"]
