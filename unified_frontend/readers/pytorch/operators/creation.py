"""Operators that make a new tensor, or give an old one new contents."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....errors import ensure
from ....ir import Dim, DType, Fn, Symbolic, Value, dims, ops, types
from ....ir.types import FLOAT64, INT64
from ....library import linalg, random
from ....library.rules import Rule
from ..scalars import OPERATIONS, Number, as_dim
from ..table import Dims, Operand, Scalar, Site, as_shape, aten, operator

_Fill = Callable[[Sequence[Dim], DType], Value]

_FILLS: dict[str, _Fill] = {
    "empty": lambda shape, dtype: ops.full(shape, 0, dtype),
    "zeros": lambda shape, dtype: ops.full(shape, 0, dtype),
    "ones": lambda shape, dtype: ops.full(shape, 1, dtype),
    "rand": random.uniform,
    "randn": random.normal,
}


def _register(name: str, fill: _Fill) -> None:
    @aten(name)
    def new(size: Dims, *, dtype: DType | None = None, site: Site) -> Value:
        return fill(as_shape(size), site.dtype)

    @aten(f"{name}_like")
    def like(x: Value, *, dtype: DType | None = None, site: Site) -> Value:
        return fill(x.shape, site.dtype)

    def beside(x: Value, size: Dims, *, dtype: DType | None = None, site: Site) -> Value:
        return new(size, site=site)

    if not name.startswith("rand"):
        aten(f"new_{name}")(beside)


for _name, _fill in _FILLS.items():
    _register(_name, _fill)


@aten("empty_strided", "empty_permuted")
def empty_with_layout(size: Dims, layout: Dims, *, dtype: DType | None = None, site: Site) -> Value:
    return full(size, 0, site=site)


@aten("full")
def full(size: Dims, fill_value: Operand, *, dtype: DType | None = None, site: Site) -> Value:
    return ops.expand(site.promoted(fill_value), as_shape(size))


@aten("new_full")
def new_full(
    x: Value, size: Dims, fill_value: Operand, *, dtype: DType | None = None, site: Site
) -> Value:
    return full(size, fill_value, site=site)


@aten("full_like", "fill", "copy")
def full_like(x: Value, fill_value: Operand, *, dtype: DType | None = None, site: Site) -> Value:
    return ops.expand(site.promoted(fill_value), x.shape)


@aten("zero")
def zero(x: Value) -> Value:
    return ops.full(x.shape, 0, x.dtype)


@aten("scalar_tensor")
def scalar_tensor(number: Operand, *, dtype: DType | None = None, site: Site) -> Value:
    return site.promoted(number)


@aten("clone", "lift_fresh_copy", "lift_fresh")
def clone(x: Value) -> Value:
    return x


@aten("arange.default")
def count_to(end: Number, *, dtype: DType | None = None, site: Site) -> Value:
    return arange(0, end, site=site)


@aten("arange")
def arange(
    start: Number, end: Number, *, step: Number = 1, dtype: DType | None = None, site: Site
) -> Value:
    if site.dtype == INT64:
        start, end, step = map(OPERATIONS["trunc"], (start, end, step))
    ensure(step != 0, "its step is zero")
    span = OPERATIONS["sub"](end, start)
    if isinstance(span, int | Symbolic) and isinstance(step, int | Symbolic):
        count = -(-span // step)
    else:
        count = as_dim(OPERATIONS["ceil"](OPERATIONS["truediv"](span, step)))
    (count,) = as_shape([count])
    ops.require_sizes([count])
    wide = INT64 if types.is_integer(site.dtype) else FLOAT64
    steps = ops.cast(ops.iota(count), wide) * ops.as_value(step, wide)
    return steps if start == 0 else steps + ops.as_value(start, wide)


@operator("prims.iota")
def iota(count: Dim, *, start: Dim, step: Dim, dtype: DType, requires_grad: bool) -> Value:
    return ops.iota(count) * step + start


@aten("linspace.default")
def linspace(
    start: Scalar, end: Scalar, steps: Dim, *, dtype: DType | None = None, site: Site
) -> Value:
    """Each half counts from its own end, so that both ends are exact."""
    wide = site.dtype if types.is_complex(site.dtype) else FLOAT64
    first, last = (ops.cast(site.widened(x), wide) for x in (start, end))
    place, stride = ops.iota(steps), (last - first) / dims.maximum(steps - 1, 1)
    up, down = (
        first + ops.cast(place, wide) * stride,
        last - ops.cast(steps - 1 - place, wide) * stride,
    )
    return ops.where(place < dims.maximum(steps // 2, 1), up, down)


@aten("eye")
def eye(n: Dim, *, m: Dim | None = None, dtype: DType | None = None) -> Value:
    return Fn.EQ(ops.iota(n, rank=2), ops.iota(n if m is None else m))


def _triangle(*, upper: bool) -> Rule:
    def rule(x: Value, *, diagonal: Dim = 0) -> Value:
        return linalg.triangle(x, diagonal, upper=upper)

    return rule


aten("triu")(_triangle(upper=True))
aten("tril")(_triangle(upper=False))


@aten("normal")
def normal_like_operands(
    mean: Operand, std: Operand = 1.0, size: Dims = (), *, dtype: DType | None = None, site: Site
) -> Value:
    mean, std = site.promoted(mean), site.promoted(std)
    shape = as_shape(size) or (mean + std).shape
    return random.normal(shape, site.dtype) * std + mean


@aten("normal_")
def normal(x: Value, *, mean: float = 0.0, std: float = 1.0) -> Value:
    return random.normal(x.shape, x.dtype) * std + mean
