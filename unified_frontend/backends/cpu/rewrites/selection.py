"""Brings sorts and `argmax` to forms that vectors can do."""

from __future__ import annotations

from dataclasses import dataclass

from ....ir import Algorithm, Dim, TensorType, Value, dims, ops
from ....ir.patterns import Rules, made_by, rule, var
from ....ir.types import INT32, INT64
from ....library.selection import first_extreme, integer_keys
from ....passes import Pass

_SORT = made_by(ops.ArgSort, var("x"), name="op").where(lambda _, match: not match["op"].before)
_SHORTEST = 32  # elements of an axis


@dataclass(frozen=True)
class Least(Algorithm):
    """The start of the order of signed integers, along the last axis."""

    count: Dim

    def infer(self, keys: TensorType) -> TensorType:
        return TensorType(INT64, (*keys.shape[:-1], self.count))

    def decompose(self, keys: Value) -> Value:
        return ops.slice_axis(ops.argsort(keys, -1), -1, 0, self.count)


def _has_int32_positions(length: Dim) -> bool:
    """Whether int32 can number an axis. The call checks it for a dynamic one."""
    if dims.at_least(length, dims.UNBOUNDED + 1):
        return False
    message = f"the size {length} is past the limit of {dims.UNBOUNDED:,}"
    ops.require_at_least(dims.UNBOUNDED, length, message)
    return True


def _first(op: ops.ArgSort, x: Value, count: Dim) -> Value | None:
    if not _has_int32_positions(x.shape[op.axis]):
        return None
    keys = ops.move_axis(integer_keys(x), op.axis, -1)
    return ops.move_axis(Least(count)(~keys if op.descending else keys), -1, op.axis)


@rule(made_by(ops.Slice, _SORT.read_once(), name="cut"))
def _top_k(cut: ops.Slice, op: ops.ArgSort, x: Value) -> Value | None:
    """argsort(x)[:k] → the least k of integer keys"""
    if cut.steps[op.axis] != 1 or cut.starts[op.axis] != 0:
        return None
    first = _first(op, x, cut.shape[op.axis])
    return None if first is None else cut(first)


@rule(_SORT)
def _sort(op: ops.ArgSort, x: Value) -> Value | None:
    """argsort(x) → all of that order"""
    return _first(op, x, x.shape[op.axis])


@rule(made_by(ops.ArgReduce, var("x"), name="op"))
def _arg_reduce(op: ops.ArgReduce, x: Value) -> Value | None:
    """argmax(x) → min(the positions where x is max(x), or NaN)"""
    length = x.shape[op.axis]
    if op.axis == x.rank - 1 and dims.at_least(_SHORTEST, length):
        return None
    if not _has_int32_positions(length):
        return None
    return ops.cast(first_extreme(x, op.fn, op.axis, INT32), INT64)


partial_sorts = Pass("partial_sorts", Rules(_top_k))
"""Goes first, since the other would replace the sort before its slice is seen."""
vector_selection = Pass("vector_selection", Rules(_sort, _arg_reduce))
