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
    sides = [(a, *pair) for a, pair in enumerate(zip(low, high, strict=True)) if pair != (0, 0)]
    if not sides:
        return x
    # The other axes gather whole rows of each piece, so that two axes take one pass over memory.
    *others, last = sides
    pieces = _pieces(x, *last, border)
    for axis, before, after in others:
        index = _sources(x.shape[axis], before, after, border, 0, before + x.shape[axis] + after)
        pieces = [ops.take(piece, index, axis) for piece in pieces]
    return ops.concat(pieces, last[0])


def _pieces(x: Value, axis: int, before: Dim, after: Dim, border: Border) -> list[Value]:
    """Pad one axis. Unless that may crop, the middle piece is `x`, which needs no indices."""
    length, gap = x.shape[axis], int(border is Border.REFLECT)

    def gathered(start: Dim, count: Dim) -> Value:
        return ops.take(x, _sources(length, before, after, border, start, count), axis)

    if not dims.are_counts(before, after):
        return [gathered(0, before + length + after)]
    is_mirror = border in (Border.REFLECT, Border.SYMMETRIC)
    if not is_mirror or not dims.at_least(length - gap, dims.maximum(before, after)):
        return [gathered(0, before), x, gathered(before + length, after)]
    head = ops.slice_axis(x, axis, gap, before)
    tail = ops.slice_axis(x, axis, length - gap - after, after)
    return [ops.reverse(head, [axis]), x, ops.reverse(tail, [axis])]


def _sources(length: Dim, before: Dim, after: Dim, border: Border, start: Dim, count: Dim) -> Value:
    """Find where `count` elements of a padded axis come from, from `start` on."""
    skipped, total = dims.maximum(-before, 0), before + length + after
    kept = length - skipped - dims.maximum(-after, 0)
    ops.require_sizes([total])
    ops.require_at_least(kept, dims.minimum(total, 1), "an empty axis has nothing to repeat")
    return border.fold(ops.iota(count) + (start - before - skipped), kept) + skipped
