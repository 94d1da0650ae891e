"""The grouped matmul of a mixture of experts, whose tokens have been sorted by expert."""

from __future__ import annotations

from ..ir import Fn, Value, ops
from ..ir.types import INT64
from .rules import with_rank


def grouped_matmul(rows: Value, matrices: Value, ends: Value) -> Value:
    """Multiply `rows[ends[i - 1]:ends[i]]` by `matrices[i]`. Rows past the last end give zeros.

    The matrix of a group without rows is never read.
    """
    count, (groups, _, width) = with_rank(rows, 2).shape[0], with_rank(matrices, 3).shape
    ends = ops.clamp(ops.cast(ops.conform(ends, [groups]), INT64), 0, count)
    starts = ops.pad(ends, [1], [-1])

    def step(group: Value, result: Value) -> Value:
        start, end = ops.take(starts, group, 0), ops.take(ends, group, 0)
        (size,) = ops.as_dims(Fn.MAX(end - start, 0))
        places = ops.iota(size) + start
        product = ops.matmul(ops.take(rows, places, 0), ops.take(matrices, group, 0))
        return ops.scatter(result, {0: places}, product, is_unique=True)

    # The loop visits only the groups that have rows.
    is_used = ends > starts
    used = ops.argsort(ops.cast(~is_used, INT64), 0)
    (result,) = ops.for_loop(
        ops.reduce(ops.cast(is_used, INT64), Fn.ADD),
        lambda i, result: step(ops.take(used, i, 0), result),
        [ops.full((count, width), 0, rows.dtype)],
    )
    return result
