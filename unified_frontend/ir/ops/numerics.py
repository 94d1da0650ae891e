"""The meaning of each scalar function in NumPy, edge cases included.

Where the formats leave a case open, the answer is XLA's: an integer divided by zero has all bits
set and its remainder is the dividend; a shift past the width shifts everything out; `MAX` and `MIN`
keep NaN, and put -0 below 0. Floats narrower than 32 bits are computed in float32 and rounded once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import types
from ..types import BOOL, Array, DType


def apply(name: str, *operands: Array) -> Array:
    wide = list(map(widen, operands))
    result = np.asarray(_FUNCTIONS[name](*wide))
    if name in ("MAX", "MIN") and result.dtype.kind == "f":
        a, b = wide
        return np.where(a == b, np.where(np.signbit(a) == (name == "MIN"), a, b), result)
    return result


def widen(x: Array) -> Array:
    """The same numbers in a type that NumPy computes with."""
    if types.is_integer(x.dtype) and types.is_storage_only(x.dtype):
        return x.astype(np.uint8 if types.is_unsigned(x.dtype) else np.int8)
    return x.astype(types.accumulator(x.dtype), copy=False)


def convert(x: Array, dtype: DType) -> Array:
    x = widen(x)
    if not types.is_complex(dtype):
        x = x.real
    if dtype == BOOL:
        return np.asarray(x != 0)
    if types.is_float(dtype) and dtype.itemsize < 4 <= x.itemsize and x.dtype != np.float32:
        x = _rounded_to_odd(x.astype(np.float64))  # Before 0.7, ml_dtypes would round twice.
    if not (types.is_float(x.dtype) and types.is_integer(dtype)):
        return x.astype(dtype)
    lowest, highest = (np.array(limit, dtype) for limit in types.limits(dtype))
    x = np.nan_to_num(x.astype(np.float64))
    inside = np.where(x <= float(lowest), lowest, np.trunc(x).astype(dtype))
    return np.where(x >= float(highest), highest, inside)


def _rounded_to_odd(x: Array) -> Array:
    """Turn float64 into float32 that keeps a trace of the lost bits, so that it can round again."""
    nearest = x.astype(np.float32)
    toward_zero = nearest.view(np.int32) - (np.abs(nearest) > np.abs(x))
    return np.asarray(toward_zero | (nearest != x)).view(np.float32)


def _divide(a: Array, b: Array) -> Array:
    if not types.is_integer(a.dtype):
        return np.asarray(a / b)
    divisor = np.where(b == 0, np.ones_like(b), b)
    return np.where(b == 0, ~np.zeros_like(a), (a - np.fmod(a, divisor)) // divisor)


def _remainder(a: Array, b: Array) -> Array:
    return np.where(b == 0, a, np.fmod(a, b)) if types.is_integer(a.dtype) else np.fmod(a, b)


def _power(a: Array, b: Array) -> Array:
    if not types.is_integer(a.dtype):
        return np.asarray(np.power(a, b))
    return np.where(b < 0, np.where(np.abs(a) == 1, a ** (b & 1), 0), a ** np.maximum(b, 0))


def _sign(x: Array) -> Array:
    return np.where(x == 0, x, np.sign(x))


def _round_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _cbrt(x: Array) -> Array:
    if not types.is_complex(x.dtype):
        return np.asarray(np.cbrt(x))
    return np.asarray(np.cbrt(np.abs(x.astype(complex))) * np.exp(1j * np.angle(x) / 3))


def _atan2(y: Array, x: Array) -> Array:
    if not types.is_complex(x.dtype):
        return np.asarray(np.arctan2(y, x))
    return np.asarray(-1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)))


def _unsigned(x: Array) -> Array:
    return x.astype(types.integer_like(x.dtype, signed=False))


def _leading_zeros(x: Array) -> Array:
    width, x = types.bits(x.dtype), _unsigned(x)
    for shift in (1, 2, 4, 8, 16, 32):
        x = x | (x >> shift)
    return np.asarray(width - np.bitwise_count(x))


def _complex(real: Array, imaginary: Array) -> Array:
    pairs = np.stack(np.broadcast_arrays(real, imaginary), -1)
    return pairs.view(np.result_type(real.dtype, np.complex64))[..., 0]


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "NEG": np.negative,
    "ABS": np.abs,
    "SIGN": _sign,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND_EVEN": np.rint,
    "ROUND_AWAY": _round_away,
    "SQRT": np.sqrt,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "CBRT": _cbrt,
    "EXP": np.exp,
    "EXPM1": np.expm1,
    "LOG": np.log,
    "LOG1P": np.log1p,
    "SIN": np.sin,
    "COS": np.cos,
    "TAN": np.tan,
    "ASIN": np.arcsin,
    "ACOS": np.arccos,
    "ATAN": np.arctan,
    "SINH": np.sinh,
    "COSH": np.cosh,
    "TANH": np.tanh,
    "ASINH": np.arcsinh,
    "ACOSH": np.arccosh,
    "ATANH": np.arctanh,
    "ERF": np.vectorize(math.erf, otypes=[float]),
    "ERFC": np.vectorize(math.erfc, otypes=[float]),
    "SIGMOID": lambda x: 1 / (1 + np.exp(-x)),
    "IS_NAN": np.isnan,
    "NOT": np.invert,
    "POPCOUNT": lambda x: np.bitwise_count(_unsigned(x)),
    "LEADING_ZEROS": _leading_zeros,
    "REAL": np.real,
    "IMAG": np.imag,
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": _divide,
    "REM": _remainder,
    "POW": _power,
    "ATAN2": _atan2,
    "MAX": np.maximum,
    "MIN": np.minimum,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
    "SHL": np.left_shift,
    "SHR": np.right_shift,
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "COMPLEX": _complex,
}


def ufunc(name: str) -> Any:
    """Return NumPy's ufunc for a function that reductions use."""
    return _FUNCTIONS[name]


def view(x: Array, key: Iterable[slice | int]) -> Array:
    """`x[key]` on the first axes, which stays an array even at rank 0."""
    index: Any = (*key, ...)
    return np.asarray(x[index])
