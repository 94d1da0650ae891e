"""Finds the gathers that only repeat each element, as nearest-neighbour upsampling does."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....ir import Value, contents, dims, ops
from ....ir.patterns import Rules, made_by, rule, var
from ....passes import Pass

_MOST_INTERLEAVED = 8


def interleaved_parts(result: Value) -> Sequence[Value]:
    """The values that take turns along a short last axis, if a stack or a broadcast makes it."""
    count = result.shape[-1] if result.rank > 1 else None
    if not isinstance(count, int) or not 1 < count <= _MOST_INTERLEAVED:
        return []
    if not (result.made_by(ops.Concat) or result.made_by(ops.Expand)):
        return []
    if any(x.shape != (*result.shape[:-1], 1) for x in result.operands):
        return []
    return result.operands if result.made_by(ops.Concat) else [result.operands[0]] * count


@rule(made_by(ops.Gather, var("x"), var("index"), name="op"))
def _repeat(op: ops.Gather, x: Value, index: Value) -> Value | None:
    """x[..., [0, 0, 1, 1, 2, 2]] → each element twice, by a shuffle instead of a vector gather"""
    if op.axes != (x.rank - 1,) or index.rank != 1 or not dims.is_static(x.shape[-1], *index.shape):
        return None
    length, total = dims.as_ints([x.shape[-1], *index.shape])
    count, rest = divmod(total, length)
    if count < 2 or rest or (positions := contents(index)) is None:
        return None
    if not np.array_equal(positions.clip(0, length - 1), np.arange(total) // count):
        return None
    return ops.reshape(ops.expand(x[..., None], (*x.shape, count)), (*x.shape[:-1], total))


repeats_as_broadcasts = Pass("repeats_as_broadcasts", Rules(_repeat))
