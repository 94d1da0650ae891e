"""Dense factorizations, each as one kernel. A matrix is copied to scratch memory with padded rows.

LU, Cholesky and substitution go by blocks of rows, so that nearly all their work is in the register
tile of a matmul. QR goes by strips of columns, which stay in the cache.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import (
    Expr,
    Int,
    Position,
    ceil_divided,
    divided,
    greatest,
    int64,
    is_int,
    lane_count,
    lanes,
    least,
    splat,
)
from ....codegen.kernel import Memory
from ....codegen.sequential import outranks
from ....ir import Fn
from ....library import linalg
from .algorithm_writer import AlgorithmWriter
from .group import strips
from .reductions import Accumulator
from .tiles import Arithmetic, Tile

_BLOCK = 16  # rows

Coefficient = Callable[[Int, Int], Expr]


class _Matrix:
    """A working copy. Whole tiles may run past its last column, into zeros."""

    def __init__(self, writer: AlgorithmWriter, source: Memory) -> None:
        self.kernel, self.dtype = writer.kernel, writer.node.inputs[0].dtype
        self.rows, self.columns = source.shape
        self.tile = Tile.choose(writer.cpu, Arithmetic(self.dtype), self.rows, self.columns)
        blocks = ceil_divided(self.columns + self.tile.columns, _BLOCK)
        stride = self.kernel.let((blocks | 1) * _BLOCK)  # odd, so rows spread over the cache
        self.at = self.kernel.scratch(self.dtype, self.rows, stride)
        with self.kernel.loop(self.rows) as i:
            with self.kernel.loop(stride // _BLOCK) as j:
                self.at.store([i, lanes(j * _BLOCK, _BLOCK)], self.number(0))
            writer.copy(source.row(i), self.at.row(i), self.columns)
        self._writer = writer
        self._is_threaded = writer.splits_matrix(writer.node.outputs[0].type.size)

    def number(self, value: float) -> Expr:
        return scalars.number(value, self.dtype)

    def write(self, target: Memory) -> None:
        with self.kernel.loop(self.rows) as i:
            self._writer.copy(self.at.row(i), target.row(i), self.columns)

    @contextmanager
    def blocks(self, count: Int) -> Iterator[tuple[Int, Int]]:
        """The start and the end of each block of so many rows."""
        with self.kernel.loop(ceil_divided(count, _BLOCK)) as number:
            start = self.kernel.let(number * _BLOCK)
            yield start, self.kernel.let(least(start + _BLOCK, count))

    def eliminate(
        self, rows: tuple[Int, Int], left: Int, by: tuple[Int, Int], coefficient: Coefficient
    ) -> None:
        """From column `left` on, row i loses `coefficient(i, j)` times each row j of `by`."""
        kernel, (top, bottom), height = self.kernel, rows, self.tile.rows
        columns, blocks = self._strips(left, self._is_threaded), ceil_divided(bottom - top, height)
        with columns as column, kernel.loop(blocks) as block:
            first = kernel.let(top + block * height)
            numbers = [kernel.let(least(first + i, bottom - 1)) for i in range(height)]
            totals = self._products(numbers, column, by, coefficient)
            with kernel.loop(least(bottom - first, height)) as i:
                self._subtract(first + i, column, totals.row(i))

    def eliminate_in_row(self, row: Int, left: Int, first: Int, coefficient: Coefficient) -> None:
        """The same for one row, by those from `first` up to it."""
        with self._strips(left) as column:
            self._subtract(row, column, self._products([row], column, (first, row), coefficient))

    def divide(self, row: Int, left: Int, divisor: Expr) -> None:
        divisor = self.kernel.let(divisor)
        with self._strips(left) as column:
            for at in self.tile.vectors(column):
                self.at.store([row, at], self.at([row, at]) / divisor)

    @contextmanager
    def _strips(self, left: Int, parallel: bool = False) -> Iterator[Int]:
        width = self.tile.columns
        count = ceil_divided(greatest(self.columns - left, 0), width)
        with self.kernel.loop(count, parallel=parallel) as number:
            yield self.kernel.let(left + number * width)

    def _products(
        self, rows: list[Int], column: Int, by: tuple[Int, Int], coefficient: Coefficient
    ) -> Memory:
        first, end = by
        totals = self.kernel.scratch(self.dtype, len(rows), self.tile.columns)
        lefts = [lambda step, i=i: coefficient(i, first + step[0]) for i in rows]
        panel = self.at.shifted(first * self.at.shape[1] + column)
        self.tile.multiply(self.kernel, Arithmetic(self.dtype), [end - first], lefts, panel, totals)
        return totals

    def _subtract(self, row: Int, column: Int, totals: Memory) -> None:
        for at, own in zip(self.tile.vectors(column), self.tile.vectors(0), strict=True):
            self.at.store([row, at], self.at([row, at]) - totals[own])


def write_substitution(writer: AlgorithmWriter, op: linalg.Substitution) -> None:
    with writer.matrices(2, 2, 2) as (a, b, result):
        x = _Matrix(writer, b)

        def coefficient(i: Int, j: Int) -> Expr:
            return a([i, j])

        with x.blocks(x.rows) as (start, end):
            x.eliminate((start, end), 0, (0, start), coefficient)
            with writer.kernel.loop(end - start, start=start) as i:
                x.eliminate_in_row(i, 0, start, coefficient)
                if not op.unit_diagonal:
                    x.divide(i, 0, a([i, i]))
        x.write(result)


def write_cholesky(writer: AlgorithmWriter, _: linalg.Cholesky) -> None:
    kernel = writer.kernel
    with writer.matrices(2, 2, 0) as (a, result, failed):
        u, failed[0] = _Matrix(writer, a), int64(0)

        def coefficient(i: Int, j: Int) -> Expr:
            return u.at([j, i])

        with u.blocks(u.rows) as (start, end):
            u.eliminate((start, end), start, (0, start), coefficient)
            with kernel.loop(end - start, start=start) as i:
                u.eliminate_in_row(i, start, start, coefficient)
                pivot = kernel.let(u.at([i, i]))
                is_positive = kernel.let(pivot > u.number(0))
                with kernel.when(tirx.And(tirx.EQ(failed[0], int64(0)), tirx.Not(is_positive))):
                    failed[0] = int64(i + 1)
                u.divide(i, start, tirx.sqrt(pivot))
                u.at.store([i, i], tirx.sqrt(pivot))
        u.write(result)


def write_lu(writer: AlgorithmWriter, _: linalg.Lu) -> None:
    kernel = writer.kernel
    with writer.matrices(2, 2, 1) as (a, result, swaps):
        lu = _Matrix(writer, a)

        def coefficient(i: Int, j: Int) -> Expr:
            return lu.at([i, j])

        with lu.blocks(swaps.shape[0]) as (start, end):
            with kernel.loop(end - start, start=start) as k:
                swaps[k] = _swap_pivot_up(lu, k)
                _eliminate_in_panel(lu, k, start)
            with kernel.loop(end - start, start=start) as i:
                lu.eliminate_in_row(i, start + _BLOCK, start, coefficient)
            lu.eliminate((end, lu.rows), start + _BLOCK, (start, end), coefficient)
        lu.write(result)


def _swap_pivot_up(lu: _Matrix, k: Int) -> Expr:
    kernel = lu.kernel
    best, largest = kernel.variable(k), kernel.variable(lu.number(-1))
    with kernel.loop(lu.rows - k, start=k) as i:
        size = kernel.let(tirx.abs(lu.at([i, k])))
        is_no_larger = kernel.let(size <= largest.value)  # one test, which seldom fails
        with (
            kernel.when(tirx.Not(is_no_larger)),
            kernel.when(outranks(Fn.MAX, size, largest.value)),
        ):
            best.value, largest.value = int64(i), size
    with kernel.loop(ceil_divided(lu.columns, _BLOCK)) as j:
        upper, lower = ([row, lanes(j * _BLOCK, _BLOCK)] for row in (k, best.value))
        held = kernel.let(lu.at(upper))
        lu.at.store(upper, lu.at(lower))
        lu.at.store(lower, held)
    return best.value


def _eliminate_in_panel(lu: _Matrix, k: Int, start: Int) -> None:
    """Below row `k`, in the columns of its block. The factors take the place of column `k`."""
    kernel, panel = lu.kernel, lanes(start, _BLOCK)
    pivot, row = kernel.let(lu.at([k, k])), kernel.let(lu.at([k, panel]))
    divisor = kernel.let(scalars.select(tirx.EQ(pivot, lu.number(0)), lu.number(1), pivot))
    place = kernel.let(int64(panel) - splat(int64(k), _BLOCK))
    zeros = scalars.like(place, 0)
    is_later, is_own = place > zeros, tirx.EQ(place, zeros)
    with kernel.loop(lu.rows - k - 1, start=k + 1) as i:
        factor, old = kernel.let(lu.at([i, k]) / divisor), kernel.let(lu.at([i, panel]))
        new = scalars.select(is_later, old - row * factor, scalars.select(is_own, factor, old))
        lu.at.store([i, panel], new)


class _Reflections:
    """Householder's vectors, and the strips of columns that they act on.

    A vector has a 1 at its own place, and a 0 before that.
    """

    def __init__(self, writer: AlgorithmWriter, shape: Sequence[Int], scales: Memory) -> None:
        self.kernel, self.dtype, self.scales = writer.kernel, writer.node.inputs[0].dtype, scales
        (self.rows, self.columns), (self.count,) = shape, scales.shape
        self.tile = Tile.choose(writer.cpu, Arithmetic(self.dtype), 1, self.columns)
        self.strips = ceil_divided(self.columns, self.tile.columns)
        self.vectors = self.kernel.scratch(self.dtype, self.count, self.rows)
        self.is_threaded = writer.splits_matrix(writer.node.inputs[0].type.size, 4)

    def bounds(self, number: Int) -> tuple[Int, Int, Int]:
        """A strip's first column, its width, and the number of reflections up to its end."""
        let, width = self.kernel.let, self.tile.columns
        first = let(number * width)
        return first, let(least(self.columns - first, width)), let(least(first + width, self.count))

    def clear(self, strip: Memory) -> None:
        with self.kernel.loop(self.rows) as i:
            for at in self.tile.vectors(0):
                strip.store([i, at], scalars.number(0, self.dtype))

    def start_vector(self, k: Int) -> None:
        for place, value in (greatest(k - 1, 0), 0), (k, 1):
            self.vectors.store([k, place], scalars.number(value, self.dtype))

    def apply(self, strip: Memory, first: Int, count: Int, direction: int = 1) -> None:
        """Apply one or more reflections in a row. Each pass ends one, and starts the next."""
        kernel, zero = self.kernel, scalars.number(0, self.dtype)
        shares = [kernel.variable(splat(zero, width)) for width in self.tile.widths]

        def sweep(top: Int, ending: Int | None, starting: Int | None) -> None:
            sums = [kernel.variable(splat(zero, width)) for width in self.tile.widths]
            with kernel.loop(self.rows - top, start=top) as i:
                old, new = (
                    k if k is None else kernel.let(self.vectors([k, i])) for k in (ending, starting)
                )
                for share, total, at in zip(shares, sums, self.tile.vectors(0), strict=True):
                    element = kernel.variable(strip([i, at]))
                    if old is not None:
                        element.value -= share.value * old
                        strip.store([i, at], element.value)
                    if new is not None:
                        total.value = element.value * new + total.value
            if starting is not None:
                for share, total in zip(shares, sums, strict=True):
                    share.value = total.value * self.scales[starting]

        sweep(first, None, first)
        if not is_int(count, 1):
            with kernel.loop(count - 1) as step:
                k = kernel.let(first + step * direction)
                sweep(k + min(direction, 0), k, k + direction)
        last = kernel.let(first + (count - 1) * direction)
        sweep(last, last, None)


def write_householder(writer: AlgorithmWriter, _: linalg.Householder) -> None:
    kernel = writer.kernel
    with writer.matrices(2, 2, 1) as (a, result, scales):
        qr = _Reflections(writer, a.shape, scales)
        matrix = kernel.scratch(qr.dtype, qr.strips, qr.rows, qr.tile.columns)
        with kernel.loop(qr.strips) as number:
            strip, (first, width, _count) = matrix.row(number), qr.bounds(number)
            qr.clear(strip)
            with kernel.loop(qr.rows) as i:
                writer.copy(a.row(i).shifted(first), strip.row(i), width)
        with kernel.loop(qr.strips) as number:
            strip, (first, width, count) = matrix.row(number), qr.bounds(number)
            done = kernel.let(greatest(count - first, 0))
            with kernel.loop(done, start=first) as k:
                _find_reflection(qr, strip, k, k - first, result)
                qr.apply(strip, k, 1)
            with kernel.loop(qr.rows) as i:
                rest = strip.row(i).shifted(done), result.row(i).shifted(first + done)
                writer.copy(*rest, width - done)
            later = kernel.loop(qr.strips - number - 1, start=number + 1, parallel=qr.is_threaded)
            with kernel.when(int64(done) > 0), later as other:
                qr.apply(matrix.row(other), first, done)


def _find_reflection(qr: _Reflections, strip: Memory, k: Int, column: Int, result: Memory) -> None:
    """The one that clears a column of the strip below row `k`. That column is then final."""
    kernel, vector, let = qr.kernel, qr.vectors.row(k), qr.kernel.let
    zero, one = (scalars.number(n, qr.dtype) for n in (0, 1))
    head, below, count = let(strip([k, column])), vector.shifted(k + 1), qr.tile.widths[0]

    def each_below(body: Callable[[Position], None]) -> None:
        strips(kernel, qr.rows - k - 1, body, count)

    with kernel.loop(qr.rows - k - 1) as i:
        below[i] = strip([k + 1 + i, column])
    sizes, squares = (Accumulator(kernel, fn, zero, count) for fn in (Fn.MAX, Fn.ADD))
    each_below(lambda i: sizes.add(tirx.abs(below[i]), lane_count(i)))
    peak, tiny = sizes.total(), scalars.number(np.finfo(qr.dtype).tiny, qr.dtype)
    # In this unit no square overflows, and a subnormal column keeps all its digits.
    unit = let(tirx.Max(tirx.Max(tirx.abs(head), tiny), peak))

    def measure(i: Position) -> None:
        below[i] = ratio = let(below[i] / unit)
        squares.add(ratio * ratio, lane_count(i))

    each_below(measure)
    first, is_done = let(head / unit), let(tirx.EQ(peak, zero))
    norm = let(tirx.sqrt(first * first + squares.total()))
    length = let(scalars.select(head < zero, norm, zero - norm))
    qr.scales[k] = scalars.select(is_done, zero, (length - first) / length)
    qr.start_vector(k)
    divisor = let(scalars.select(is_done, one, first - length))
    each_below(lambda i: below.store([i], below[i] / divisor))
    with kernel.loop(k) as i:
        result.store([i, k], strip([i, column]))
    result.store([k, k], scalars.select(is_done, head, length * unit))
    with kernel.loop(qr.rows - k - 1, start=k + 1) as i:
        result.store([i, k], vector[i])


def write_householder_product(writer: AlgorithmWriter, _: linalg.HouseholderProduct) -> None:
    kernel = writer.kernel
    with writer.matrices(2, 1, 2) as (a, scales, result):
        qr = _Reflections(writer, a.shape, scales)
        with kernel.loop(qr.count) as k:
            qr.start_vector(k)
            with kernel.loop(qr.rows - k - 1, start=k + 1) as i:
                qr.vectors.store([k, i], a([i, k]))
        with kernel.loop(qr.strips, parallel=qr.is_threaded) as task:
            # Later strips take more reflections, so the tasks come from both ends in turn.
            half, is_odd = divided(task, 2)
            first, width, count = qr.bounds(half + is_odd * (qr.strips - 1 - 2 * half))
            strip = kernel.scratch(qr.dtype, qr.rows, qr.tile.columns)
            qr.clear(strip)
            with kernel.loop(least(width, qr.rows - first)) as j:
                strip.store([first + j, j], scalars.number(1, qr.dtype))
            with kernel.when(int64(count) > 0):
                qr.apply(strip, count - 1, count, direction=-1)
            with kernel.loop(qr.rows) as i:
                writer.copy(strip.row(i), result.row(i).shifted(first), width)
