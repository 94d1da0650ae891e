"""Matmuls."""

from __future__ import annotations

from ....ir import Value, ops, types
from ....library import einsum, linalg
from ..table import operator, plus, with_rank


@operator("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return ops.matmul(a, b)


@operator("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a = ops.move_axis(a, -1, -2) if transA and a.rank > 1 else a
    matmul = ops.dot(a, with_rank(b, 2), ([-1], [1 if transB else 0]))
    dtype = a.dtype
    if types.is_integer(dtype) and not (float(alpha).is_integer() and float(beta).is_integer()):
        dtype = types.FLOAT64
    bias = None if c is None or beta == 0 else ops.cast(c, dtype) * beta
    result = plus(ops.cast(matmul, dtype) * alpha, bias)
    return ops.conform(ops.cast(result, a.dtype), matmul.shape)


@operator("Einsum")
def einstein_sum(*operands: Value, equation: str) -> Value:
    return einsum.einsum(equation, operands)


@operator("Det")
def determinant(x: Value) -> Value:
    return linalg.determinant(x)
