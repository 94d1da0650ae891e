"""NumPy arrays as TVM tensors, and back, with as few copies as can be."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm_ffi

from ..ir import Array
from ..system.memory import ALIGNMENT, aligned_empty
from . import tvm_runtime

_NUMPY_TYPES = frozenset(map(np.dtype, "?bBhHiIqQefd"))
_NUMPY_TYPE_CODES = (0, 1, 2, 6)  # DLPack's int, uint, float and bool
_COMPLEX_CODE = 5


def aligned_copy(array: Array) -> Array:
    """A copy that TVM can use where it is, made in one pass whatever the array's strides."""
    copy = np.ndarray(array.shape, array.dtype, aligned_empty(array.nbytes))
    np.copyto(copy, array)
    return copy


def to_tensor(array: Array) -> Any:
    """A copy."""
    return _viewed(aligned_copy(array))


def borrow(array: Array, *, aligned: bool = True) -> Any:
    """A view of the array if kernels can read it where it is, or else a copy."""
    flags = array.flags
    if flags.c_contiguous and flags.aligned and not (aligned and array.ctypes.data % ALIGNMENT):
        return _viewed(array)
    return to_tensor(array)


def _viewed(array: Array) -> Any:
    if not array.size:
        return _empty(array.shape, array.dtype.name, tvm_runtime.CPU)
    if array.dtype in _NUMPY_TYPES:
        return tvm_ffi.from_dlpack(array.__dlpack__(max_version=(1, 0)))  # read-only ones too
    data, type = _viewed(array.reshape(-1).view(np.uint8)), tvm_ffi.dtype(array.dtype.name)
    return tvm_runtime.function("runtime.TVMTensorCreateView")(
        data, tvm_ffi.Shape(array.shape), type, 0
    )


def _empty(shape: Sequence[int], dtype: str, device: Any) -> Any:
    allocate = tvm_runtime.function("runtime.TVMTensorAllocWithScope")
    return allocate(tvm_ffi.Shape(shape), tvm_ffi.dtype(dtype), device, None)


def copied(tensor: Any, device: Any = None) -> Any:
    """On its own device, or on another."""
    copy = _empty(tensor.shape, str(tensor.dtype), tensor.device if device is None else device)
    tvm_runtime.function("runtime.TVMTensorCopyFromTo")(tensor, copy)
    return copy


def to_array(tensor: Any) -> Array:
    """A view of a tensor, or a copy if it is on a device or DLPack cannot tell NumPy its type."""
    if tensor.dtype.type_code in _NUMPY_TYPE_CODES and tensor.device == tvm_runtime.CPU:
        return np.from_dlpack(tensor)
    array = np.empty(tensor.shape, str(tensor.dtype))
    pointer = ctypes.c_void_p(array.ctypes.data)
    tvm_runtime.function("runtime.TVMTensorCopyToBytes")(tensor, pointer, array.nbytes)
    return array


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
        tensor = tvm_ffi.from_dlpack(value)
        if tensor.dtype.type_code in (*_NUMPY_TYPE_CODES, _COMPLEX_CODE):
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
