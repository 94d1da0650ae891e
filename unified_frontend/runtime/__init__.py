"""Calling, saving and opening a compiled model."""

from .interface import Interface
from .machine import thread_count
from .model import Model

__all__ = ["Interface", "Model", "thread_count"]
