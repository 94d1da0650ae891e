"""Factorizations and solvers. As in LAPACK, pivots count from one, and `info` is 0 for success."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....errors import UnsupportedError
from ....ir import Dim, Fn, Value, dims, ops
from ....ir.types import INT64
from ....library import linalg, spectral
from ....library.linalg import adjoint, transposed
from ....library.rules import choose
from ..table import aten, length


def _batched(a: Value, b: Value) -> list[Value]:
    """Broadcast two batches of matrices to one."""
    linalg.ensure_matrices(a)
    linalg.ensure_matrices(b)
    batch = ops.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [ops.expand(x, (*batch, *x.shape[-2:])) for x in (a, b)]


def _nothing(like: Value) -> Value:
    return ops.full([0], 0, like.dtype)


@aten("_linalg_check_errors")
def check_info(info: Value, api_name: str, *, is_matrix: bool = True) -> None:
    ops.check(Fn.EQ(info, 0), f"{api_name}: a matrix is singular, or not positive definite")


def _checked(info: Value, check_errors: bool) -> Value:
    if check_errors:
        check_info(info, "the factorization fails")
    return info


@aten("linalg_cholesky_ex")
def cholesky_with_info(
    a: Value, *, upper: bool = False, check_errors: bool = False
) -> Sequence[Value]:
    factor, info = linalg.cholesky(adjoint(a) if upper else a)
    return adjoint(factor) if upper else factor, _checked(info, check_errors)


@aten("cholesky")
def cholesky(a: Value, *, upper: bool = False) -> Value:
    return cholesky_with_info(a, upper=upper, check_errors=True)[0]


@aten("cholesky_solve")
def cholesky_solve(b: Value, factor: Value, *, upper: bool = False) -> Value:
    lower, b = _batched(adjoint(factor) if upper else factor, b)
    halfway = linalg.solve_triangular(lower, b, lower=True)
    return linalg.solve_triangular(adjoint(lower), halfway, lower=False)


@aten("cholesky_inverse")
def cholesky_inverse(factor: Value, *, upper: bool = False) -> Value:
    return cholesky_solve(linalg.identity(factor), factor, upper=upper)


@aten("linalg_solve_triangular")
def solve_triangular(
    a: Value, b: Value, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Value:
    a, b = _batched(a, b) if left else map(transposed, _batched(a, b))
    x = linalg.solve_triangular(a, b, lower=upper != left, unit_diagonal=unitriangular)
    return x if left else transposed(x)


@aten("triangular_solve")
def early_solve_triangular(
    b: Value, a: Value, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Sequence[Value]:
    x = solve_triangular(
        transposed(a) if transpose else a, b, upper=upper != transpose, unitriangular=unitriangular
    )
    return x, _batched(a, b)[0]


@aten("linalg_lu_factor_ex", "_lu_with_info")
def lu_factor(a: Value, *, pivot: bool = True, check_errors: bool = False) -> Sequence[Value]:
    if not pivot:
        raise UnsupportedError("pivot=False")
    factors, swaps = linalg.lu(a)
    return factors, swaps + 1, _checked(linalg.first_zero_pivot(factors), check_errors)


def _permutation(factors: Value, pivots: Value) -> Value:
    linalg.ensure_matrices(factors)
    return linalg.permutation_matrix(ops.cast(pivots, INT64) - 1, factors.shape[-2], factors.dtype)


@aten("lu_unpack")
def lu_unpack(
    factors: Value, pivots: Value, *, unpack_data: bool = True, unpack_pivots: bool = True
) -> Sequence[Value]:
    p, count = transposed(_permutation(factors, pivots)), dims.minimum(*factors.shape[-2:])
    lower = linalg.triangle(factors, -1, upper=False) + linalg.identity(factors)
    triangles = ops.slice_axis(lower, -1, 0, count), _upper_rows(factors, count)
    return p if unpack_pivots else _nothing(p), *(triangles if unpack_data else [_nothing(p)] * 2)


def _upper_rows(factors: Value, count: Dim) -> Value:
    return ops.slice_axis(linalg.triangle(factors, 0, upper=True), -2, 0, count)


@aten("linalg_lu")
def lu(a: Value, *, pivot: bool = True) -> Sequence[Value]:
    factors, pivots, _ = lu_factor(a, pivot=pivot)
    return lu_unpack(factors, pivots)


@aten("linalg_lu_solve")
def lu_solve(
    factors: Value, pivots: Value, b: Value, *, left: bool = True, adjoint: bool = False
) -> Value:
    """`x @ a == b` is solved as `aᴴ @ xᴴ == bᴴ`."""
    p, (factors, b) = (
        _permutation(factors, pivots),
        _batched(factors, b if left else linalg.adjoint(b)),
    )
    if adjoint == left:
        halfway = linalg.solve_triangular(linalg.adjoint(factors), b, lower=True)
        x = linalg.solve_triangular(
            linalg.adjoint(factors), halfway, lower=False, unit_diagonal=True
        )
        x = ops.matmul(transposed(p), x)
    else:
        x = linalg.solve_factored(factors, ops.matmul(p, b))
    return x if left else linalg.adjoint(x)


@aten("_linalg_solve_ex")
def solve(a: Value, b: Value, *, left: bool = True, check_errors: bool = False) -> Sequence[Value]:
    factors, pivots, info = lu_factor(linalg.square(a), check_errors=check_errors)
    is_vector = b.rank == 1 or b.shape == a.shape[:-1]
    x = lu_solve(factors, pivots, b[..., None] if is_vector else b, left=left)
    return x[..., 0] if is_vector else x, factors, pivots, info


@aten("linalg_inv_ex")
def inverse(a: Value, *, check_errors: bool = False) -> Sequence[Value]:
    return linalg.inverse(a), lu_factor(a, check_errors=check_errors)[2]


@aten("_linalg_det")
def determinant(a: Value) -> Sequence[Value]:
    return linalg.determinant(a), *lu_factor(a)[:2]


@aten("_linalg_slogdet")
def log_determinant(a: Value) -> Sequence[Value]:
    factors, swaps = linalg.lu(linalg.square(a))
    pivots = linalg.signed_pivots(factors, swaps)
    sign, size = ops.reduce(Fn.SIGN(pivots), Fn.MUL, [-1]), Fn.LOG(Fn.ABS(pivots))
    return sign, ops.reduce(size, Fn.ADD, [-1]), factors, swaps + 1


@aten("linalg_matrix_exp")
def matrix_exp(a: Value) -> Value:
    return linalg.exponential(a)


@aten("geqrf")
def householder(a: Value) -> Sequence[Value]:
    return linalg.householder(a)


@aten("linalg_householder_product")
def householder_product(a: Value, scales: Value) -> Value:
    return linalg.householder_product(a, scales)


def _columns_of_q(factors: Value, scales: Value, count: Dim) -> Value:
    linalg.ensure_matrices(factors)
    low = [0] * factors.rank
    return linalg.householder_product(
        ops.pad(factors, low, [*low[1:], count - factors.shape[-1]]), scales
    )


@aten("linalg_qr")
def qr(a: Value, *, mode: str = "reduced") -> Sequence[Value]:
    factors, scales = linalg.householder(a)
    is_complete = choose({"reduced": False, "r": False, "complete": True}, mode, "mode")
    count = a.shape[-2] if is_complete else scales.shape[-1]
    return _nothing(a) if mode == "r" else _columns_of_q(factors, scales, count), _upper_rows(
        factors, count
    )


@aten("ormqr")
def multiply_by_q(
    factors: Value, scales: Value, x: Value, *, left: bool = True, transpose: bool = False
) -> Value:
    q = _columns_of_q(factors, scales, length(factors, -2))
    q = adjoint(q) if transpose else q
    return ops.matmul(q, x) if left else ops.matmul(x, q)


@aten("_linalg_eigh")
def eigh(a: Value, *, UPLO: str = "L", compute_v: bool = True) -> Sequence[Value]:
    values, vectors = spectral.eigh(
        adjoint(a) if choose({"L": False, "U": True}, UPLO.upper(), "UPLO") else a
    )
    return values, vectors if compute_v else _nothing(a)


@aten("_linalg_svd")
def svd(a: Value, *, full_matrices: bool = False, compute_uv: bool = True) -> Sequence[Value]:
    u, s, vh = spectral.svd(a, full=full_matrices and compute_uv)
    return (u, s, vh) if compute_uv else (_nothing(a), s, _nothing(a))


@aten("linalg_pinv.atol_rtol_tensor")
def pseudoinverse(
    a: Value, *, atol: Value | None = None, rtol: Value | None = None, hermitian: bool = False
) -> Value:
    if hermitian:
        a = linalg.triangle(a, 0, upper=False) + adjoint(linalg.triangle(a, -1, upper=False))
    u, s, vh = spectral.svd(a, full=False)
    absolute = ops.as_value(0 if atol is None else atol, s.dtype)
    if rtol is None:
        default = ops.as_value(dims.maximum(*a.shape[-2:]), s.dtype) * float(np.finfo(s.dtype).eps)
        rtol = ops.where(absolute > 0, 0, default)
    limit = Fn.MAX(absolute, ops.cast(rtol, s.dtype) * ops.reduce(s, Fn.MAX, [-1]))
    scales = ops.cast(ops.where(s > limit[..., None], 1 / s, 0), a.dtype)
    return ops.matmul(adjoint(vh) * scales[..., None, :], adjoint(u))
