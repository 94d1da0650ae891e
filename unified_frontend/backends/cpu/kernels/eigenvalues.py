"""Eigenvalues and singular values of real matrices, by the implicit QR algorithm.

Reflections reduce the matrix to a diagonal and the one above it: a symmetric matrix becomes
tridiagonal, and any other bidiagonal. Then each **sweep** of rotations runs down an unreduced
block of those two, until its last off-diagonal element is negligible and the block shrinks. That
takes about two sweeps for each value. The rotations are logged, and later applied to the vectors.

The matrix is in float64, and was scaled so that no square overflows.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import Expr, Int, int64
from ....codegen.kernel import Kernel, Memory, Variable
from ....ir import Fn
from ....ir.types import INT64
from ....library import spectral
from .algorithm_writer import AlgorithmWriter
from .orthogonal import LOGGED_SWEEPS, WIDTH, Basis, number, zeros
from .reductions import across_lanes

_MOST_SWEEPS = 30  # for each value, on average
_FLOOR = 1e-50  # An off-diagonal element below this is dropped, so that no fourth power underflows.


class _Band:
    """A diagonal and the one above it. Each has a zero before its start, which ends a search."""

    def __init__(self, kernel: Kernel, size: Int, epsilon: float) -> None:
        self.kernel, self.size, self.epsilon = kernel, size, number(epsilon)
        self.diagonal, self.above = (zeros(kernel, size + 1).shifted(1) for _ in range(2))

    def diagonalize(self, sweep: Callable[[Int, Int, Int], None], *bases: Basis) -> None:
        """`sweep` takes its place in the log, and the first and last row of its block."""
        kernel = self.kernel
        for basis in bases:
            basis.multiply_reflections()
        bounds = kernel.scratch(INT64, LOGGED_SWEEPS, 2)
        last, allowed = kernel.variable(self.size - 1), kernel.variable(self.size * _MOST_SWEEPS)
        with kernel.repeat_while(last.value > 0):
            logged = kernel.variable(0)
            with kernel.repeat_while(tirx.And(last.value > 0, logged.value < LOGGED_SWEEPS)):
                first = self._start_of_block(last.value)
                with kernel.when(tirx.And(first < last.value, allowed.value > 0)):
                    sweep(logged.value, first, last.value)
                    self.above[first - 1] = number(0)
                    bounds.store([logged.value, 0], first)
                    bounds.store([logged.value, 1], last.value)
                    logged.value, allowed.value = logged.value + 1, allowed.value - 1
                with kernel.otherwise():
                    with kernel.when(first < last.value):  # It has failed to converge.
                        self.diagonal[last.value] = number(math.nan)
                    last.value -= 1
            for basis in bases:
                basis.rotate(logged.value, bounds)

    def _start_of_block(self, last: Int) -> Expr:
        """Search upwards for a negligible off-diagonal element. A NaN counts as one."""
        first = self.kernel.variable(last)
        beside = tirx.abs(self.diagonal[first.value - 1]) + tirx.abs(self.diagonal[first.value])
        tolerance = beside * self.epsilon + number(_FLOOR)
        with self.kernel.repeat_while(tirx.abs(self.above[first.value - 1]) > tolerance):
            first.value -= 1
        return first.value

    def order(self, key: Callable[[Expr], Expr]) -> Memory:
        """Sort the diagonal's positions by a falling key, by insertion."""
        kernel = self.kernel
        order = kernel.scratch(INT64, self.size + 1).shifted(1)
        order[-1] = int64(0)
        with kernel.loop(self.size) as i:
            own, at = kernel.let(key(self.diagonal[i])), kernel.variable(i)
            is_before = own > key(self.diagonal[order[at.value - 1]])
            with kernel.repeat_while(tirx.And(at.value > 0, is_before)):
                order[at.value] = order[at.value - 1]
                at.value -= 1
            order[at.value] = int64(i)
        return order


def _wilkinson_shift(kernel: Kernel, upper: Expr, beside: Expr, lower: Expr) -> Expr:
    """The eigenvalue of a symmetric 2 by 2 matrix that is nearer to its last element."""
    gap, square = kernel.let((upper - lower) * number(0.5)), kernel.let(beside * beside)
    root = kernel.let(tirx.sqrt(gap * gap + square))
    return kernel.let(lower - square / scalars.select(gap < number(0), gap - root, gap + root))


def write_eigensystem(writer: AlgorithmWriter, op: spectral.Eigensystem) -> None:
    kernel = writer.kernel
    with writer.matrices(2, 1, 2) as (a, values, vectors):
        size = a.shape[0]
        basis, band = Basis(writer, size, lambda i, j: a([i, j])), _Band(kernel, size, op.epsilon)
        _tridiagonalize(basis, band)
        band.diagonalize(lambda *block: _symmetric_sweep(basis, band, *block), basis)
        order = band.order(lambda value: value)
        with kernel.loop(size) as i:
            source = kernel.let(order[size - 1 - i])
            values[i] = band.diagonal[source]
            basis.write_row(source, number(1), vectors.row(i))


def _tridiagonalize(basis: Basis, band: _Band) -> None:
    """Reflect both sides by `v`, which subtracts `v wᵀ + w vᵀ` for a suitable `w`."""
    kernel = basis.kernel
    row, product, w = (zeros(kernel, basis.size) for _ in range(3))
    with kernel.loop(basis.size) as k:
        previous, v = basis.reflection(k - 1), basis.reflection(k)
        updates = (previous, w), (w, previous)
        basis.read_row(k, updates, row)
        band.diagonal[k] = row[k]
        with kernel.when(int64(k + 1) < basis.size):
            band.above[k] = basis.find_reflection(k, k + 1, row)
            basis.update_and_project(k, k + 1, updates, product)
            total = kernel.variable(tirx.Broadcast(number(0), WIDTH))
            with basis.columns(k + 1) as (_, at):
                total.value = product[at] * v[at] + total.value
            half = kernel.let(across_lanes(kernel, Fn.ADD, total.value) * number(0.5))
            with basis.columns(k + 1) as (_, at):
                w[at] = product[at] - v[at] * half


def _symmetric_sweep(basis: Basis, band: _Band, sweep: Int, first: Int, last: Int) -> None:
    """The shift decides the first rotation. The others chase the bulge that it makes."""
    kernel, diagonal, above = band.kernel, band.diagonal, band.above
    shift = _wilkinson_shift(kernel, diagonal[last - 1], above[last - 1], diagonal[last])
    own, beside = kernel.variable(diagonal[first]), kernel.variable(above[first])
    kept, bulge = kernel.variable(own.value - shift), kernel.variable(beside.value)
    with kernel.loop(last - first, start=first) as i:
        cosine, sine, above[i - 1] = basis.find_rotation(sweep, i, kept.value, bulge.value)
        gap, twice = kernel.let(diagonal[i + 1] - own.value), kernel.let(beside.value * number(2))
        moved = kernel.let(sine * gap + cosine * twice)
        diagonal[i], own.value = own.value + sine * moved, diagonal[i + 1] - sine * moved
        kept.value = cosine * moved - beside.value
        bulge.value, beside.value = sine * above[i + 1], cosine * above[i + 1]
    diagonal[last], above[last - 1] = own.value, kept.value


def write_singular_system(writer: AlgorithmWriter, op: spectral.SingularSystem) -> None:
    kernel = writer.kernel
    with writer.matrices(2, 2, 1, 2) as (a, left_vectors, values, right_vectors):
        size = a.shape[0]
        left = Basis(writer, size, lambda i, j: a([i, j]))
        right = Basis(writer, size, lambda i, j: a([j, i]))
        band = _Band(kernel, size, op.epsilon)

        def sweep(logged: Int, first: Int, last: Int) -> None:
            with kernel.when(_is_nearly_singular(band, first, last)):
                _unshifted_sweep(left, right, band, logged, first, last)
            with kernel.otherwise():
                _shifted_sweep(left, right, band, logged, first, last)

        _bidiagonalize(left, right, band)
        band.diagonalize(sweep, left, right)
        order = band.order(tirx.abs)
        with kernel.loop(size) as i:
            source = kernel.let(order[i])
            values[i] = tirx.abs(band.diagonal[source])
            sign = scalars.select(band.diagonal[source] < number(0), number(-1), number(1))
            left.write_row(source, kernel.let(sign), left_vectors.row(i))
            right.write_row(source, number(1), right_vectors.row(i))


def _bidiagonalize(left: Basis, right: Basis, band: _Band) -> None:
    """Reflect the rows by `u`, which subtracts `u yᵀ`, and the columns by `v`: `x vᵀ`.

    `right` holds the transpose, so that both products run down strips.
    """
    kernel = band.kernel
    line, x, y = (zeros(kernel, band.size) for _ in range(3))
    with kernel.loop(band.size) as k:
        u, earlier_u, earlier_v = (
            left.reflection(k),
            left.reflection(k - 1),
            right.reflection(k - 1),
        )
        right.read_row(k, [(earlier_v, x)], line)
        band.diagonal[k] = left.find_reflection(k, k, line)
        with kernel.when(int64(k + 1) < band.size):
            left.update_and_project(k, k, [(earlier_u, y), (x, earlier_v)], y)
            left.read_row(k, [(u, y)], line)
            band.above[k] = right.find_reflection(k, k + 1, line)
            right.update_and_project(k, k + 1, [(earlier_v, x), (y, u)], x)


def _is_nearly_singular(band: _Band, first: Int, last: Int) -> Expr:
    """Whether a diagonal element of a block is so small that a shift would not get past it."""
    kernel = band.kernel
    smallest, largest = (kernel.variable(tirx.abs(band.diagonal[last])) for _ in range(2))
    with kernel.loop(last - first, start=first) as i:
        size = kernel.let(tirx.abs(band.diagonal[i]))
        smallest.value = tirx.Min(smallest.value, size)
        largest.value = tirx.Max(largest.value, size + tirx.abs(band.above[i]))
    return smallest.value < largest.value * number(spectral.EPSILON)


def _shifted_sweep(
    left: Basis, right: Basis, band: _Band, sweep: Int, first: Int, last: Int
) -> None:
    """Golub and Kahan's step, which is the symmetric one on `BᵀB` without forming it."""
    kernel, diagonal, above = band.kernel, band.diagonal, band.above
    upper, lower = (
        diagonal[i] * diagonal[i] + above[i - 1] * above[i - 1] for i in (last - 1, last)
    )
    shift = _wilkinson_shift(kernel, upper, diagonal[last - 1] * above[last - 1], lower)
    own, beside = kernel.variable(diagonal[first]), kernel.variable(above[first])
    kept = kernel.variable(own.value * own.value - shift)
    bulge = kernel.variable(own.value * beside.value)

    def turn(cosine: Expr, sine: Expr, a: Variable, b: Variable, following: Expr) -> None:
        kept.value = cosine * a.value + sine * b.value
        b.value = cosine * b.value - sine * a.value
        bulge.value, a.value = sine * following, cosine * following

    with kernel.loop(last - first, start=first) as i:
        cosine, sine, above[i - 1] = right.find_rotation(sweep, i, kept.value, bulge.value)
        turn(cosine, sine, own, beside, diagonal[i + 1])
        cosine, sine, diagonal[i] = left.find_rotation(sweep, i, kept.value, bulge.value)
        turn(cosine, sine, beside, own, above[i + 1])
    diagonal[last], above[last - 1] = own.value, kept.value


def _unshifted_sweep(
    left: Basis, right: Basis, band: _Band, sweep: Int, first: Int, last: Int
) -> None:
    """Demmel and Kahan's step, which subtracts nothing, and moves a zero to the block's end."""
    kernel, diagonal, above = band.kernel, band.diagonal, band.above
    own = kernel.variable(diagonal[first])
    left_cosine, left_sine = kernel.variable(number(1)), kernel.variable(number(0))
    with kernel.loop(last - first, start=first) as i:
        cosine, sine, length = right.find_rotation(sweep, i, own.value, above[i])
        above[i - 1], own.value = left_sine.value * length, diagonal[i + 1] * cosine
        left_cosine.value, left_sine.value, diagonal[i] = left.find_rotation(
            sweep, i, left_cosine.value * length, diagonal[i + 1] * sine
        )
    diagonal[last], above[last - 1] = own.value * left_cosine.value, own.value * left_sine.value
