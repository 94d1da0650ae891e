"""Memory at the alignment that TVM's kernels assume of every tensor."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 64


def aligned_empty(size: int) -> NDArray[np.uint8]:
    """Bytes that TVM can use without a copy. NumPy asks the system for huge pages."""
    return _aligned(np.empty(size + ALIGNMENT, np.uint8))


def aligned_zeros(size: int) -> NDArray[np.uint8]:
    """Pages that are never written take no memory."""
    return _aligned(np.zeros(size + ALIGNMENT, np.uint8))


def _aligned(memory: NDArray[np.uint8]) -> NDArray[np.uint8]:
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + len(memory) - ALIGNMENT]
