"""Elementwise operators."""

from __future__ import annotations

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from ...errors import UnsupportedError, ensure
from ...ir import Fn, Value, ops, types
from .. import bodies
from ..selection import total_order
from .table import Ints, Site, operator


def _log2(x: Value) -> Value:
    """Compute `log2` in float64, so that the powers of two of a shorter float come out whole."""
    return Fn.LOG(ops.cast(x, np.result_type(types.accumulator(x.dtype), np.float64))) / math.log(2)


def _fused_multiply_add(*operands: Value) -> Value:
    """Products of halves of a float64 are exact, and so are those of shorter floats in it."""
    a, b, c = (ops.cast(x, np.float64) for x in operands)
    plain = a * b + c
    if operands[0].dtype != np.float64:
        return plain
    a_high, b_high = (ops.bitcast(ops.bitcast(x, np.int64) >> 27 << 27, x.dtype) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    fused = a_high * b_high + c + a_high * b_low + a_low * b_high + a_low * b_low
    return ops.where(Fn.IS_NAN(fused) | Fn.EQ(fused, plain), plain, fused)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "abs": Fn.ABS,
    "add": Fn.ADD,
    "and": Fn.AND,
    "atan2": Fn.ATAN2,
    "cbrt": Fn.CBRT,
    "ceil": Fn.CEIL,
    "complex": Fn.COMPLEX,
    "cosine": Fn.COS,
    "count_leading_zeros": Fn.LEADING_ZEROS,
    "divide": Fn.DIV,
    "exp2": lambda x: Fn.POW(2, x),
    "exponential": Fn.EXP,
    "exponential_minus_one": Fn.EXPM1,
    "floor": Fn.FLOOR,
    "fma": _fused_multiply_add,
    "log": Fn.LOG,
    "log2": _log2,
    "log_plus_one": Fn.LOG1P,
    "logistic": Fn.SIGMOID,
    "maximum": Fn.MAX,
    "minimum": Fn.MIN,
    "multiply": Fn.MUL,
    "negate": Fn.NEG,
    "not": Fn.NOT,
    "or": Fn.OR,
    "popcnt": Fn.POPCOUNT,
    "power": Fn.POW,
    "remainder": Fn.REM,
    "round_nearest_afz": Fn.ROUND_AWAY,
    "round_nearest_even": Fn.ROUND_EVEN,
    "rsqrt": Fn.RSQRT,
    "shift_left": Fn.SHL,
    "sign": Fn.SIGN,
    "sine": Fn.SIN,
    "sqrt": Fn.SQRT,
    "subtract": Fn.SUB,
    "tan": Fn.TAN,
    "tanh": Fn.TANH,
    "xor": Fn.XOR,
}


def _rule_for(fn: Callable[..., Value]) -> Callable[..., Value]:
    def rule(*operands: Value, result_accuracy: str = "") -> Value:
        if "TOLERANCE" in result_accuracy:
            raise UnsupportedError("a bound on the error of the result")
        return fn(*ops.same_shape(*operands))

    return rule


for _name, _fn in _FUNCTIONS.items():
    operator(f"stablehlo.{_name}")(_rule_for(_fn))


@operator("stablehlo.shift_right_arithmetic")
def shift_right_arithmetic(x: Value, places: Value) -> Value:
    return _shift_right(x, places, signed=True)


@operator("stablehlo.shift_right_logical")
def shift_right_logical(x: Value, places: Value) -> Value:
    return _shift_right(x, places, signed=False)


def _shift_right(x: Value, places: Value, *, signed: bool) -> Value:
    dtype = types.integer_like(x.dtype, signed=signed)
    return Fn.SHR(*(ops.cast(operand, dtype) for operand in ops.same_shape(x, places)))


@operator("stablehlo.real")
def real(x: Value) -> Value:
    return Fn.REAL(x) if types.is_complex(x.dtype) else x


@operator("stablehlo.imag")
def imag(x: Value) -> Value:
    return Fn.IMAG(x) if types.is_complex(x.dtype) else ops.full(x.shape, 0, x.dtype)


@operator("stablehlo.is_finite")
def is_finite(x: Value) -> Value:
    return Fn.ABS(x) <= float(ml_dtypes.finfo(x.dtype).max)


@operator("stablehlo.compare")
def compare(a: Value, b: Value, *, comparison_direction: str, compare_type: str = "") -> Value:
    a, b = ops.same_shape(a, b)
    if compare_type == "TOTALORDER":
        a, b = total_order(a), total_order(b)
    elif compare_type in ("SIGNED", "UNSIGNED") and types.is_integer(a.dtype):
        fits = types.is_unsigned(a.dtype) == (compare_type == "UNSIGNED")
        ensure(fits, f"a {compare_type} comparison of {a.type}")
    mirrored = {"GT": Fn.LT, "GE": Fn.LE}.get(comparison_direction)
    return mirrored(b, a) if mirrored else Fn[comparison_direction](a, b)


def _same_or_scalar(*operands: Value) -> list[Value]:
    tensors = [x for x in operands if x.rank]
    conformed = iter(ops.same_shape(*tensors) if tensors else ())
    return [next(conformed) if x.rank else x for x in operands]


@operator("stablehlo.select")
def select(condition: Value, if_true: Value, if_false: Value) -> Value:
    return ops.where(*_same_or_scalar(condition, if_true, if_false))


@operator("stablehlo.clamp")
def clamp(low: Value, x: Value, high: Value) -> Value:
    return ops.clamp(*_same_or_scalar(x, low, high))


@operator("stablehlo.convert")
def convert(x: Value, *, site: Site) -> Value:
    return ops.cast(x, site.result.dtype)


@operator("stablehlo.bitcast_convert")
def bitcast_convert(x: Value, *, site: Site) -> Value:
    dtype = site.result.dtype
    if dtype == x.dtype:
        return x
    if types.is_complex(dtype) or types.BOOL in (dtype, x.dtype):
        raise UnsupportedError(f"from {x.dtype.name} to {dtype.name}")
    return ops.bitcast(x, dtype)


@operator("stablehlo.reduce_precision")
def reduce_precision(x: Value, *, exponent_bits: int, mantissa_bits: int) -> Value:
    """Round to even, then send what the shorter exponent cannot hold to zero or infinity."""
    x = ops.cast(x, types.FLOAT32) if types.is_storage_only(x.dtype) else x
    info, rounded = ml_dtypes.finfo(x.dtype), x
    if (dropped := info.nmant - mantissa_bits) > 0:
        bits = ops.bitcast(x, types.integer_like(x.dtype, signed=False))
        bits = bits + ((bits >> dropped) & 1) + (2 ** (dropped - 1) - 1)
        rounded = ops.bitcast(bits >> dropped << dropped, x.dtype)
    if exponent_bits < info.nexp:
        bias, size = 2 ** (exponent_bits - 1) - 1, Fn.ABS(rounded)
        flushed = ops.where(size < 2.0 ** (1 - bias), rounded * 0, rounded)
        rounded = ops.where(size >= 2.0 ** (bias + 1), rounded * np.inf, flushed)
    return ops.where(Fn.IS_NAN(x), x, rounded)


@operator("stablehlo.map")
def map_(*operands: Value, dimensions: Ints, site: Site) -> Value:
    ensure([*dimensions] == [*range(operands[0].rank)], "a map must run over every axis")
    return bodies.map_elements(operands, site.regions[0])[0]
