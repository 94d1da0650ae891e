"""Finds the bytes behind the operands of an integer contraction."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..ir import Array, DType, Fn, Value, Window, WindowAxis, contents, ops
from ..ir.patterns import const, made_by, rule, var
from ..ir.types import INT8, INT32, UINT8

_OPERANDS = var("x"), const("w")
_CONTRACTION = made_by(ops.Conv, *_OPERANDS, name="op") | made_by(ops.Dot, *_OPERANDS, name="op")
INTEGER_CONTRACTION = _CONTRACTION.of(INT32)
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


def widening(
    op: ops.Conv | ops.Dot, x: Value, zero_point: Value, w: Value, added_channels: int = 0
) -> Value:
    """(x - z) @ w → a widening x @ w, less z times the sums of w

    A convolution's padding is filled with the zero point, as are any `added_channels` of its input.
    """
    if isinstance(op, ops.Dot):
        total, batch = replace(op, widens=True)(x, w), len(op.right.batch)
        by_role = ops.transpose(ops.cast(w, INT32), op.right.in_order(w.rank))
        sums = ops.reduce(by_role, Fn.ADD, range(w.rank - len(op.right.contracting), w.rank))
        rows = range(batch, batch + len(op.left.free(x.rank)))
        return total + ops.unsqueeze(sums, rows) * -zero_point
    axes = (WindowAxis(), WindowAxis(high=added_channels), *op.window)
    padding = ops.window_padding(Window(ops.by_role(axes, ops.inverse(op.layout.input))))
    unpadded = replace(op, window=op.window.unpadded(), widens=True)
    total = unpadded(padding(x, ops.cast(zero_point, x.dtype)), w)
    sums = ops.reduce(ops.cast(w, INT32), Fn.ADD, op.layout.kernel[1:])
    return total + ops.per_channel(sums * -zero_point, total, op.layout.output[1])
