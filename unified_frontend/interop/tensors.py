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
from .dlpack import NUMPY_TYPE_CODES

_NUMPY_TYPES = frozenset(map(np.dtype, "?bBhHiIqQefd"))
_DEFAULT_STREAMS = {2: 1, 13: 1, 10: 0}  # DLPack's numbers, for CUDA, its managed memory and ROCm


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
    """Copy a tensor, on its own device or to another."""
    copy = _empty(tensor.shape, str(tensor.dtype), tensor.device if device is None else device)
    tvm_runtime.function("runtime.TVMTensorCopyFromTo")(tensor, copy)
    return copy


def from_device(value: Any) -> Any:
    """View a DLPack tensor, once its producer has ordered its own stream before the default one."""
    stream = _DEFAULT_STREAMS.get(value.__dlpack_device__()[0])
    if stream is None or isinstance(value, tvm_ffi.Tensor):
        return tvm_ffi.from_dlpack(value)
    return tvm_ffi.from_dlpack(value.__dlpack__(stream=stream))


def to_array(tensor: Any) -> Array:
    """A view of a tensor, or a copy if it is on a device or DLPack cannot tell NumPy its type."""
    if tensor.dtype.type_code in NUMPY_TYPE_CODES and tensor.device == tvm_runtime.CPU:
        return np.from_dlpack(tensor)
    array = np.empty(tensor.shape, str(tensor.dtype))
    pointer = ctypes.c_void_p(array.ctypes.data)
    tvm_runtime.function("runtime.TVMTensorCopyToBytes")(tensor, pointer, array.nbytes)
    return array
