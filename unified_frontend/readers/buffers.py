"""Files as mapped memory, and the elements that are stored in it."""

from __future__ import annotations

import weakref
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FrontendError
from ..ir import Array, DType, types
from ..system.files import File, release

_LARGE = 2**16  # bytes


def opened(path: Path) -> File:
    try:
        return File(path)
    except OSError as error:
        raise FrontendError(error.strerror) from error
    except ValueError as error:  # a name that no file can have
        raise FrontendError(str(error)) from error


def frozen(value: Any) -> Array:
    """The value as an array that its owner cannot change, since weights are read late.

    It is copied if it can be written, or is a view of memory that can.
    """
    array = np.asarray(value)
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        if owner.flags.writeable if isinstance(owner, np.ndarray) else not owner.readonly:
            return array.copy()
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    return array.copy() if isinstance(owner, bytearray) else array


def elements(data: memoryview, dtype: DType) -> Array:
    """All the whole ones, as a vector. Those narrower than a byte are packed, lowest bits first."""
    packed, width = _bytes_of(data), types.bits(dtype)
    if width >= 8:
        return packed[: len(packed) // dtype.itemsize * dtype.itemsize].view(dtype)
    if 8 % width:
        bits = np.unpackbits(packed, count=8 * len(packed) // width * width, bitorder="little")
        codes = np.packbits(bits.reshape(-1, width), axis=1, bitorder="little")
    else:
        codes = (packed[:, None] >> np.arange(0, 8, width, dtype=np.uint8)) & (2**width - 1)
    return codes.reshape(-1).view(dtype)


def _bytes_of(data: memoryview) -> Array:
    """Once a large view has been copied and dropped, the mapped pages need not stay in memory."""
    array = np.frombuffer(data, np.uint8)
    if len(data) >= _LARGE:
        weakref.finalize(array, release, data)
    return array
