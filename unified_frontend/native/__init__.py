"""A plan as a function that C can call, its kernels as routines, and the C that supports them."""

from pathlib import Path

from .entries import Entry, EntryWriter, KernelCall
from .math_functions import MATH_FUNCTIONS
from .routines import Routine, as_routine
from .sizes import SizeWriter

SOURCES = Path(__file__).parent
"""The folder with `support.h` and the C files."""

__all__ = [
    "MATH_FUNCTIONS",
    "SOURCES",
    "Entry",
    "EntryWriter",
    "KernelCall",
    "Routine",
    "SizeWriter",
    "as_routine",
]
