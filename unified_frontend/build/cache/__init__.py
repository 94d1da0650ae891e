"""Keeps builds from one process to the next."""

from .keys import of_program, of_source
from .store import Store

__all__ = ["Store", "of_program", "of_source"]
