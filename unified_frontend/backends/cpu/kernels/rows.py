"""Softmax and norms over the last axis, whose rows are copied to scratch memory in float32.

A row is padded there to whole vectors, so no reduction has a tail. Short rows go in blocks of as
many as a vector has lanes, and each statistic of a block is one vector. So its rows share the
shuffles, divisions and square roots, and none waits for the one before.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import (
    Expr,
    Index,
    Int,
    Lanes,
    Position,
    ceil_divided,
    int64,
    is_int,
    lanes,
    least,
    splat,
)
from ....codegen.kernel import Memory
from ....ir import Fn, Value, dims, ops, types
from ....ir.types import FLOAT32
from ..work import estimate, if_large
from .approximations import VECTOR_FUNCTIONS, exp_of_negative
from .group import Group
from .reductions import across_each

_MANY_ROWS = 256
_SHORTEST_ROW = 8
_LONGEST_IN_BLOCKS = 192
_UNROLLED = 4  # vectors that a long row's reduction takes at once, to hide their latency


def _number(value: float) -> Expr:
    return scalars.number(value, FLOAT32)


class _Rows:
    """A block of neighbouring rows. A **statistic** is a vector with a lane for each."""

    def __init__(self, group: Group, x: Value) -> None:
        self.group, self.kernel, self.x = group, group.kernel, x
        *self.outer, self.length = self.kernel.shape(x.shape)
        self.lanes = group.cpu.lanes()
        self.axis = max((a for a, n in enumerate(self.outer) if not is_int(n, 1)), default=None)
        is_short = dims.at_least(_LONGEST_IN_BLOCKS, x.shape[-1])
        has_many = self.axis is not None and 2 * estimate(x.shape[self.axis]) >= self.lanes
        is_blocked = is_short and has_many and not group.cpu.is_microcontroller
        self.height = self.lanes if is_blocked else 1
        is_long = dims.at_least(x.shape[-1], 2 * _UNROLLED**2 * self.lanes)
        self.step = self.lanes * _UNROLLED if is_long and group.cpu.has_vectors else self.lanes

    @contextmanager
    def blocks(self, padding: float) -> Iterator[None]:
        """Loop over the blocks, and read each one."""
        kernel, blocks = self.kernel, [*self.outer]
        if self.axis is not None:
            blocks[self.axis] = ceil_divided(blocks[self.axis], self.height)
        with kernel.loops(blocks, parallel=if_large(self.x.type.size, 8)) as self._first:
            self._count: Int = 1
            if self.axis is not None and self.height > 1:
                first = self._first[self.axis] = kernel.let(self._first[self.axis] * self.height)
                self._count = kernel.let(least(self.outer[self.axis] - first, self.height))
            stride = (ceil_divided(self.length, self.step) + 1) * self.step
            self._memory = kernel.scratch(FLOAT32, self.height, stride)
            with kernel.loop(self._count) as number:
                self._read(number, padding)
            yield

    def _index(self, number: Int) -> list[Int]:
        return [i + number if axis == self.axis else i for axis, i in enumerate(self._first)]

    def _read(self, number: Int, padding: float) -> None:
        row, index = self._memory.row(number), self._index(number)
        if not is_int(self.length % self.step, 0):
            row[lanes(self.length // self.step * self.step, self.step)] = _number(padding)
        self.group.sweep(
            [self.length], lambda i: row.store(i, self.group.wide(self.x, [*index, *i]))
        )

    def _by_row(self, statistics: Sequence[Expr]) -> Callable[[Int], list[Expr]]:
        """Give a function from a row's number to its lane of each statistic."""
        held = self.kernel.scratch(FLOAT32, len(statistics) + 1, self.height)
        for position, statistic in enumerate(statistics):
            held.store([position, lanes(0, self.height)], statistic)
        return lambda row: [self.kernel.let(held([i, row])) for i in range(len(statistics))]

    def reduce(
        self, fn: Fn, terms: Callable[..., Sequence[Expr]], *given: Expr, count: int = 1
    ) -> list[Expr]:
        """Find `count` statistics. `terms` takes a row, its lanes, and its own part of `given`."""
        kernel, identity, own = self.kernel, _number(fn.identity(FLOAT32)), self._by_row(given)
        parts, whole = kernel.scratch(FLOAT32, count, self.height, self.step), lanes(0, self.step)
        if self.height > 1:  # The last block may lack rows.
            with kernel.loop(self.height - self._count, start=self._count) as number:
                for position in range(count):
                    parts.store([position, number, whole], _number(1))
        with kernel.loop(self._count) as number:
            row, numbers = self._memory.row(number), own(number)
            totals = [kernel.variable(splat(identity, self.step)) for _ in range(count)]
            with kernel.loop(ceil_divided(self.length, self.step)) as i:
                found = terms(row, lanes(i * self.step, self.step), *numbers)
                for total, term in zip(totals, found, strict=True):
                    total.value = scalars.combine(kernel, fn, total.value, term)
            for position, total in enumerate(totals):
                parts.store([position, number, whole], total.value)
        return [
            across_each(kernel, fn, [parts([position, row, whole]) for row in range(self.height)])
            for position in range(count)
        ]

    def write(self, result: Callable[..., Expr], *given: Expr) -> None:
        """`result` takes elements of a row, and its own part of `given`."""
        own = self._by_row(given)
        with self.kernel.loop(self._count) as number:
            row, index, numbers = self._memory.row(number), self._index(number), own(number)

            def write(i: Index) -> None:
                self.group.write([*index, *i], result(row(i), *numbers))

            self.group.sweep([self.length], write)


def _elements(row: Memory, at: Position) -> list[Expr]:
    return [row[at]]


def is_row_softmax(op: ops.Softmax, x: Value) -> bool:
    has_many_rows = estimate(*x.shape[:-1]) >= _MANY_ROWS
    is_narrow = dims.at_least(_SHORTEST_ROW - 1, x.shape[-1]) and has_many_rows
    return x.dtype == FLOAT32 and op.axis == x.rank - 1 and not is_narrow


def is_row_norm(op: ops.Normalize, x: Value) -> bool:
    return types.accumulator(x.dtype) == FLOAT32 and op.axes == (x.rank - 1,)


def write_softmax(group: Group, op: ops.Softmax, x: Value) -> None:
    kernel, rows = group.kernel, _Rows(group, x)

    def exponentiated(row: Memory, at: Position, peak: Expr) -> list[Expr]:
        row[at] = power = kernel.let(exp_of_negative(kernel, kernel.let(row[at] - peak)))
        return [power]

    def others_and_peaks(row: Memory, at: Position, peak: Expr) -> list[Expr]:
        """The peaks are summed apart, since their 1 would round a small logarithm to zero."""
        shifted = kernel.let(row[at] - peak)
        is_peak, zero = kernel.let(tirx.EQ(shifted, scalars.like(shifted, 0))), _number(0)
        power = exp_of_negative(kernel, shifted)
        return [scalars.select(is_peak, zero, power), scalars.select(is_peak, _number(1), zero)]

    with rows.blocks(padding=-math.inf):
        (peak,) = rows.reduce(Fn.MAX, _elements)
        if op.log:
            others, peaks = rows.reduce(Fn.ADD, others_and_peaks, peak, count=2)
            excess = others + kernel.let(peaks - scalars.like(peaks, 1))
            log = VECTOR_FUNCTIONS[FLOAT32][Fn.LOG1P](kernel, kernel.let(excess))
            rows.write(lambda element, peak, log: kernel.let(element - peak) - log, peak, log)
        else:
            (total,) = rows.reduce(Fn.ADD, exponentiated, peak)
            rows.write(lambda power, scale: power * scale, scalars.like(total, 1) / total)


def write_normalize(group: Group, op: ops.Normalize, x: Value) -> None:
    kernel, rows = group.kernel, _Rows(group, x)
    count = scalars.cast(int64(rows.length), "float32")

    def squares(row: Memory, at: Position, mean: Expr) -> list[Expr]:
        deviation = kernel.let(row[at] - mean)
        if op.centered and not is_int(rows.length % rows.step, 0):
            assert isinstance(at, Lanes)
            lane = tirx.Ramp(tirx.IntImm("int32", 0), tirx.IntImm("int32", 1), at.count)
            is_inside = lane < splat(scalars.cast(int64(rows.length - at.base), "int32"), at.count)
            deviation = kernel.let(scalars.select(is_inside, deviation, _number(0)))
        return [deviation * deviation]

    with rows.blocks(padding=0):
        mean = kernel.let(rows.reduce(Fn.ADD, _elements)[0] / count if op.centered else _number(0))
        variance = rows.reduce(Fn.ADD, squares, mean)[0] / count
        scale = scalars.like(variance, 1) / tirx.sqrt(variance + _number(op.epsilon))
        rows.write(lambda element, mean, scale: (element - mean) * scale, mean, scale)
