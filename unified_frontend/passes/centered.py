"""Finds the bytes behind the operands of an integer product."""

from __future__ import annotations

import numpy as np

from ..ir import Array, DType, Value, contents, ops
from ..ir.patterns import const, made_by, rule, var
from ..ir.types import INT8, INT32, UINT8

_OPERANDS = var("x"), const("w")
_PRODUCT = made_by(ops.Conv, *_OPERANDS, name="op") | made_by(ops.Dot, *_OPERANDS, name="op")
INTEGER_PRODUCT = _PRODUCT.of(INT32)
"""This pattern binds `op`, `x`, and the constant `w`."""

_WIDENED = made_by(ops.Cast, var("codes").of(INT8) | var("codes").of(UINT8))
_CENTERED = _WIDENED | _WIDENED - var("zero_point")


def bytes_and_zero_point(x: Value) -> tuple[Value, Value] | None:
    """Undoes `ops.centered`, if the zero point is one of the bytes' own values."""
    move = x.made_by(ops.Transpose) or x.made_by(ops.Reshape)
    if move and (inner := bytes_and_zero_point(*x.operands)):
        return move(inner[0]), inner[1]
    if not (match := _CENTERED.find(x)):
        return None
    codes, zero_point = match["codes"], match.bound.get("zero_point", ops.as_scalar(0, INT32))
    if zero_point.type.size != 1 or codes.shape != x.shape:
        return None
    if (known := contents(zero_point)) is None:
        is_byte = zero_point.made_by(ops.Cast) and zero_point.operands[0].dtype == codes.dtype
    else:
        is_byte = fits(known, codes.dtype.type)
    return (codes, ops.reshape(zero_point, ())) if is_byte else None


def fits(array: Array, dtype: type[np.integer]) -> bool:
    return bool(np.iinfo(dtype).min <= array.min() and array.max() <= np.iinfo(dtype).max)


@rule(((var("total") + const("first")) + const("second")).of(INT32))
def merge_biases(total: Value, first: Value, second: Value) -> Value:
    """(x + a) + b → x + (a + b), which joins the zero point's term to the layer's bias"""
    return total + (first + second)


def signed_bytes(w: Value) -> Value | None:
    """The int8 weights that `w` only widens. They then stay in their file until they are packed."""
    source = bytes_and_zero_point(w)
    return source[0] if source and source[0].dtype == INT8 and contents(source[1]) == 0 else None


def as_bytes(x: Value, zero_point: Value, dtype: DType) -> tuple[Value, Value]:
    """Flipping the top bit moves bytes to the other signedness, and the zero point follows."""
    if x.dtype == dtype:
        return x, zero_point
    offset = 128 if dtype == UINT8 else -128
    return ops.cast(x, dtype) ^ offset, zero_point + offset
