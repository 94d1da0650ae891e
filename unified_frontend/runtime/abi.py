"""The types of `native/support.h`, for ctypes."""

from __future__ import annotations

import ctypes
from ctypes import c_int64, c_uint64, c_void_p
from enum import IntEnum

MOST_THREADS = 256
POOL_BYTES = 128 * (MOST_THREADS + 4)
THREAD_BYTES = 128

TENSOR_IN_ARRAY = object.__basicsize__
"""After Python's own header, a NumPy array has the fields of a `uf_tensor`. That is NumPy's ABI."""

ALLOCATE = ctypes.cast(ctypes.pythonapi.PyMem_RawMalloc, c_void_p)
FREE = ctypes.cast(ctypes.pythonapi.PyMem_RawFree, c_void_p)
free = ctypes.PYFUNCTYPE(None, c_void_p)(FREE.value or 0)
Poll = ctypes.CFUNCTYPE(ctypes.c_int)


class Status(IntEnum):
    OK = 0
    FAILED_CHECK = 1
    OUT_OF_MEMORY = 2
    NO_ROOM = 3
    WRONG_INPUT = 4
    WRONG_OUTPUT = 5
    INTERRUPTED = 6


class State(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("shape", c_void_p),
        ("bytes", c_int64),
        ("wanted_bytes", c_int64),
    )


class Result(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("allocation", c_void_p), ("most_bytes", c_int64))


class Context(ctypes.Structure):
    _fields_ = (
        ("weights", c_void_p),
        ("allocate", c_void_p),
        ("free", c_void_p),
        ("pool", c_void_p),
        ("threads", c_void_p),
        ("thread_count", c_int64),
        ("seed", c_uint64),
        ("shapes", ctypes.POINTER(c_int64)),
        ("results", ctypes.POINTER(Result)),
        ("failed_check", c_int64),
        ("is_interrupted", c_void_p),
        ("after_kernel", c_void_p),
        ("poll", Poll),
        ("polled_at", c_int64),
        ("kernel_started_at", c_int64),
        ("nanoseconds", c_void_p),
    )
