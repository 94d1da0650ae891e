"""Kernels that reduce: sums and extremes over any axes, softmax and norms over the last."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import (
    Expr,
    Index,
    Int,
    int64,
    lane_count,
    lanes,
    shuffle,
    splat,
    width,
)
from ....codegen.kernel import Kernel, Memory
from ....ir import Fn, Value, dims, ops, types
from ..work import estimate, is_large
from .approximations import exp_of_negative
from .group import Group

_LONG = 256  # vectors, or rows
_SHORTEST_ROW = 8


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
    x, count = kernel.let(x), width(x)
    while count > 1:
        count //= 2
        halves = (shuffle([x], range(start, start + count)) for start in (0, count))
        x = kernel.let(scalars.combine(kernel, fn, *halves))
    return x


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
    kernel, parallel = group.kernel, is_large(x.type.size, 2)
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
        return group.sweep(shape, columns, parallel=parallel)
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


def _each_row(
    group: Group, x: Value, fn: Fn, rest: Callable[[Memory, Expr], Callable[[Expr], Expr]]
) -> None:
    """Copy each row of `x` while reducing it by `fn`. `rest` gives the map for its elements."""
    kernel = group.kernel
    *outer, length = kernel.shape(x.shape)
    with kernel.loops(outer, parallel=is_large(x.type.size, 8)) as index:
        row = kernel.scratch(types.FLOAT32, length + group.cpu.lanes()).reshaped([length])

        def copied(i: Index) -> Expr:
            element = group.wide(x, [*index, *i])
            row.store(i, element)
            return element

        finished = rest(row, fold(group, fn, _number(fn.identity(types.FLOAT32)), [length], copied))
        group.sweep([length], lambda i: group.write([*index, *i], finished(row(i))))


def is_row_softmax(op: ops.Softmax, x: Value) -> bool:
    is_narrow = dims.at_least(_SHORTEST_ROW - 1, x.shape[-1]) and estimate(*x.shape[:-1]) >= _LONG
    return x.dtype == types.FLOAT32 and op == ops.Softmax(x.rank - 1) and not is_narrow


def is_row_norm(op: ops.Normalize, x: Value) -> bool:
    return types.accumulator(x.dtype) == types.FLOAT32 and op.axes == (x.rank - 1,)


def write_softmax(group: Group, op: ops.Softmax, x: Value) -> None:
    def rest(row: Memory, peak: Expr) -> Callable[[Expr], Expr]:
        scale = group.kernel.let(_number(1) / exponentiate(group, row, row.shape[0], peak))
        return lambda element: element * scale

    _each_row(group, x, Fn.MAX, rest)


def write_normalize(group: Group, op: ops.Normalize, x: Value) -> None:
    def rest(row: Memory, total: Expr) -> Callable[[Expr], Expr]:
        kernel, count = group.kernel, scalars.cast(int64(row.shape[0]), "float32")
        mean = kernel.let(total / count if op.centered else _number(0))

        def squared(index: Index) -> Expr:
            deviation = kernel.let(row(index) - mean)
            return deviation * deviation

        variance = fold(group, Fn.ADD, _number(0), row.shape, squared) / count
        scale = kernel.let(_number(1) / tirx.sqrt(variance + _number(op.epsilon)))
        return lambda element: (element - mean) * scale

    _each_row(group, x, Fn.ADD, rest)
