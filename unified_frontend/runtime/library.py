"""A model's machine code and its weights."""

from __future__ import annotations

import itertools
import os
import tempfile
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
