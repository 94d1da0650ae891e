"""Views the tensors of other libraries as NumPy arrays."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ..ir import Array

NUMPY_TYPE_CODES = (0, 1, 2, 6)  # DLPack's int, uint, float and bool
_UNSIGNED = 1
_FLOAT8 = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
_OTHER_TYPES = {4: "bfloat16"} | {code: f"float8_{name}" for code, name in enumerate(_FLOAT8, 7)}
_CODE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 12  # In a DLTensor, it follows data, device, ndim.


def foreign_array(value: Any) -> Array:
    """View another library's tensor in host memory, with any strides and any element type."""
    if hasattr(value, "__array__"):
        try:
            return np.asarray(value)
        except (TypeError, RuntimeError):  # PyTorch gives NumPy no bfloat16 or float8
            if not hasattr(value, "__dlpack__"):
                raise
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError):
        bits = _AsUnsigned(value)
        array = np.from_dlpack(bits)
    return array.view(bits.dtype or array.dtype)


class _AsUnsigned:
    """Exports the floats that NumPy's DLPack lacks as unsigned integers of the same width."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.dtype = tensor, ""

    def __dlpack__(self, **_: Any) -> Any:
        capsule = self._tensor.__dlpack__()  # Its description is a copy, which may be changed.
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        code = ctypes.c_uint8.from_address(address + _CODE_OFFSET)
        if code.value in _OTHER_TYPES:
            self.dtype, code.value = _OTHER_TYPES[code.value], _UNSIGNED
        return capsule

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()
