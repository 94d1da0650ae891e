"""Element types and tensor types. An element type is a NumPy or `ml_dtypes` dtype."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import ModelError, UnsupportedError, printable
from . import dims
from .dims import Dim, Shape, Symbolic

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

BOOL, INT32, INT64 = np.dtype(bool), np.dtype("int32"), np.dtype("int64")
INT8, UINT8, INT16 = np.dtype("int8"), np.dtype("uint8"), np.dtype("int16")
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")
MAX_RANK = 32
MAX_ELEMENTS = 2**56
"""The size of a tensor in bytes must fit an int64."""


@cache
def name_of(dtype: DType) -> str:
    """Cached, because `dtype.name` takes microseconds."""
    return dtype.name


@cache
def is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


@cache
def is_integer(dtype: DType) -> bool:
    return "int" in dtype.name


@cache
def is_unsigned(dtype: DType) -> bool:
    return dtype.name.startswith("uint")


@cache
def bits(dtype: DType) -> int:
    """The width of an element in a packed file. In memory a narrower one takes a byte."""
    if is_float(dtype):
        return int(ml_dtypes.finfo(dtype).bits)
    return int(ml_dtypes.iinfo(dtype).bits) if is_integer(dtype) else 8 * dtype.itemsize


@cache
def is_storage_only(dtype: DType) -> bool:
    """Whether processors have no arithmetic for it: float8 and below, int4 and below."""
    return bits(dtype) < (16 if is_float(dtype) else 8)


def limits(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest value, which for most floats are the infinities."""
    if dtype == BOOL:
        return False, True
    if is_integer(dtype):
        return int(ml_dtypes.iinfo(dtype).min), int(ml_dtypes.iinfo(dtype).max)
    if np.isinf(np.array(np.inf).astype(dtype)):
        return -np.inf, np.inf
    return float(ml_dtypes.finfo(dtype).min), float(ml_dtypes.finfo(dtype).max)


def stored(dtype: DType) -> DType:
    """The type at the boundary of `main`. An element of less than a byte takes a whole one."""
    if bits(dtype) >= 8:
        return dtype
    return np.dtype(np.int8 if dtype.name.startswith("int") else np.uint8)


def from_raw(array: Array, dtype: DType) -> Array:
    """NumPy's files hold bfloat16 and other `ml_dtypes` as raw bytes. Any other array stays."""
    is_raw = dtype.isbuiltin == 2 and array.dtype == np.dtype(f"V{dtype.itemsize}")
    return array.view(dtype) if is_raw else array


def accumulator(dtype: DType) -> DType:
    """The type in which sums and functions of `dtype` are computed before they are rounded."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def integer_like(dtype: DType, *, signed: bool) -> DType:
    """The integer type of the same width."""
    return np.dtype(f"{'' if signed else 'u'}int{bits(dtype)}")


def check_rank(rank: int) -> None:
    if rank > MAX_RANK:
        raise UnsupportedError(f"a tensor of rank {rank}; the limit is {MAX_RANK}")


@dataclass(frozen=True, init=False)
class TensorType:
    dtype: DType
    shape: Shape
    symbols: frozenset[Symbolic] = field(init=False, compare=False)

    def __init__(self, dtype: DTypeLike, shape: Any) -> None:
        shape = dims.as_shape(shape)
        check_rank(len(shape))
        counts = [dim or 1 for dim in shape if isinstance(dim, int)]
        if min(counts, default=1) < 0:
            raise ModelError(f"the shape {list(shape)} has a negative size")
        if math.prod(counts) > MAX_ELEMENTS:
            raise UnsupportedError(f"the shape {list(shape)}; the limit is 2**56 elements")
        object.__setattr__(self, "dtype", np.dtype(dtype))
        object.__setattr__(self, "shape", shape)
        object.__setattr__(self, "symbols", dims.symbols(*shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def nbytes(self) -> Dim:
        return self.size * self.dtype.itemsize

    @property
    def is_static(self) -> bool:
        return not self.symbols

    def at_most(self, elements: int) -> bool:
        """Whether the shape is static and holds no more than this."""
        return not self.symbols and self.size <= elements  # type: ignore[operator]

    def __repr__(self) -> str:
        return printable(f"{name_of(self.dtype)}{list(self.shape)}")


def as_stored(array: Array) -> Array:
    """Convert an array to the dtype that `main` takes it in; see `stored`."""
    if is_complex(array.dtype):
        return np.stack([array.real, array.imag], -1)
    dtype = stored(array.dtype)
    if dtype == array.dtype:
        return array
    return array.astype(dtype) if is_integer(array.dtype) else array.view(dtype)


def from_stored(array: Array, dtype: DType) -> Array:
    if array.dtype == dtype:
        return array
    if is_complex(dtype):
        return array.view(dtype)[..., 0]
    return array.astype(dtype) if is_integer(dtype) else array.view(dtype)
