"""Eigenvalues of Hermitian matrices, and singular values. It is all in float64.

The CPU has kernels for real matrices. Anything else decomposes into one-sided Jacobi rotations.
Rotating two rows in their plane can make them orthogonal. A **sweep** does that to every pair, half
of the rows at a time, as in a round-robin tournament. After some ten sweeps all rows are
orthogonal: they are singular vectors, and their lengths the singular values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..ir import Algorithm, Dim, Fn, TensorType, Value, dims, ops
from ..ir.types import FLOAT64, INT64
from . import linalg
from .fft import conjugate
from .linalg import real, transposed

EPSILON, _TINY = float(np.finfo(FLOAT64).eps), float(np.finfo(FLOAT64).tiny)
NEGLIGIBLE = _TINY / EPSILON
"""A sum of squares below this may have lost digits to underflow."""

_MOST_SWEEPS = 60


def eigh(a: Value) -> tuple[Value, Value]:
    """Find the eigenvalues in rising order, and their vectors as columns.

    Only the lower triangle is read.
    """
    a = linalg.square(a)
    rows, columns = linalg.grid(a)
    whole = ops.where(rows > columns, a, conjugate(transposed(a)))
    whole, scale = _scaled(ops.where(Fn.EQ(rows, columns), ops.cast(real(a), a.dtype), whole))
    values, vectors = Eigensystem(_tolerance(a)).on(whole)
    return ops.cast(values * scale[..., 0], real(a).dtype), ops.cast(transposed(vectors), a.dtype)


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
    """A matrix that is not square has the singular values of the triangle in its QR."""
    (height, width), (scaled, scale) = a.shape[-2:], _scaled(a)
    system = SingularSystem(_tolerance(a))
    if height == width:
        left, s, vh = system.on(scaled)
        u = transposed(left)
    else:
        factors, scales = linalg.householder(scaled)
        r = linalg.triangle(ops.slice_axis(factors, -2, 0, width), 0, upper=True)
        left, s, vh = system.on(linalg.square(r))
        q = linalg.householder_product(_with_columns(factors, height if full else width), scales)
        u = ops.matmul(ops.slice_axis(q, -1, 0, width), transposed(left))
        if full:
            u = ops.concat([u, ops.slice_axis(q, -1, width, height - width)], -1)
    return ops.cast(u, a.dtype), ops.cast(s * scale[..., 0], real(a).dtype), ops.cast(vh, a.dtype)


def _with_columns(a: Value, count: Dim) -> Value:
    """Append zeros, up to this number of columns."""
    low = [0] * a.rank
    return ops.conform(ops.pad(a, low, [*low[1:], count - a.shape[-1]]), (*a.shape[:-1], count))


def _tolerance(source: Value) -> float:
    """The relative error at which iterating stops. It is well below what `source` can hold."""
    return max(float(np.finfo(source.dtype).eps) / 1024, EPSILON)


@dataclass(frozen=True)
class Eigensystem(Algorithm):
    """Gives a scaled Hermitian matrix's eigenvalues in rising order, and their vectors as rows."""

    epsilon: float

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        return TensorType(FLOAT64, a.shape[:-1]), a

    def decompose(self, a: Value) -> Sequence[Value]:
        # Shifted to be positive definite, its singular vectors are its eigenvectors.
        shift = Fn.SQRT(ops.reduce(_lengths(a) ** 2, Fn.ADD, [-2], keep=True)) * 2 + 1
        shifted = transposed(a) + linalg.identity(a) * _like(shift, a)
        vectors = _orthogonalized(shifted, a.shape[-1], self.epsilon)
        vectors = vectors / _like(_lengths(vectors), vectors)
        values = real(_inner(ops.matmul(vectors, transposed(a)), vectors))
        order = ops.argsort(values, -2)
        return ops.take_along(values, order, -2)[..., 0], _rows(vectors, order)


@dataclass(frozen=True)
class SingularSystem(Algorithm):
    """Gives a scaled square matrix's `uᵀ`, its singular values in falling order, and `vᴴ`."""

    epsilon: float

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        return a, TensorType(FLOAT64, a.shape[:-1]), a

    def decompose(self, a: Value) -> Sequence[Value]:
        # The same rotations turn an identity, which is beside the columns, into the other factor.
        size, rows = a.shape[-1], ops.concat([transposed(a), linalg.identity(a)], -1)
        rows = _orthogonalized(rows, size, self.epsilon)
        lengths = _lengths(ops.slice_axis(rows, -1, 0, size))
        order = ops.argsort(lengths, -2, descending=True)
        columns, v = ops.split(_rows(rows, order), [size, size], -1)
        u = _completed(transposed(columns))
        return transposed(u), ops.take_along(lengths, order, -2)[..., 0], conjugate(v)


def _completed(columns: Value) -> Value:
    """Make orthonormal columns along these orthogonal ones, even if some are zero."""
    factors, scales = linalg.householder(columns)
    is_diagonal = Fn.EQ(*linalg.grid(factors))
    pivots = ops.reduce(ops.where(is_diagonal, real(factors), 0), Fn.ADD, [-2], keep=True)
    q = linalg.householder_product(factors, scales)
    return ops.where(pivots < 0, -q, q)


def _orthogonalized(rows: Value, length: Dim, epsilon: float) -> Value:
    """Rotate the rows until their first `length` elements are orthogonal."""
    count, half = rows.shape[-2], dims.ceil_div(rows.shape[-2], 2)
    tolerance = Fn.SQRT(ops.as_value(length, FLOAT64)) * epsilon
    rounds, seats = dims.maximum(2 * half - 1, 1), ops.iota(2 * half)
    moves = ops.where(seats > 0, seats % rounds + 1, 0)  # all but the first move on by one seat

    def play_round(_: Value, rows: Value, has_turned: Value) -> list[Value]:
        first, second = (ops.slice_axis(x, -2, 0, half) for x in (rows, ops.reverse(rows, [-2])))
        first, second, turns = _rotated(first, second, length, tolerance)
        seated = ops.take(ops.concat([first, ops.reverse(second, [-2])], -2), moves, -2)
        return [seated, has_turned | ops.reduce(turns, Fn.OR)]

    def sweep(number: Value, rows: Value, _: Value) -> list[Value]:
        return [number + 1, *ops.for_loop(rounds, play_round, [rows, ops.constant(False)])]

    low = [0] * rows.rank
    even = ops.pad(rows, low, [*low[2:], 2 * half - count, 0])
    start = [ops.as_scalar(0, INT64), even, ops.constant(True)]
    _, even, _ = ops.while_loop(lambda n, _, go: go & (n < _MOST_SWEEPS), sweep, start)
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

    No square of the result overflows. An infinite element makes all of it NaN.
    """
    a = ops.cast(a, np.result_type(a.dtype, FLOAT64))
    scale = Fn.MAX(ops.reduce(Fn.ABS(a), Fn.MAX, [-2, -1], keep=True), _TINY)
    scale = ops.where(scale < np.inf, scale, np.nan)
    return a / _like(scale, a), scale


def _like(x: Value, other: Value) -> Value:
    return ops.cast(x, other.dtype)


def _inner(a: Value, b: Value) -> Value:
    return ops.reduce(a * conjugate(b), Fn.ADD, [-1], keep=True)


def _lengths(rows: Value) -> Value:
    return Fn.SQRT(real(_inner(rows, rows)))


def _rows(a: Value, order: Value) -> Value:
    return ops.take_along(a, ops.expand(order, a.shape), -2)
