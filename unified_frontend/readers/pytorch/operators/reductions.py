"""Sums, extremes, norms and running totals along axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from ....ir import DType, Fn, Value, dims, ops, types
from ....ir.types import BOOL, INT64
from ....library import fft, linalg
from ....library.rules import Rule, widened
from ..table import Ints, Site, aten, operator, vector

_Axes: TypeAlias = int | Ints | None


def _axes(x: Value, dim: _Axes) -> Sequence[int]:
    """An empty list means all axes. A scalar has none, whichever is named."""
    given = [dim] if isinstance(dim, int) else dim
    return ops.normalize_axes(given, x.rank) if given and x.rank else range(x.rank)


def _reduction(fn: Fn) -> Rule:
    def rule(
        x: Value,
        *,
        dim: _Axes = None,
        keepdim: bool = False,
        dtype: DType | None = None,
        site: Site,
    ) -> Value:
        return ops.reduce(widened(site.promoted(x)), fn, _axes(x, dim), keep=keepdim)

    return rule


def _logical(fn: Fn) -> Rule:
    def rule(x: Value, *, dim: _Axes = None, keepdim: bool = False) -> Value:
        """Unlike in the other reductions, an empty list means no axis."""
        return ops.reduce(ops.cast(x, BOOL), fn, () if dim == [] else _axes(x, dim), keep=keepdim)

    return rule


def _position(fn: Fn) -> Rule:
    def rule(x: Value, *, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is not None:
            return ops.arg_reduce(vector(x), fn, dim, keep=keepdim)
        position = ops.arg_reduce(ops.reshape(x, [x.type.size]), fn, 0)
        return ops.reshape(position, [1] * x.rank) if keepdim else position

    return rule


def _extreme(fn: Fn) -> Rule:
    def rule(x: Value, dim: int, *, keepdim: bool = False) -> Sequence[Value]:
        x = vector(x)
        keys = ops.cast(x, types.UINT8) if x.dtype == BOOL else x
        return ops.reduce(x, fn, [dim], keep=keepdim), ops.arg_reduce(keys, fn, dim, keep=keepdim)

    return rule


def _running(fn: Fn) -> Rule:
    def rule(x: Value, dim: int, *, dtype: DType | None = None, site: Site) -> Value:
        return ops.cumulative(widened(site.promoted(vector(x))), fn, dim)

    return rule


def _running_extreme(fn: Fn) -> Rule:
    def rule(x: Value, dim: int) -> Sequence[Value]:
        """Return the running extreme and its position. The last of equal elements wins."""
        x = vector(x)
        best = ops.cumulative(x, fn, dim)
        places = ops.iota(x.shape[dim], axis=dim, rank=x.rank)
        return best, ops.cumulative(ops.where(Fn.EQ(x, best) | Fn.NE(x, x), places, 0), Fn.MAX, dim)

    return rule


for _name, _fn in (("sum", Fn.ADD), ("prod", Fn.MUL)):
    aten(_name)(_reduction(_fn))
    aten(f"cum{_name}")(_running(_fn))
for _name, _fn in (("max", Fn.MAX), ("min", Fn.MIN)):
    aten(f"a{_name}", f"{_name}.default")(_reduction(_fn))
    aten(f"{_name}.dim")(_extreme(_fn))
    aten(f"arg{_name}")(_position(_fn))
    aten(f"cum{_name}")(_running_extreme(_fn))
aten("all")(_logical(Fn.AND))
aten("any")(_logical(Fn.OR))


@operator("prims.sum")
def sum_axes(x: Value, axes: Ints) -> Value:
    return ops.reduce(x, Fn.ADD, axes)


@aten("mean")
def mean(
    x: Value, *, dim: _Axes = None, keepdim: bool = False, dtype: DType | None = None, site: Site
) -> Value:
    return ops.mean(site.widened(x), _axes(x, dim), keep=keepdim)


def _spread(*, is_root: bool) -> Rule:
    def rule(
        x: Value,
        *,
        dim: _Axes = None,
        unbiased: bool = True,
        correction: float | None = None,
        keepdim: bool = False,
    ) -> Sequence[Value]:
        """The variance or the standard deviation, and the mean."""
        x, axes = widened(x), _axes(x, dim)
        centered = x - ops.mean(x, axes, keep=True)
        total = ops.reduce(
            linalg.real(centered * fft.conjugate(centered)), Fn.ADD, axes, keep=keepdim
        )
        count = ops.as_value(dims.product(x.shape[axis] for axis in axes), total.dtype)
        variance = total / Fn.MAX(count - float(unbiased if correction is None else correction), 0)
        return Fn.SQRT(variance) if is_root else variance, ops.mean(x, axes, keep=keepdim)

    return rule


aten("var", "var_mean")(_spread(is_root=False))
aten("std", "std_mean")(_spread(is_root=True))


def _shifted_sum(x: Value, axes: Sequence[int]) -> Value:
    peak = ops.reduce(linalg.real(x), Fn.MAX, axes, keep=True)
    peak = ops.cast(ops.where(Fn.ABS(peak) < math.inf, peak, 0), x.dtype)
    return Fn.LOG(ops.reduce(Fn.EXP(x - peak), Fn.ADD, axes, keep=True)) + peak


@aten("logsumexp")
def log_sum_exp(x: Value, dim: _Axes, *, keepdim: bool = False, site: Site) -> Value:
    y = _shifted_sum(site.widened(x), _axes(x, dim))
    return y if keepdim else ops.squeeze(y, _axes(x, dim))


@aten("logcumsumexp")
def running_log_sum_exp(x: Value, dim: int) -> Value:
    def step(total: Sequence[Value], row: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        new = _shifted_sum(ops.stack([*total, *row], 0), [0])[0]
        return [new], [new]

    rows = ops.move_axis(widened(vector(x)), dim, 0)
    _, (y,) = ops.scan(
        step, [ops.full(rows.shape[1:], -math.inf, rows.dtype)], [rows], rows.shape[0]
    )
    return ops.move_axis(y, 0, dim)


def vector_norm(x: Value, order: float, axes: Sequence[int], *, keep: bool = False) -> Value:
    sizes = Fn.ABS(widened(x))
    if math.isinf(order):
        return ops.reduce(sizes, Fn.MAX if order > 0 else Fn.MIN, axes, keep=keep)
    if order == 0:
        return ops.cast(
            ops.reduce(ops.cast(Fn.NE(sizes, 0), INT64), Fn.ADD, axes, keep=keep), sizes.dtype
        )
    total = ops.reduce(sizes**order, Fn.ADD, axes, keep=keep)
    return Fn.SQRT(total) if order == 2 else total ** (1 / order)


@aten("linalg_vector_norm")
def norm(
    x: Value,
    *,
    ord: float = 2,
    dim: _Axes = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Value:
    return vector_norm(x if dtype is None else ops.cast(x, dtype), ord, _axes(x, dim), keep=keepdim)


@aten("norm")
def early_norm(
    x: Value, *, p: float = 2, dim: _Axes = None, keepdim: bool = False, dtype: DType | None = None
) -> Value:
    return norm(x, ord=p, dim=dim, keepdim=keepdim, dtype=dtype)


@aten("cosine_similarity")
def cosine_similarity(a: Value, b: Value, *, dim: int = 1, eps: float = 1e-8, site: Site) -> Value:
    shape = ops.broadcast_shapes(a.shape, b.shape)
    a, b = (vector(ops.expand(site.widened(x), shape)) for x in (a, b))
    a, b = (x / Fn.MAX(vector_norm(x, 2, [dim], keep=True), eps) for x in (a, b))
    return ops.reduce(a * b, Fn.ADD, [dim])


@aten("_cdist_forward", "cdist")
def distances(a: Value, b: Value, *, p: float = 2, compute_mode: int = 0) -> Value:
    """`compute_mode` only allows a less exact way to the same distances."""
    return vector_norm(a[..., :, None, :] - b[..., None, :, :], p, [-1])


@aten("_pdist_forward", "pdist")
def pairwise_distances(x: Value, *, p: float = 2) -> Value:
    """The upper triangle of `distances`, row by row."""
    square = distances(x, x, p=p)
    (rows, columns), count = linalg.grid(square), square.shape[0]
    places = rows * (2 * count - 3 - rows) / 2 + columns - 1
    blank = ops.full([count * (count - 1) // 2], 0, square.dtype)
    return ops.scatter(blank, {0: ops.where(columns > rows, places, -1)}, square)
