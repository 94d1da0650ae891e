"""Dense factorizations, each as one kernel. A matrix is copied to scratch memory with padded rows.

LU, Cholesky and substitution go by blocks of rows, so that nearly all their work is in the register
tile of a matrix product. QR goes by strips of columns, which stay in the cache.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import Expr, Int, ceil_divided, greatest, int64, lanes, least, splat
from ....codegen.kernel import Memory
from ....codegen.sequential import outranks
from ....ir import Fn
from ....library import linalg
from .algorithm_writer import AlgorithmWriter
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
        with self._strips(left) as column, kernel.loop(ceil_divided(bottom - top, height)) as block:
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
    def _strips(self, left: Int) -> Iterator[Int]:
        width = self.tile.columns
        with self.kernel.loop(ceil_divided(greatest(self.columns - left, 0), width)) as number:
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
    """Householder's vectors, each with a 1 at its own place, and the strip that they act on."""

    def __init__(self, writer: AlgorithmWriter, shape: Sequence[Int], scales: Memory) -> None:
        self.kernel, self.dtype, self.scales = writer.kernel, writer.node.inputs[0].dtype, scales
        (self.rows, self.columns), (self.count,) = shape, scales.shape
        self.tile = Tile.choose(writer.cpu, Arithmetic(self.dtype), 1, self.columns)
        self.vectors = self.kernel.scratch(self.dtype, self.count, self.rows)
        self.strip = self.kernel.scratch(self.dtype, self.rows, self.tile.columns)

    @contextmanager
    def strips(self) -> Iterator[tuple[Int, Int, Int]]:
        """Loop over strips of zeros, giving each one's first column, width and reflections."""
        kernel, width = self.kernel, self.tile.columns
        with kernel.loop(ceil_divided(self.columns, width)) as number:
            with kernel.loop(self.rows) as i:
                for at in self.tile.vectors(0):
                    self.strip.store([i, at], scalars.number(0, self.dtype))
            first = kernel.let(number * width)
            present = kernel.let(least(self.columns - first, width))
            yield first, present, kernel.let(least(first + width, self.count))

    def apply(self, k: Int) -> None:
        kernel, strip, vector = self.kernel, self.strip, self.vectors.row(k)
        places, zero = self.tile.vectors(0), scalars.number(0, self.dtype)
        sums = [kernel.variable(splat(zero, count)) for count in self.tile.widths]
        with kernel.loop(self.rows - k, start=k) as i:
            for total, at in zip(sums, places, strict=True):
                total.value = strip([i, at]) * vector[i] + total.value
        shares = [kernel.let(total.value * self.scales[k]) for total in sums]
        with kernel.loop(self.rows - k, start=k) as i:
            element = kernel.let(vector[i])
            for share, at in zip(shares, places, strict=True):
                strip.store([i, at], strip([i, at]) - share * element)


def write_householder(writer: AlgorithmWriter, _: linalg.Householder) -> None:
    kernel = writer.kernel
    with writer.matrices(2, 2, 1) as (a, result, scales):
        qr = _Reflections(writer, a.shape, scales)
        with qr.strips() as (first, width, count):
            with kernel.loop(qr.rows) as i:
                writer.copy(a.row(i).shifted(first), qr.strip.row(i), width)
            with kernel.loop(count) as k:
                with kernel.when(int64(k) >= first):
                    _find_reflection(qr, k, k - first, result)
                qr.apply(k)
            done = kernel.let(greatest(count - first, 0))
            with kernel.loop(qr.rows) as i:
                rest = qr.strip.row(i).shifted(done), result.row(i).shifted(first + done)
                writer.copy(*rest, width - done)


def _find_reflection(qr: _Reflections, k: Int, column: Int, result: Memory) -> None:
    """The one that clears a column of the strip below row `k`. That column is then final."""
    kernel, vector, let = qr.kernel, qr.vectors.row(k), qr.kernel.let
    zero, one = (scalars.number(n, qr.dtype) for n in (0, 1))
    head, peak = let(qr.strip([k, column])), kernel.variable(zero)
    with kernel.loop(qr.rows - k - 1, start=k + 1) as i:
        vector[i] = qr.strip([i, column])
        peak.value = scalars.combine(kernel, Fn.MAX, peak.value, tirx.abs(vector[i]))
    tiny = scalars.number(np.finfo(qr.dtype).tiny, qr.dtype)
    # In this unit no square overflows, and a subnormal column keeps all its digits.
    unit = let(tirx.Max(tirx.Max(tirx.abs(head), tiny), peak.value))
    first = let(head / unit)
    squares = kernel.variable(first * first)
    with kernel.loop(qr.rows - k - 1, start=k + 1) as i:
        vector[i] = ratio = let(vector[i] / unit)
        squares.value = ratio * ratio + squares.value
    is_done, norm = let(tirx.EQ(peak.value, zero)), let(tirx.sqrt(squares.value))
    length = let(scalars.select(head < zero, norm, zero - norm))
    top = let(scalars.select(is_done, head, length * unit))
    qr.scales[k], vector[k] = scalars.select(is_done, zero, (length - first) / length), one
    divisor = let(scalars.select(is_done, one, first - length))
    with kernel.loop(k) as i:
        result.store([i, k], qr.strip([i, column]))
    result.store([k, k], top)
    with kernel.loop(qr.rows - k - 1, start=k + 1) as i:
        vector[i] = vector[i] / divisor
        result.store([i, k], vector[i])


def write_householder_product(writer: AlgorithmWriter, _: linalg.HouseholderProduct) -> None:
    kernel = writer.kernel
    with writer.matrices(2, 1, 2) as (a, scales, result):
        qr = _Reflections(writer, a.shape, scales)
        one = scalars.number(1, qr.dtype)
        with kernel.loop(qr.count) as k:
            qr.vectors.store([k, k], one)
            with kernel.loop(qr.rows - k - 1, start=k + 1) as i:
                qr.vectors.store([k, i], a([i, k]))
        with qr.strips() as (first, width, count):
            with kernel.loop(least(width, qr.rows - first)) as j:
                qr.strip.store([first + j, j], one)
            with kernel.loop(count) as step:
                qr.apply(kernel.let(count - 1 - step))
            with kernel.loop(qr.rows) as i:
                writer.copy(qr.strip.row(i), result.row(i).shifted(first), width)
