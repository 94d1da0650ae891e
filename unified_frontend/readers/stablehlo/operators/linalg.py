"""Fourier transforms and linear algebra, with the LAPACK calls that JAX makes for a CPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....errors import UnsupportedError, ensure
from ....ir import Fn, Value, ops
from ....library import fft, linalg, spectral
from ....library.stablehlo.table import Ints
from ..interpreter import Site
from ..table import operator


@operator("stablehlo.fft")
def fft_(x: Value, *, fft_type: str, fft_length: Ints) -> Value:
    ensure(1 <= len(fft_length) <= x.rank, f"a transform of {len(fft_length)} axes on {x.type}")
    if fft_type == "RFFT":
        x = fft.rfft(x, -1)
    for axis in range(-len(fft_length), -1 if fft_type in ("RFFT", "IRFFT") else 0):
        x = fft.fft(x, axis, inverse=fft_type.startswith("I"))
    return fft.irfft(x, -1, fft_length[-1]) if fft_type == "IRFFT" else x


@operator("stablehlo.triangular_solve")
def triangular_solve(
    a: Value, b: Value, *, left_side: bool, lower: bool, unit_diagonal: bool, transpose_a: str
) -> Value:
    a = fft.conjugate(a) if transpose_a == "ADJOINT" else a
    if left_side == (transpose_a != "NO_TRANSPOSE"):
        a, lower = linalg.transposed(a), not lower
    b = b if left_side else linalg.transposed(b)
    x = linalg.solve_triangular(a, b, lower=lower, unit_diagonal=unit_diagonal)
    return x if left_side else linalg.transposed(x)


def _factor(a: Value, lower: bool) -> tuple[Value, Value]:
    factor, failed = linalg.cholesky(a if lower else linalg.transposed(a))
    return factor if lower else linalg.transposed(factor), failed


@operator("stablehlo.cholesky")
def cholesky(a: Value, *, lower: bool = False) -> Value:
    factor, failed = _factor(a, lower)
    return ops.where(failed[..., None, None] > 0, np.nan, factor)


def _lapack(real: str, complex: str = "") -> list[str]:
    names = (f"s{real}", f"d{real}", f"c{complex or real}", f"z{complex or real}")
    return [f"custom_call @lapack_{name}_ffi" for name in names]


@operator(*_lapack("potrf"))
def potrf(a: Value, *, uplo: int) -> Sequence[Value]:
    """LAPACK leaves the other triangle as it was."""
    lower, mask = chr(uplo) == "L", linalg.lower_triangle(a)
    factor, failed = _factor(a, lower)
    return ops.where(mask if lower else linalg.transposed(mask), factor, a), failed


@operator(*_lapack("trsm"))
def trsm(
    a: Value, b: Value, alpha: Value | None = None, *, side: int, uplo: int, trans_x: int, diag: int
) -> Value:
    return triangular_solve(
        a,
        b if alpha is None else b * alpha,
        left_side=chr(side) == "L",
        lower=chr(uplo) == "L",
        unit_diagonal=chr(diag) == "U",
        transpose_a={"N": "NO_TRANSPOSE", "C": "ADJOINT"}.get(chr(trans_x), "TRANSPOSE"),
    )


@operator(*_lapack("getrf"))
def getrf(a: Value) -> Sequence[Value]:
    """Positions count from one, and the last result is that of the first zero pivot, if any."""
    factors, swaps = linalg.lu(a)
    return factors, swaps + 1, linalg.first_zero_pivot(factors)


@operator(*_lapack("geqrf"))
def geqrf(a: Value) -> Sequence[Value]:
    return linalg.householder(a)


@operator(*_lapack("orgqr", "ungqr"))
def orgqr(a: Value, scales: Value) -> Value:
    return linalg.householder_product(a, scales)


def _is_not_finite(values: Value) -> Value:
    """Tell failure as LAPACK's `info` does, for which JAX makes every result NaN."""
    return ~ops.reduce(Fn.ABS(values) < np.inf, Fn.AND, [-1])


@operator(*_lapack("syevd", "heevd"))
def syevd(a: Value, *, mode: int, uplo: int) -> Sequence[Value]:
    """Solve a symmetric eigenproblem. In the mode "N", the vectors are undefined."""
    values, vectors = spectral.eigh(a if chr(uplo) == "L" else fft.conjugate(linalg.transposed(a)))
    return vectors, values, _is_not_finite(values)


@operator(*_lapack("gesdd"), *_lapack("gesvd"))
def gesdd(a: Value, *, mode: int, site: Site) -> Sequence[Value]:
    """LAPACK destroys its operand, which is the first result."""
    if chr(mode) not in "ANS" or len(site.results) != 5:
        raise UnsupportedError(f"the mode {chr(mode)!r}")
    u, s, vh = spectral.svd(a, full=chr(mode) == "A")
    if chr(mode) == "N":
        shapes = ([n if isinstance(n, int) else 0 for n in y.shape] for y in site.results[2:4])
        u, vh = (ops.full(shape, 0, a.dtype) for shape in shapes)
    return a, s, u, vh, _is_not_finite(s)


@operator(*_lapack("gtsv"))
def gtsv(below: Value, middle: Value, above: Value, b: Value) -> Sequence[Value]:
    """LAPACK destroys the diagonals, which are the first results."""
    return below, middle, above, *linalg.solve_tridiagonal(below, middle, above, b)
