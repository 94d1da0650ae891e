"""A model's machine code and its weights."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import FrontendError
from ..interop import tvm_runtime
from ..ir import Array
from ..system.files import File
from .host import Platform
from .interface import Interface


@dataclass(frozen=True)
class Library:
    interface: Interface
    platform: Platform
    code: Callable[[], bytes]
    """Gives the shared library. It may have to link it first."""
    weights: Sequence[Array] = ()
    in_memory: Any = None
    """TVM's own module, which runs without being linked."""
    file: File | None = None
    """What the weights are views of."""

    def load(self) -> Any:
        """A TVM module, which is unloaded when it is dropped."""
        if self.in_memory is not None:
            return self.in_memory
        try:
            return _load(self.code())
        except (OSError, RuntimeError) as error:
            raise FrontendError(f"it cannot be loaded: {error}") from error


def _load(code: bytes) -> Any:
    """From a copy under a new name, since `dlopen` knows a library by its name and by its inode."""
    load = tvm_runtime.function("ffi.ModuleLoadFromFile")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.so")
        if not hasattr(os, "memfd_create"):
            path.write_bytes(code)
            return load(str(path))
        with open(os.memfd_create("model"), "wb") as copy:  # the folder may not allow code
            copy.write(code)
            copy.flush()
            path.symlink_to(f"/proc/self/fd/{copy.fileno()}")
            return load(str(path))
