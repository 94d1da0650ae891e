"""The memory of large outputs, which a later call reuses once the caller has dropped them.

`malloc` gives large blocks back to the system. Each call would then fault on fresh pages, which
takes longer than filling them.
"""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..ir import Array, DType
from ..system.memory import aligned_empty

RECYCLED_BYTES = 2**17
"""The least size at which `malloc` may map a block by itself."""


class _Lent:
    """NumPy keeps this alive for as long as any array views its memory."""

    # A finalizer that is written in Python would swallow a KeyboardInterrupt that lands in it.
    __slots__ = ("__array_interface__", "__del__")

    def __init__(self, address: int, size: int, release: Callable[[Any], None], owner: Any) -> None:
        self.__del__ = functools.partial(release, owner)
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1"}


def lent(
    address: int, shape: Sequence[int], dtype: DType, release: Callable[[Any], None], owner: Any
) -> Array:
    """View memory as an array. The builtin `release` takes `owner` once its last view is gone."""
    memory = _Lent(address, math.prod(shape) * dtype.itemsize, release, owner)
    return np.ndarray(shape, dtype, np.asarray(memory))


class Recycler:
    """Allocates one output of a model, and keeps the memory of the last one that was dropped."""

    def __init__(self) -> None:
        self._spare: deque[Array] = deque(maxlen=1)

    def empty(self, shape: Sequence[int], dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = None
        if memory is None or not size <= memory.size <= 2 * size:
            memory = aligned_empty(size + size // 8)  # A KV cache grows with each call.
        return lent(memory.ctypes.data, shape, dtype, self._spare.append, memory)
