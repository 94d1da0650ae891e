"""Padding with a tensor's own elements."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto

from ..errors import ensure
from ..ir import Dim, Fn, Value, dims, ops


class Border(Enum):
    """What lies past the ends of `a b c`."""

    EDGE = auto()
    """a a | a b c | c c"""
    REFLECT = auto()
    """c b | a b c | b a"""
    SYMMETRIC = auto()
    """b a | a b c | c b"""
    WRAP = auto()
    """b c | a b c | a b"""

    def fold(self, index: Value, length: Dim) -> Value:
        """Map any integer index to a position inside the axis."""
        if self is Border.EDGE:
            return ops.clamp(index, 0, length - 1)
        if self is Border.WRAP:
            return ops.floor_mod(index, length)
        if self is Border.REFLECT:
            period = dims.maximum(2 * length - 2, 1)
            index = Fn.ABS(index) % period
            return Fn.MIN(index, -index + period)
        index = ops.floor_mod(index, 2 * length)
        return Fn.MIN(index, -index + (2 * length - 1))


def pad_border(x: Value, low: Sequence[Dim], high: Sequence[Dim], border: Border) -> Value:
    """Negative padding crops, and does so before anything is added."""
    ensure(len(low) == len(high) == x.rank, f"the padding does not fit {x.type}")
    for axis, (before, after) in enumerate(zip(low, high, strict=True)):
        if before == after == 0:
            continue
        if (mirrored := _mirrored(x, axis, before, after, border)) is not None:
            x = mirrored
            continue
        skipped = dims.maximum(-before, 0)
        length = x.shape[axis] - skipped - dims.maximum(-after, 0)
        count = before + x.shape[axis] + after
        ops.require_sizes([count])
        ops.require_at_least(length, dims.minimum(count, 1), "an empty axis has nothing to repeat")
        index = border.fold(ops.iota(count) - (before + skipped), length) + skipped
        x = ops.take(x, index, axis)
    return x


def _mirrored(x: Value, axis: int, before: Dim, after: Dim, border: Border) -> Value | None:
    """A short reflection as slices, which copy whole vectors and follow a change of layout."""
    gap, length = int(border is Border.REFLECT), x.shape[axis]
    if border not in (Border.REFLECT, Border.SYMMETRIC) or not dims.are_counts(before, after):
        return None
    if not dims.at_least(length - gap, dims.maximum(before, after)):
        return None
    head = ops.slice_axis(x, axis, gap, before)
    tail = ops.slice_axis(x, axis, length - gap - after, after)
    return ops.concat([ops.reverse(head, [axis]), x, ops.reverse(tail, [axis])], axis)
