"""Matmuls."""

from __future__ import annotations

from collections.abc import Sequence

from ....errors import UnsupportedError, ensure
from ....ir import Value, ops
from ....library import einsum as _einsum
from ....library.recurrent import project
from ....library.rules import plus
from ..table import Ints, Scalar, Site, aten, operator


@aten("matmul", "mm", "bmm", "mv", "dot", "linalg_matmul", "_int_mm")
def matmul(a: Value, b: Value, *, site: Site) -> Value:
    return ops.matmul(site.promoted(a), site.promoted(b))


@aten("linear")
def linear(x: Value, weight: Value, *, bias: Value | None = None, site: Site) -> Value:
    return project(
        site.promoted(x), site.promoted(weight), None if bias is None else site.promoted(bias)
    )


def _added(x: Value, matmul: Value, beta: Scalar, alpha: Scalar, site: Site) -> Value:
    """Return `alpha * matmul + beta * x`. With a `beta` of zero, a NaN in `x` does not spread."""
    matmul = matmul * site.promoted(alpha)
    return matmul if beta == 0 else matmul + site.promoted(x) * site.promoted(beta)


@aten("addmm", "addmv", "baddbmm")
def add_matmul(
    x: Value, a: Value, b: Value, *, beta: Scalar = 1, alpha: Scalar = 1, site: Site
) -> Value:
    return _added(x, matmul(a, b, site=site), beta, alpha, site)


@aten("addbmm")
def add_matmuls(
    x: Value, a: Value, b: Value, *, beta: Scalar = 1, alpha: Scalar = 1, site: Site
) -> Value:
    return _added(
        x, ops.dot(site.promoted(a), site.promoted(b), ([0, 2], [0, 1])), beta, alpha, site
    )


@aten("outer")
def outer(a: Value, b: Value, *, site: Site) -> Value:
    return site.promoted(a)[:, None] * site.promoted(b)


@aten("einsum")
def einsum(equation: str, operands: Sequence[Value], *, path: Ints = (), site: Site) -> Value:
    """`path` is only advice on the order of the matmuls."""
    return _einsum.einsum(equation, [*map(site.promoted, operands)])


@aten("tensordot")
def tensor_dot(a: Value, b: Value, left: Ints, right: Ints, *, site: Site) -> Value:
    """A contracted axis of size 1 broadcasts."""
    ensure(len(left) == len(right), "its axes are unpaired")
    own, others = ops.normalize_axes(left, a.rank), ops.normalize_axes(right, b.rank)
    shapes = list(a.shape), list(b.shape)
    for i, j in zip(own, others, strict=True):
        (size,) = ops.broadcast_shapes([a.shape[i]], [b.shape[j]])
        shapes[0][i] = shapes[1][j] = size
    a, b = map(ops.expand, map(site.promoted, (a, b)), shapes)
    return ops.dot(a, b, (own, others))


@aten("bilinear")
def bilinear(a: Value, b: Value, weight: Value, *, bias: Value | None = None) -> Value:
    return plus(_einsum.einsum("...i,oij,...j->...o", [a, weight, b]), bias)


@aten("_grouped_mm")
@operator("transformers.grouped_mm_fallback")
def grouped_matmul(rows: Value, matrices: Value, *, offs: Value | None = None, site: Site) -> Value:
    if offs is None:
        return matmul(rows, matrices, site=site)
    if (rows.rank, matrices.rank) != (2, 3):
        raise UnsupportedError(
            f"groups along the columns or the summed axis, as in {matrices.type}"
        )
    return ops.grouped_dot(site.promoted(rows), site.promoted(matrices), offs)
