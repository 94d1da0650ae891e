"""A model's machine code and its weights."""

from __future__ import annotations

import _ctypes
import contextlib
import ctypes
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from ..errors import FrontendError
from ..ir import Array, Origin
from .host import Platform
from .interface import Interface

T = TypeVar("T")
_load_numbers = itertools.count(1)
_DLL_PREFIX = "unified-frontend-"
_SECONDS_TO_LOAD = 60  # Another process may be about to load a DLL that is newer.


@dataclass(frozen=True)
class RunOptions:
    """What `compile` and `Model.open` take that does not change what is saved."""

    threads: int | None = None
    seed: int | None = None
    outputs_on_device: bool = False


@dataclass(frozen=True)
class Library:
    interface: Interface
    platform: Platform
    code: bytes
    """A shared library."""
    weights: Sequence[Array] = ()
    origins: Sequence[Origin] = ()
    """The source nodes that a profile of the first entry point times. They are not saved."""

    def load(self, open_path: Callable[[str], T]) -> T:
        """Give the code a path that no library has had, since `dlopen` knows one by its path."""
        try:
            if sys.platform == "win32":
                return open_path(_written_dll(self.code))
            if not hasattr(os, "memfd_create"):
                with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                    Path(folder, "model.so").write_bytes(self.code)
                    return open_path(os.path.join(folder, "model.so"))
            with open(os.memfd_create("model"), "wb") as copy:
                copy.write(self.code)
                copy.flush()
                # Descriptors are reused, so a number is spelled into the path in `/` and `./`.
                detour = f"{next(_load_numbers):b}".replace("1", "./").replace("0", "/")
                return open_path(f"/proc/self/fd/{detour}{copy.fileno()}")
        except (OSError, RuntimeError) as error:
            raise FrontendError(f"it cannot be loaded: {error}") from error


def unload(code: ctypes.CDLL) -> None:
    if sys.platform == "win32":
        _ctypes.FreeLibrary(code._handle)
        with contextlib.suppress(OSError):
            os.unlink(code._name)
    else:
        _ctypes.dlclose(code._handle)


def _written_dll(code: bytes) -> str:
    """Windows cannot delete a loaded DLL, so this deletes those that ended processes have left."""
    for path in Path(tempfile.gettempdir()).glob(f"{_DLL_PREFIX}*.dll"):
        with contextlib.suppress(OSError):
            if time.time() - path.stat().st_mtime > _SECONDS_TO_LOAD:
                path.unlink()
    with tempfile.NamedTemporaryFile(prefix=_DLL_PREFIX, suffix=".dll", delete=False) as file:
        file.write(code)
    return file.name
