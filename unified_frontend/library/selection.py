"""Picking elements by their values, so that the size of the result depends on the data."""

from __future__ import annotations

from typing import NamedTuple

from ..ir import Dim, DType, Fn, Operand, Value, dims, ops, types
from ..ir.types import BOOL, INT32, INT64


def true_positions(mask: Value) -> Value:
    """The int64 positions, in row-major order, of the elements that are not zero."""
    mask = ops.cast(ops.reshape(mask, [mask.type.size]), BOOL)
    flags = ops.cast(mask, INT64)
    (count,) = ops.as_dims(ops.reduce(flags, Fn.ADD))
    slots = ops.where(mask, ops.cumulative(flags, Fn.ADD, 0) - 1, -1)
    blank = ops.full([count], 0, INT64)
    return ops.scatter(blank, {0: slots}, ops.iota(mask.shape[0]), is_unique=True)


def nonzero(x: Value) -> Value:
    """A row of int64 coordinates for each element that is not zero."""
    strides = ops.sizes([dims.product(x.shape[axis + 1 :]) for axis in range(x.rank)])
    return true_positions(x)[:, None] / strides % ops.sizes(x.shape)


def compress(x: Value, mask: Value, axis: int) -> Value:
    """The slices for which a vector is true. It may be shorter than the axis."""
    return ops.take(x, true_positions(mask), axis, ops.Bounds.STRICT)


def one_hot(indices: Value, depth: Dim, on: Value, off: Operand, axis: int = -1) -> Value:
    """An index outside `0 <= index < depth` gives only `off`."""
    ops.require_sizes([depth])
    indices = ops.unsqueeze(ops.cast(indices, INT64), [axis])
    return ops.where(Fn.EQ(indices, ops.iota(depth, axis=axis, rank=indices.rank)), on, off)


def first_extreme(x: Value, fn: Fn, axis: int, dtype: DType) -> Value:
    """An argmax or argmin as the least position of an extreme or of NaN. It keeps the axis."""
    is_extreme = Fn.EQ(x, ops.reduce(x, fn, [axis], keep=True))
    is_extreme = is_extreme | Fn.IS_NAN(x) if types.is_float(x.dtype) else is_extreme
    positions = ops.cast(ops.iota(x.shape[axis], axis=axis, rank=x.rank), dtype)
    beyond = min(types.limits(dtype)[1], 2**62)
    return ops.reduce(ops.where(is_extreme, positions, beyond), Fn.MIN, [axis], keep=True)


def total_order(x: Value) -> Value:
    """Integers in IEEE 754's total order of these floats: -NaN, -inf, ..., -0, 0, ..., NaN."""
    if not types.is_float(x.dtype):
        return x
    x = ops.cast(x, types.FLOAT32) if types.is_storage_only(x.dtype) else x
    bits = ops.bitcast(x, types.integer_like(x.dtype, signed=True))
    return ops.where(bits < 0, bits ^ types.limits(bits.dtype)[1], bits)


def integer_keys(x: Value) -> Value:
    """Integers in the order of `x`, in which the zeros tie and NaN is the greatest."""
    signed = INT64 if x.dtype.itemsize == 8 else INT32
    lowest, highest = types.limits(signed)
    if not types.is_float(x.dtype):
        is_wrapped = types.is_unsigned(x.dtype) and x.dtype.itemsize >= 4
        return ops.cast(x, signed) ^ lowest if is_wrapped else ops.cast(x, signed)
    x = ops.cast(x, types.accumulator(x.dtype))
    keys = total_order(x)
    return ops.where(Fn.IS_NAN(x), highest, ops.where(keys < 0, keys + 1, keys))


class Unique(NamedTuple):
    """All but `values` are int64 vectors."""

    values: Value
    first: Value
    """The position at which each distinct slice first occurs."""
    inverse: Value
    """The position in `values` of each slice of the input."""
    counts: Value


def unique(x: Value, axis: int = 0, *, ascending: bool) -> Unique:
    """The distinct slices along an axis, in ascending order or else as they first occur."""
    slices = ops.move_axis(x, axis, 0)
    length = slices.shape[0]
    rows = ops.reshape(slices, (length, dims.product(slices.shape[1:])))
    order, place = _lexical_order(rows), ops.iota(length)
    ordered = ops.take(rows, order, 0)
    is_new = _rows_differ(ordered, ops.take(ordered, place - 1, 0)) | Fn.EQ(place, 0)
    first = ops.take(order, true_positions(is_new), 0)
    group = ops.cumulative(ops.cast(is_new, INT64), Fn.ADD, 0) - 1
    if not ascending:
        by_occurrence = ops.argsort(first, 0)
        first = ops.take(first, by_occurrence, 0)
        group = ops.take(ops.argsort(by_occurrence, 0), group, 0)
    inverse = ops.scatter(place, {0: order}, group, is_unique=True)
    one = ops.constant(1, INT64)
    counts = ops.scatter(ops.full(first.shape, 0, INT64), {0: group}, one, Fn.ADD)
    return Unique(ops.take(x, first, axis), first, inverse, counts)


def _lexical_order(rows: Value) -> Value:
    """Stable sorts by each column, from the last to the first."""
    length, width = rows.shape
    if width == 1:
        return ops.argsort(rows[:, 0], 0)

    def by_column(done: Value, order: Value) -> Value:
        keys = ops.gather(rows, {0: order, 1: -done + (width - 1)})
        return ops.take(order, ops.argsort(keys, 0), 0)

    return ops.for_loop(width, by_column, [ops.iota(length)])[0]


def _rows_differ(a: Value, b: Value) -> Value:
    """All NaNs count as one value."""
    differ = Fn.NE(a, b)
    if types.is_float(a.dtype):
        differ &= ~(Fn.IS_NAN(a) & Fn.IS_NAN(b))
    return ops.reduce(differ, Fn.OR, [1])
