"""Dense linear algebra on the last two axes, real or complex, as loops over rows or columns."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import ensure
from ..ir import Algorithm, Dim, DType, Fn, Operand, Shape, TensorType, Value, dims, ops, types
from ..ir.types import INT64
from .fft import conjugate
from .rules import widened

_TAYLOR_TERMS = 18


def transposed(a: Value) -> Value:
    return ops.move_axis(a, -1, -2)


def adjoint(a: Value) -> Value:
    return conjugate(transposed(a))


def ensure_matrices(a: Value) -> None:
    is_inexact = types.is_float(a.dtype) or types.is_complex(a.dtype)
    ensure(a.rank >= 2 and is_inexact, f"expected matrices, real or complex, not {a.type}")


def square(a: Value) -> Value:
    ensure_matrices(a)
    return ops.conform(a, (*a.shape[:-1], a.shape[-2]))


def grid(a: Value) -> tuple[Value, Value]:
    """The row and the column of each element, ready to broadcast."""
    return ops.iota(a.shape[-2])[:, None], ops.iota(a.shape[-1])


def identity(like: Value) -> Value:
    """Ones on the diagonal, in the type of these matrices."""
    ensure_matrices(like)
    return ops.expand(ops.cast(Fn.EQ(*grid(like)), like.dtype), like.shape)


def triangle(a: Value, offset: Operand, *, upper: bool) -> Value:
    """Keep the diagonal at this offset, and what is above it or below it."""
    ensure(a.rank >= 2, f"expected matrices, not {a.type}")
    rows, columns = grid(a)
    return ops.where(columns - rows >= offset if upper else columns - rows <= offset, a, 0)


def _row(a: Value, i: Value) -> Value:
    return ops.take(a, i[None], -2)


def _column(a: Value, j: Value) -> Value:
    return ops.take(a, j[None], -1)


def real(x: Value) -> Value:
    return Fn.REAL(x) if types.is_complex(x.dtype) else x


def _divided(x: Value, divisor: Value) -> Value:
    """Divide by a real number, the real and the imaginary part separately."""
    if not types.is_complex(x.dtype):
        return x / divisor
    return Fn.COMPLEX(Fn.REAL(x) / divisor, Fn.IMAG(x) / divisor)


def _pivot_size(x: Value) -> Value:
    """LAPACK's measure, for LAPACK's pivots."""
    return Fn.ABS(real(x)) + Fn.ABS(Fn.IMAG(x)) if types.is_complex(x.dtype) else Fn.ABS(x)


def lower_triangle(a: Value) -> Value:
    """A mask of the diagonal and what is below it."""
    rows, columns = grid(a)
    return rows >= columns


def solve_triangular(a: Value, b: Value, *, lower: bool, unit_diagonal: bool = False) -> Value:
    """The `x` for which `a @ x == b`. The other triangle of `a` is never read."""
    a, flipped = widened(square(a)), [] if lower else [-2, -1]
    x = ops.conform(widened(b), (*a.shape[:-1], *b.shape[-1:]))
    ensure(x.dtype == a.dtype, f"{b.type} for {a.type}")
    a, x = ops.reverse(a, flipped), ops.reverse(x, flipped[:1])
    (x,) = Substitution(unit_diagonal).on(a, x)
    return ops.cast(ops.reverse(x, flipped[:1]), b.dtype)


@dataclass(frozen=True)
class Substitution(Algorithm):
    """Solves with a lower triangle."""

    unit_diagonal: bool

    def infer(self, a: TensorType, x: TensorType) -> TensorType:
        return x

    def decompose(self, a: Value, x: Value) -> Sequence[Value]:
        rows, _ = grid(a)

        def eliminate(i: Value, x: Value) -> Value:
            column = _column(a, i)
            solved = _row(x, i) if self.unit_diagonal else _row(x, i) / _row(column, i)
            return ops.where(rows > i, x - column * solved, ops.where(rows < i, x, solved))

        return ops.for_loop(a.shape[-1], eliminate, [x])


def cholesky(a: Value) -> tuple[Value, Value]:
    """The lower factor from the lower triangle, with zeros above it.

    Also gives, as int64, the order of the first minor that is not positive, or 0 for none.
    """
    upper, failed = Cholesky().on(transposed(widened(square(a))))
    return ops.cast(ops.where(lower_triangle(upper), transposed(upper), 0), a.dtype), failed


@dataclass(frozen=True)
class Cholesky(Algorithm):
    """Factors the upper triangle. What it leaves below that means nothing."""

    def infer(self, a: TensorType) -> Sequence[TensorType]:
        return a, TensorType(INT64, a.shape[:-2])

    def decompose(self, a: Value) -> Sequence[Value]:
        rows, columns = grid(a)

        def eliminate(j: Value, rest: Value, failed: Value) -> list[Value]:
            pivot = real(_row(_column(rest, j), j))
            root = ops.cast(Fn.SQRT(pivot), rest.dtype)
            row = ops.where(Fn.EQ(columns, j), root, _row(rest, j) / root)
            updated = rest - row * conjugate(transposed(row))
            rest = ops.where(rows > j, updated, ops.where(rows < j, rest, row))
            return [rest, ops.where(Fn.EQ(failed, 0) & ~(pivot[..., 0, 0] > 0), j + 1, failed)]

        return ops.for_loop(a.shape[-1], eliminate, [a, ops.full(a.shape[:-2], 0, INT64)])


def lu(a: Value) -> tuple[Value, Value]:
    """Both factors in one matrix, and the int64 row that each step swapped with its own."""
    ensure_matrices(a)
    factors, swaps = Lu().on(widened(a))
    return ops.cast(factors, a.dtype), swaps


@dataclass(frozen=True)
class Lu(Algorithm):
    def infer(self, a: TensorType) -> Sequence[TensorType]:
        return a, TensorType(INT64, _diagonal_shape(a.shape))

    def decompose(self, a: Value) -> Sequence[Value]:
        steps, (rows, columns) = dims.minimum(*a.shape[-2:]), grid(a)

        def eliminate(k: Value, rest: Value, swaps: Value) -> list[Value]:
            size = _pivot_size(_column(rest, k))
            best = ops.arg_reduce(ops.where(rows >= k, size, -1), Fn.MAX, -2, keep=True)
            source = ops.where(Fn.EQ(rows, k), best, ops.where(Fn.EQ(rows, best), k, rows))
            rest = ops.take_along(rest, ops.expand(source, rest.shape), -2)
            pivot = _row(column := _column(rest, k), k)
            factors = column / ops.where(Fn.EQ(pivot, 0), 1, pivot)
            below = ops.where(columns > k, rest - factors * _row(rest, k), factors)
            swaps = ops.where(Fn.EQ(ops.iota(steps), k), best[..., 0], swaps)
            return [ops.where((rows > k) & (columns >= k), below, rest), swaps]

        start = [a, ops.full(_diagonal_shape(a.shape), 0, INT64)]
        return start if steps == 0 else ops.for_loop(steps, eliminate, start)


def _diagonal_shape(shape: Shape) -> Shape:
    return (*shape[:-2], dims.minimum(*shape[-2:]))


def diagonal(a: Value) -> Value:
    places = ops.iota(dims.minimum(*a.shape[-2:]))
    return ops.gather(a, {-2: places, -1: places})


def signed_pivots(factors: Value, swaps: Value) -> Value:
    """The numbers whose product is the determinant, from what `lu` gives."""
    pivots = diagonal(factors)
    return ops.where(Fn.EQ(swaps, ops.iota(swaps.shape[-1])), pivots, -pivots)


def determinant(a: Value) -> Value:
    return ops.cast(ops.reduce(signed_pivots(*lu(widened(square(a)))), Fn.MUL, [-1]), a.dtype)


def first_zero_pivot(factors: Value) -> Value:
    """LAPACK's `info` for an LU factorization: a position that counts from one, or 0 for none."""
    is_zero = Fn.EQ(diagonal(factors), 0)
    leading = ops.cumulative(ops.cast(~is_zero, INT64), Fn.MUL, -1)
    return ops.where(ops.reduce(is_zero, Fn.OR, [-1]), ops.reduce(leading, Fn.ADD, [-1]) + 1, 0)


def permutation_matrix(swaps: Value, size: Dim, dtype: DType) -> Value:
    """The `p` for which `p @ a` has the rows of `a` in the order that `lu` has left them in."""
    places = ops.iota(size)

    def swap(k: Value, order: Value) -> Value:
        other = _column(swaps, k)
        source = ops.where(Fn.EQ(places, k), other, ops.where(Fn.EQ(places, other), k, places))
        return ops.take_along(order, source, -1)

    (order,) = ops.for_loop(swaps.shape[-1], swap, [ops.expand(places, (*swaps.shape[:-1], size))])
    return ops.cast(Fn.EQ(order[..., None], places), dtype)


def solve_factored(factors: Value, b: Value) -> Value:
    """The `x` for which `l @ u @ x == b`, where `factors` holds both triangles."""
    halfway = solve_triangular(factors, b, lower=True, unit_diagonal=True)
    return solve_triangular(factors, halfway, lower=False)


def inverse(a: Value) -> Value:
    """Invert by LU factorization with pivoting. A singular matrix gives infinities or NaN."""
    factors, swaps = lu(widened(square(a)))
    permutation = permutation_matrix(swaps, factors.shape[-1], factors.dtype)
    return ops.cast(solve_factored(factors, permutation), a.dtype)


def exponential(a: Value) -> Value:
    """Halve each matrix until its Taylor series converges fast, and square the sum as often."""
    x = ops.cast(square(a), np.result_type(widened(a).dtype, np.float64))
    norm = ops.reduce(Fn.ABS(x), Fn.ADD, [-2, -1], keep=True)
    halvings = ops.where(norm < np.inf, Fn.CEIL(Fn.LOG1P(norm) / np.log(2)), 0)
    x = _divided(x, Fn.POW(2, halvings))

    def add_term(i: Value, total: Value) -> Value:
        return identity(x) + ops.matmul(x, total) / ops.cast(_TAYLOR_TERMS - i, x.dtype)

    def squared(i: Value, y: Value) -> Value:
        return ops.where(ops.cast(i, norm.dtype) < halvings, ops.matmul(y, y), y)

    total = ops.for_loop(_TAYLOR_TERMS, add_term, [identity(x)])
    return ops.cast(ops.for_loop(ops.reduce(halvings, Fn.MAX), squared, total)[0], a.dtype)


def _reflect(a: Value, vector: Value, scale: Value) -> Value:
    """`(1 - scale * vector @ vectorᴴ) @ a`."""
    return a - scale * vector * ops.reduce(conjugate(vector) * a, Fn.ADD, [-2], keep=True)


def householder(a: Value) -> Sequence[Value]:
    """QR in LAPACK's form: R with the reflectors' vectors below it, and the reflectors' scales."""
    ensure_matrices(a)
    return Householder().on(a)


@dataclass(frozen=True)
class Householder(Algorithm):
    def infer(self, a: TensorType) -> Sequence[TensorType]:
        return a, TensorType(a.dtype, _diagonal_shape(a.shape))

    def decompose(self, a: Value) -> Sequence[Value]:
        steps, (rows, columns) = dims.minimum(*a.shape[-2:]), grid(a)

        def eliminate(k: Value, rest: Value, scales: Value) -> list[Value]:
            head = _row(column := _column(rest, k), k)
            sizes = ops.where(rows >= k, Fn.ABS(column), 0)
            unit = Fn.MAX(ops.reduce(sizes, Fn.MAX, [-2], keep=True), np.finfo(sizes.dtype).tiny)
            # In this unit no square overflows, and a subnormal column keeps all its digits.
            scaled = _divided(ops.where(rows >= k, column, 0), unit)
            norm = Fn.SQRT(ops.reduce(Fn.ABS(scaled) ** 2, Fn.ADD, [-2], keep=True))
            is_done = ops.reduce((rows <= k) | Fn.EQ(column, 0), Fn.AND, [-2], keep=True)
            is_done = is_done & Fn.EQ(head, conjugate(head))
            length = ops.where(real(head) < 0, norm, -norm)
            gap = _row(scaled, k) - ops.cast(length, a.dtype)
            top = ops.where(is_done, head, ops.cast(length * unit, a.dtype))
            scale = ops.where(is_done, 0, _divided(-gap, length))
            tail = ops.where((rows > k) & ~is_done, scaled / gap, 0)
            reflected = _reflect(rest, ops.where(Fn.EQ(rows, k), 1, tail), conjugate(scale))
            column = ops.where(rows > k, tail, ops.where(rows < k, column, top))
            rest = ops.where(columns > k, reflected, ops.where(columns < k, rest, column))
            return [rest, ops.where(Fn.EQ(ops.iota(steps), k), scale[..., 0], scales)]

        return ops.for_loop(steps, eliminate, [a, ops.full(_diagonal_shape(a.shape), 0, a.dtype)])


def householder_product(a: Value, scales: Value) -> Value:
    """The first columns of Q, from what `householder` gives."""
    ensure_matrices(a)
    ensure(scales.dtype == a.dtype and scales.rank == a.rank - 1, f"{scales.type} for {a.type}")
    scales = ops.conform(scales, (*a.shape[:-2], scales.shape[-1]))
    ops.require_at_least(dims.minimum(*a.shape[-2:]), scales.shape[-1], "there are too many scales")
    return HouseholderProduct().on(a, scales)[0]


@dataclass(frozen=True)
class HouseholderProduct(Algorithm):
    def decompose(self, a: Value, scales: Value) -> Value:
        steps, (rows, _) = scales.shape[-1], grid(a)

        def apply(step: Value, q: Value) -> Value:
            k = -step + (steps - 1)
            vector = ops.where(rows > k, _column(a, k), ops.cast(Fn.EQ(rows, k), a.dtype))
            return _reflect(q, vector, _column(scales[..., None, :], k))

        return ops.for_loop(steps, apply, [identity(a)])[0]


def solve_tridiagonal(below: Value, middle: Value, above: Value, b: Value) -> tuple[Value, Value]:
    """The solution, by elimination with row swaps, and whether the matrix is singular.

    The three diagonals have a number for each row, so `below[0]` and `above[-1]` are not used.
    """
    ensure_matrices(b)
    size = b.shape[-2]
    below, middle, above = (ops.conform(x, b.shape[:-1])[..., None] for x in (below, middle, above))
    above = ops.where(ops.iota(size)[:, None] < size - 1, above, 0)
    # An equation is one row of numbers: three coefficients, and then its right-hand sides.
    equations = ops.move_axis(ops.concat([below, middle, above, b], -1), -2, 0)
    low = [0] * b.rank
    equations = ops.pad(equations, low, [1, *low[1:]])

    def advanced(row: Value) -> Value:
        return ops.concat(
            [row[..., 1:3], ops.full(row[..., :1].shape, 0, b.dtype), row[..., 3:]], -1
        )

    def eliminate(kept: Sequence[Value], new: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        swaps = _pivot_size(new[0][..., :1]) > _pivot_size(kept[0][..., :1])
        pivot, other = ops.where(swaps, new[0], kept[0]), ops.where(swaps, kept[0], new[0])
        return [advanced(other - pivot * (other[..., :1] / pivot[..., :1]))], [pivot]

    def substitute(known: Sequence[Value], new: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        (row,), (nearer, farther) = new, known
        x = (row[..., 3:] - row[..., 1:2] * nearer - row[..., 2:3] * farther) / row[..., :1]
        return [x, nearer], [x]

    rest = ops.slice_axis(equations, 0, 1, size)
    _, (upper,) = ops.scan(eliminate, [advanced(equations[0])], [rest], size)
    zeros = ops.full((*b.shape[:-2], b.shape[-1]), 0, b.dtype)
    _, (x,) = ops.scan(substitute, [zeros, zeros], [ops.reverse(upper, [0])], size)
    is_singular = ops.reduce(Fn.EQ(upper[..., 0], 0), Fn.OR, [0])
    return ops.move_axis(ops.reverse(x, [0]), 0, -2), is_singular
