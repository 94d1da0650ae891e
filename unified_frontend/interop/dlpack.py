"""Views the tensors of other libraries as NumPy arrays."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ..ir import Array

NUMPY_TYPE_CODES = (0, 1, 2, 6)  # DLPack's int, uint, float and bool
_COMPLEX_CODE = 5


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
        import tvm_ffi

        tensor = tvm_ffi.from_dlpack(value)
        if tensor.dtype.type_code in (*NUMPY_TYPE_CODES, _COMPLEX_CODE):
            raise
    return np.from_dlpack(_AsUnsigned(tensor)).view(str(tensor.dtype))


class _AsUnsigned:
    """Exports a tensor's bits as unsigned integers of the same width."""

    _CODE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 12  # in a DLTensor: past data, device and ndim
    _UNSIGNED = 1

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        capsule = self._tensor.__dlpack__()  # its description is a copy, which may be changed
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_uint8.from_address(address + self._CODE_OFFSET).value = self._UNSIGNED
        return capsule

    def __dlpack_device__(self) -> Any:
        return self._tensor.__dlpack_device__()
