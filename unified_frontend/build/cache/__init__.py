"""Keeps builds and their kernels from one process to the next."""

from . import keys
from .store import Store

__all__ = ["Store", "keys"]
