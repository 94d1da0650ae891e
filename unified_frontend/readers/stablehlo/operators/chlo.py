"""CHLO. What the graph has no function for, jaxlib expands into StableHLO."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ....errors import ensure
from ....ir import Dim, DType, Fn, Value, ops, types
from ....library import bodies, fft
from ....library.rules import Rule, call
from ....library.selection import total_order
from ....library.stablehlo import elementwise
from ....library.stablehlo.contractions import factors
from ....library.stablehlo.table import Ints
from .. import mlir
from ..attributes import spelled
from ..interpreter import Site
from ..module import Function, Module
from ..table import operator

_KEPT = ("acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "erf", "erfc", "sinh", "tan")
_EXPANDED = (
    *("_asin_acos_kernel", "bessel_i1e", "digamma", "erf_inv", "lgamma", "mulhi", "next_after"),
    *("polygamma", "square", "zeta"),
)


@functools.lru_cache(maxsize=128)
def _expansion(name: str, dtype: DType, arity: int) -> Function:
    """The operator on scalars. Expanded in place, it would need shape arithmetic for each `?`."""
    type, arguments = f"tensor<{spelled(dtype)}>", [f"%x{i}" for i in range(arity)]
    text = f"""func.func @main({", ".join(f"{x}: {type}" for x in arguments)}) -> {type} {{
        %y = "chlo.{name}"({", ".join(arguments)}) : ({", ".join([type] * arity)}) -> {type}
        return %y : {type}
    }}"""
    module = mlir.transformed(mlir.parse(text.encode()), "chlo-legalize-to-stablehlo")
    return Module(module).entry(None)


def _function_rule(name: str) -> Rule:
    def rule(*operands: Value, site: Site) -> Value:
        dtype = operands[0].dtype
        if name in _KEPT and not types.is_complex(dtype):
            return Fn[name.upper()](*operands)
        if types.is_float(dtype) and types.is_storage_only(dtype) and name != "next_after":
            return rule(*(ops.cast(x, types.FLOAT32) for x in operands), site=site)
        body = site.body_of(_expansion(name, dtype, len(operands)))
        return bodies.map_elements(operands, body)[0]

    return rule


for _name in (*_KEPT, *_EXPANDED):
    operator(f"chlo.{_name}")(_function_rule(_name))
for _name in ("erf", "tan"):
    operator(f"custom_call @mhlo.{_name}")(_function_rule(_name))
for _name in ("digamma", "lgamma"):
    operator(f"custom_call @cpu_{_name}_ffi")(_function_rule(_name))


@operator("chlo.conj")
def conj(x: Value) -> Value:
    return fft.conjugate(x)


@operator("chlo.is_inf")
def is_inf(x: Value) -> Value:
    return is_pos_inf(Fn.ABS(x))


@operator("chlo.is_pos_inf")
def is_pos_inf(x: Value) -> Value:
    return Fn.EQ(ops.cast(x, types.accumulator(x.dtype)), np.inf)


@operator("chlo.is_neg_inf")
def is_neg_inf(x: Value) -> Value:
    return is_pos_inf(-x)


@operator("chlo.constant_like")
def constant_like(x: Value, *, value: Any, site: Site) -> Value:
    return ops.full(x.shape, value, site.result.dtype)


def _broadcast(operands: Sequence[Value], axes: Ints | None) -> list[Value]:
    """NumPy's rule, unless `axes` places the operand of lower rank."""
    rank = max(x.rank for x in operands)
    if axes is not None:
        placed = dict.fromkeys(range(rank), 1)

        def place(x: Value) -> Value:
            ensure(len(axes) == x.rank, f"{list(axes)} are not the axes of {x.type}")
            shape = placed | dict(zip(axes, x.shape, strict=True))
            return ops.broadcast_in(x, list(shape.values()), axes)

        operands = [place(x) if 0 < x.rank < rank else x for x in operands]
    shape = ops.broadcast_shapes(*(x.shape for x in operands))
    return [ops.expand(x, shape) for x in operands]


def _broadcasting(plain: Callable[..., Value]) -> Rule:
    def rule(*operands: Value, broadcast_dimensions: Ints | None = None, site: Site) -> Value:
        return call(plain, _broadcast(operands, broadcast_dimensions), {}, site)

    return rule


for _name in (
    *("add", "and", "atan2", "complex", "divide", "maximum", "minimum", "multiply", "next_after"),
    *("or", "polygamma", "power", "remainder", "select", "shift_left", "shift_right_arithmetic"),
    *("shift_right_logical", "subtract", "xor", "zeta"),
):
    _plain = operator.find(f"stablehlo.{_name}") or _function_rule(_name)
    operator(f"chlo.broadcast_{_name}")(_broadcasting(_plain))


@operator("chlo.broadcast_compare")
def broadcast_compare(
    *operands: Value,
    comparison_direction: str,
    compare_type: str = "",
    broadcast_dimensions: Ints | None = None,
) -> Value:
    a, b = _broadcast(operands, broadcast_dimensions)
    return elementwise.compare(
        a, b, comparison_direction=comparison_direction, compare_type=compare_type
    )


@operator("chlo.top_k", "custom_call @mhlo.topk")
def top_k(x: Value, *, k: Dim, largest: bool = True, is_stable: bool = True) -> Sequence[Value]:
    _, positions = ops.top_k(total_order(x), k, -1, largest=largest)
    return ops.take_along(x, positions, -1), positions


@operator("chlo.scan")
def scan(
    *operands: Value,
    dimension: int,
    operandSegmentSizes: Ints,
    resultSegmentSizes: Ints,
    is_reverse: bool = False,
    is_associative: bool | None = None,
    scan_dim_size: int | None = None,
    site: Site,
) -> Sequence[Value]:
    count, row_count, flipped = operandSegmentSizes[0], resultSegmentSizes[0], [0] * is_reverse
    xs = [ops.reverse(ops.move_axis(x, dimension, 0), flipped) for x in operands[:count]]
    lengths = [x.shape[0] for x in xs] + ([] if scan_dim_size is None else [scan_dim_size])
    ensure(lengths, "a scan of no length")

    def step(carried: Sequence[Value], rows: Sequence[Value]) -> Any:
        results = site.regions[0](*rows, *carried)
        return results[row_count:], results[:row_count]

    carried, stacks = ops.scan(step, operands[count:], xs, functools.reduce(ops.unify, lengths))
    return [*(ops.move_axis(ops.reverse(y, flipped), 0, dimension) for y in stacks), *carried]


@operator("chlo.ragged_dot")
def ragged_dot(
    a: Value,
    b: Value,
    group_sizes: Value,
    *,
    lhs_batching_dimensions: Ints,
    rhs_batching_dimensions: Ints,
    lhs_contracting_dimensions: Ints,
    rhs_contracting_dimensions: Ints,
    lhs_ragged_dimensions: Ints,
    rhs_group_dimensions: Ints,
    precision_config: Sequence[str] = (),
    site: Site,
) -> Value:
    """Multiply by groups.

    In general, each group gets a copy of `a` that is zero outside its part of the axis.
    """
    contracting = lhs_contracting_dimensions, rhs_contracting_dimensions
    (ragged,), batch = lhs_ragged_dimensions, (lhs_batching_dimensions, rhs_batching_dimensions)
    a, b = factors(site.result.dtype, a, b)
    if ragged in batch[0]:
        return ops.dot(a, b, contracting, batch)
    if (a.rank, group_sizes.rank, ragged, *contracting[0]) == (2, 1, 0, 1) and b.rank == 3:
        order = [*rhs_group_dimensions, *contracting[1]]
        matrices = ops.transpose(b, [*order, *(axis for axis in range(3) if axis not in order)])
        return ops.grouped_dot(a, matrices, ops.cumulative(group_sizes, Fn.ADD, 0))
    free = [axis for axis in range(a.rank) if axis not in (*batch[0], *contracting[0])]
    order = [*batch[0], *(free if ragged in free else contracting[0])]
    outer = order[: order.index(ragged)] if group_sizes.rank > 1 else []
    sizes = ops.cast(group_sizes, types.INT64)[..., None]
    ends, places = ops.cumulative(sizes, Fn.ADD, -2), ops.iota(a.shape[ragged])
    inside = (places >= ends - sizes) & (places < ends)
    mask = ops.broadcast_in(inside, (*a.shape, sizes.shape[-2]), [*outer, a.rank, ragged])
    grouped = ops.where(mask, a[..., None], 0)
    if ragged in free:
        pairs = [*contracting[0], a.rank], [*contracting[1], *rhs_group_dimensions]
        return ops.dot(grouped, b, pairs, batch)
    return ops.move_axis(ops.dot(grouped, b, contracting, batch), len(batch[0]) + len(free), 0)
