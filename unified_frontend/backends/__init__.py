"""Each back end owns its passes, its kernels and its build."""

from __future__ import annotations

from typing import Any

from .backend import Backend
from .cpu import CpuBackend
from .gpu import GpuBackend
from .portable import PortableBackend

__all__ = ["Backend", "for_target"]

_BY_PREFERENCE: tuple[type[Backend], ...] = (CpuBackend, GpuBackend, PortableBackend)


def for_target(target: Any) -> Backend:
    return next(kind for kind in _BY_PREFERENCE if kind.serves(target))(target)
