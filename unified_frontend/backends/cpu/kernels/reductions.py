"""Sums and extremes over any axes, and the reductions inside other kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from ....codegen import scalars
from ....codegen.expressions import (
    Expr,
    Index,
    Int,
    lane_count,
    lanes,
    shuffle,
    splat,
    width,
)
from ....codegen.kernel import Kernel, Memory
from ....ir import Fn, Value, dims, ops, types
from ..work import if_large
from .approximations import exp_of_negative
from .group import Group

_LONG = 256  # vectors
_WIDE = 4  # vectors, which are whole cache lines and hide each other's latency


class Accumulator:
    """A reduction that takes whole vectors and single elements alike."""

    def __init__(self, kernel: Kernel, fn: Fn, identity: Expr, widest: int) -> None:
        self.kernel, self.fn = kernel, fn
        self.parts = {count: kernel.variable(splat(identity, count)) for count in (widest, 1)}

    def add(self, x: Expr, count: int) -> None:
        part = self.parts[count]
        part.value = scalars.combine(self.kernel, self.fn, part.value, x)

    def total(self) -> Expr:
        x = across_lanes(self.kernel, self.fn, self.parts[max(self.parts)].value)
        if len(self.parts) == 1:
            return x
        return self.kernel.let(scalars.combine(self.kernel, self.fn, x, self.parts[1].value))


def across_lanes(kernel: Kernel, fn: Fn, x: Expr) -> Expr:
    """`fn` over the lanes of a vector."""
    return across_each(kernel, fn, [x])


def across_each(kernel: Kernel, fn: Fn, vectors: Sequence[Expr]) -> Expr:
    """`fn` over the lanes of each vector, as one lane for each. Their number is a power of two."""
    vectors, run = [*map(kernel.let, vectors)], width(vectors[0])
    while run > 1:  # Each step halves the run of lanes that belongs to one of the vectors.
        run //= 2
        pairs = [vectors[i : i + 2] for i in range(0, len(vectors), 2)]
        both = range(sum(map(width, pairs[0])))
        sides = [[lane for lane in both if lane // run % 2 == side] for side in (0, 1)]
        halves = ([shuffle(pair, side) for side in sides] for pair in pairs)
        vectors = [kernel.let(scalars.combine(kernel, fn, *each)) for each in halves]
    return vectors[0]


def fold(
    group: Group, fn: Fn, identity: Expr, shape: Sequence[Int], term: Callable[[Index], Expr]
) -> Expr:
    """`fn` over the terms at every index of a shape, in vectors along its last axis."""
    kernel, length, count = group.kernel, shape[-1], group.lanes
    terms = math.prod(n for n in shape if isinstance(n, int))
    if isinstance(length, int) and 1 < count <= terms // _LONG:
        count *= next(n for n in (4, 2, 1) if length % (n * count) < count)  # to hide latency
    accumulator = Accumulator(kernel, fn, identity, count)
    with kernel.loops(shape[:-1]) as outer:
        group.strips(length, lambda i: accumulator.add(term([*outer, i]), lane_count(i)), count)
    return accumulator.total()


def write_reduce(group: Group, op: ops.Reduce, x: Value) -> None:
    kernel, parallel = group.kernel, if_large(x.type.size, 2)
    extents = kernel.shape(ops.by_role(x.shape, op.axes))
    identity = scalars.number(op.fn.identity(x.dtype), types.accumulator(x.dtype))

    def term(index: Index, taps: Index) -> Expr:
        by_axis = dict(zip(op.axes, taps, strict=True))
        return group.wide(x, [by_axis.get(axis, i) for axis, i in enumerate(index)])

    def columns(index: Index) -> None:
        total = kernel.variable(splat(identity, max(map(lane_count, index))))
        with kernel.loops(extents) as taps:
            total.value = scalars.combine(kernel, op.fn, total.value, term(index, taps))
        group.write(index, total.value)

    shape = kernel.shape(op.infer(x.type).shape)
    if {*x.shape[op.axes[-1] + 1 :]} - {1}:
        count = _WIDE * group.lanes
        is_wide = parallel and group.lanes > 1 and dims.at_least(x.shape[-1], _WIDE * count)
        return group.sweep(shape, columns, parallel=parallel, count=count if is_wide else 0)
    with kernel.loops(shape, parallel=parallel) as index:
        total = fold(group, op.fn, identity, extents, functools.partial(term, index))
        return group.write(index, total)


def _number(value: float) -> Expr:
    return scalars.number(value, types.FLOAT32)


def exponentiate(group: Group, row: Memory, length: Int, peak: Expr) -> Expr:
    """Replace each element of a row by `exp(element - peak)`, and give their sum.

    The row has room for one more vector, so that its tail is a whole one too.
    """
    kernel, count = group.kernel, group.cpu.lanes()
    row[lanes(length, count)] = _number(-math.inf)
    total = Accumulator(kernel, Fn.ADD, _number(0), count)
    with kernel.loop((length + count - 1) // count) as i:
        at = lanes(i * count, count)
        power = kernel.let(exp_of_negative(kernel, kernel.let(row[at] - peak)))
        row[at] = power
        total.add(power, count)
    return total.total()
