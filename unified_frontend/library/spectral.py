"""Eigenvalues of Hermitian matrices and singular values, both by one-sided Jacobi rotations.

Rotating two rows in their plane can make them orthogonal. A **sweep** does that to every pair, half
of the rows at a time, as in a round-robin tournament. After some ten sweeps all rows are
orthogonal: they are singular vectors, and their lengths the singular values. It is all in float64.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..ir import Algorithm, Dim, Fn, Value, dims, ops
from ..ir.types import FLOAT64, INT64
from . import linalg
from .fft import conjugate
from .linalg import real, transposed

MOST_SWEEPS = 60
_EPSILON, _TINY = float(np.finfo(FLOAT64).eps), float(np.finfo(FLOAT64).tiny)
NEGLIGIBLE = _TINY / _EPSILON


def eigh(a: Value) -> tuple[Value, Value]:
    """Find the eigenvalues in rising order, and their vectors as columns.

    Only the lower triangle is read.
    """
    a = linalg.square(a)
    (rows, columns), size = linalg.grid(a), a.shape[-1]
    whole = ops.where(rows > columns, a, conjugate(transposed(a)))
    whole, scale = _scaled(ops.where(Fn.EQ(rows, columns), ops.cast(real(a), a.dtype), whole))
    # Shifted to be positive definite, its singular vectors are its eigenvectors.
    shift = ops.reduce(_lengths(whole) ** 2, Fn.ADD, [-2], keep=True)
    shifted = transposed(whole) + _identity(whole, size) * _like(Fn.SQRT(shift) * 2 + 1, whole)
    vectors = _orthogonalized(shifted, size, a)
    vectors = vectors / _like(_lengths(vectors), vectors)
    values = real(_inner(ops.matmul(vectors, transposed(whole)), vectors))
    order = ops.argsort(values, -2)
    values = (ops.take_along(values, order, -2) * scale)[..., 0]
    return ops.cast(values, real(a).dtype), ops.cast(transposed(_rows(vectors, order)), a.dtype)


def svd(a: Value, *, full: bool) -> Sequence[Value]:
    """`u`, `s` in falling order, and `vᴴ`. With `full`, the first and last are square."""
    linalg.ensure_matrices(a)
    *batch, height, width = a.shape

    def tall() -> Sequence[Value]:
        return _tall_svd(a, full)

    def wide() -> Sequence[Value]:
        u, s, vh = _tall_svd(transposed(a), full)
        return transposed(vh), s, transposed(u)

    count = dims.minimum(height, width)
    shapes = (height, height if full else count), (count,), (width if full else count, width)
    results = ops.branch(ops.sizes(ops.step(height - width), bool), tall, wide)
    return [ops.conform(y, (*batch, *shape)) for y, shape in zip(results, shapes, strict=True)]


def _tall_svd(a: Value, full: bool) -> Sequence[Value]:
    (height, width), (scaled, scale) = a.shape[-2:], _scaled(a)
    # The same rotations turn an identity, which is beside the columns, into the other factor.
    rows = ops.concat([transposed(scaled), _identity(scaled, width)], -1)
    rows = _orthogonalized(rows, height, a)
    lengths = _lengths(ops.slice_axis(rows, -1, 0, height))
    order = ops.argsort(lengths, -2, descending=True)
    columns, v = ops.split(_rows(rows, order), [height, width], -1)
    u = _completed(transposed(columns), height if full else width)
    s = (ops.take_along(lengths, order, -2) * scale)[..., 0]
    return ops.cast(u, a.dtype), ops.cast(s, real(a).dtype), ops.cast(conjugate(v), a.dtype)


def _completed(columns: Value, count: Dim) -> Value:
    """`count` orthonormal columns that start along these orthogonal ones, even if some are zero."""
    factors, scales = linalg.householder(columns)
    low = [0] * columns.rank
    high = [*low[1:], count - columns.shape[-1]]
    factors = ops.conform(ops.pad(factors, low, high), (*columns.shape[:-1], count))
    rows, places = linalg.grid(factors)
    pivots = ops.reduce(ops.where(Fn.EQ(rows, places), real(factors), 0), Fn.ADD, [-2], keep=True)
    q = linalg.householder_product(factors, scales)
    return ops.where(pivots < 0, -q, q)


def _orthogonalized(rows: Value, length: Dim, source: Value) -> Value:
    """Rotate until the rows' first `length` elements are orthogonal, as exactly as `source` is."""
    epsilon = max(float(np.finfo(source.dtype).eps) / 1024, _EPSILON)
    return Orthogonalize(length, epsilon).on(rows)[0]


@dataclass(frozen=True)
class Orthogonalize(Algorithm):
    length: Dim
    epsilon: float

    def decompose(self, rows: Value) -> Value:
        count, half = rows.shape[-2], dims.ceil_div(rows.shape[-2], 2)
        tolerance = Fn.SQRT(ops.as_value(self.length, FLOAT64)) * self.epsilon
        rounds, seats = dims.maximum(2 * half - 1, 1), ops.iota(2 * half)
        moves = ops.where(seats > 0, seats % rounds + 1, 0)  # all but the first move on by one seat

        def play_round(_: Value, rows: Value, has_turned: Value) -> list[Value]:
            first, second = (
                ops.slice_axis(x, -2, 0, half) for x in (rows, ops.reverse(rows, [-2]))
            )
            first, second, turns = _rotated(first, second, self.length, tolerance)
            seated = ops.take(ops.concat([first, ops.reverse(second, [-2])], -2), moves, -2)
            return [seated, has_turned | ops.reduce(turns, Fn.OR)]

        def sweep(number: Value, rows: Value, _: Value) -> list[Value]:
            return [number + 1, *ops.for_loop(rounds, play_round, [rows, ops.constant(False)])]

        low = [0] * rows.rank
        even = ops.pad(rows, low, [*low[2:], 2 * half - count, 0])
        start = [ops.as_scalar(0, INT64), even, ops.constant(True)]
        _, even, _ = ops.while_loop(lambda n, _, go: go & (n < MOST_SWEEPS), sweep, start)
        return ops.section(even, low, rows.shape)


def _rotated(x: Value, y: Value, length: Dim, tolerance: Value) -> tuple[Value, Value, Value]:
    """Make each row of `x` orthogonal to that of `y`, and tell whether it had to be rotated."""
    a, b = (ops.slice_axis(rows, -1, 0, length) for rows in (x, y))
    first, second, overlap = real(_inner(a, a)), real(_inner(b, b)), _inner(a, b)
    size = Fn.ABS(overlap)
    turns = size > Fn.SQRT(first * second) * tolerance + NEGLIGIBLE
    gap = (second - first) * 0.5
    steep = size / (Fn.ABS(gap) + Fn.SQRT(gap * gap + size * size))
    tangent = ops.where(turns, Fn.MIN(steep, 1) * ops.where(gap < 0, -1, ops.constant(1.0)), 0)
    cosine = 1 / Fn.SQRT(tangent * tangent + 1)
    sine = ops.where(turns, overlap * _like(tangent * cosine / size, x), 0)
    cosine = _like(cosine, x)
    return x * cosine - y * sine, x * conjugate(sine) + y * cosine, turns


def _scaled(a: Value) -> tuple[Value, Value]:
    """Return the matrix in float64 over its largest element, and that element.

    No square of the result overflows.
    """
    a = ops.cast(a, np.result_type(a.dtype, FLOAT64))
    scale = Fn.MAX(ops.reduce(Fn.ABS(a), Fn.MAX, [-2, -1], keep=True), _TINY)
    return a / _like(scale, a), scale


def _like(x: Value, other: Value) -> Value:
    return ops.cast(x, other.dtype)


def _identity(batch_of: Value, size: Dim) -> Value:
    ones = _like(Fn.EQ(ops.iota(size)[:, None], ops.iota(size)), batch_of)
    return ops.expand(ones, (*batch_of.shape[:-2], size, size))


def _inner(a: Value, b: Value) -> Value:
    return ops.reduce(a * conjugate(b), Fn.ADD, [-1], keep=True)


def _lengths(rows: Value) -> Value:
    return Fn.SQRT(real(_inner(rows, rows)))


def _rows(a: Value, order: Value) -> Value:
    return ops.take_along(a, ops.expand(order, a.shape), -2)
