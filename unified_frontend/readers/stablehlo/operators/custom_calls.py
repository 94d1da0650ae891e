"""The custom calls with which JAX checks shapes, and stands in for operators that it lacks."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ....errors import UnsupportedError, ensure
from ....ir import Value, dims, ops
from ....ir.ops.constant_values import symbolic_contents
from ....library import bodies
from ....library.stablehlo.movement import fixed_ints
from ....library.stablehlo.reductions import reduce_window
from ..interpreter import Site
from ..table import operator
from .chlo import top_k

_JAX_MESSAGE = re.compile(
    r"Input shapes do not match the polymorphic shapes specification\. (?P<cause>.*?)\. Using the"
)


@operator("custom_call @shape_assertion")
def shape_assertion(
    holds: Value, *values: Value, error_message: str | bytes = ""
) -> Sequence[Value]:
    """The message refers to `values` as `{0}`, `{1}` and so on."""
    flag, *sizes = (x if x is None else x.flat[0] for x in map(symbolic_contents, [holds, *values]))
    names = {str(i): str(size) for i, size in enumerate(sizes) if size is not None}
    message = re.sub(r"\{(\d+)\}", lambda match: names.get(match[1], "?"), str(error_message))
    if parts := _JAX_MESSAGE.match(message):
        message = f"the inputs do not fit the export's shapes. {parts['cause']}"
    message = message or "a shape assertion does not hold"
    # Said in this way, that a size is positive simplifies the shape arithmetic after it.
    positive = [size for size in sizes if size is not None and flag == dims.step(size - 1)]
    if positive:
        ops.require_at_least(positive[0], 1, message)
    elif flag is not None:
        ops.require_zero(1 - flag, message)
    else:
        ops.check(holds, message)
    return []


@operator("custom_call @AllocateBuffer")
def allocate_buffer(*, site: Site) -> Value:
    return ops.full(site.result.static_shape, 0, site.result.dtype)


@operator("custom_call @stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(*operands: Value, site: Site) -> Sequence[Value]:
    ensure(len(operands) >= 7, "it needs a tensor, an initial value and a window")
    *tensors, sizes, strides, base_dilations, dilations, padding = operands
    return reduce_window(
        *tensors,
        window_dimensions=ops.as_dims(sizes),
        window_strides=fixed_ints(strides, "strides"),
        base_dilations=fixed_ints(base_dilations, "dilations"),
        window_dilations=fixed_ints(dilations, "dilations"),
        padding=ops.as_dims(padding, signed=True),
        site=site,
    )


@operator("custom_call @stablehlo.dynamic_top_k")
def dynamic_top_k(x: Value, k: Value, *, is_stable: bool = True) -> Sequence[Value]:
    return top_k(x, k=ops.as_dims(k)[0])


@operator("custom_call @ApproxTopK", "custom_call @stablehlo.dynamic_approx_top_k")
def approx_top_k(
    *operands: Value,
    reduction_dim: int,
    aggregate_to_topk: bool,
    top_k: int | None = None,
    recall_target: float = 1.0,
    reduction_input_size_override: int = -1,
    is_fallback: bool = False,
    site: Site,
) -> Sequence[Value]:
    """The exact answer, which meets any target for recall."""
    ensure(len(site.regions) == 1, "it needs one comparator")
    count = site.result.shape[reduction_dim]
    if not isinstance(count, int) and not aggregate_to_topk:
        raise UnsupportedError("a number of candidates known only at run time")
    k = count if isinstance(count, int) else top_k or ops.as_dims(operands[-1])[0]
    ranked = bodies.sort(operands[: len(operands) // 2], reduction_dim, site.regions[0])
    return [ops.slice_axis(x, reduction_dim, 0, k) for x in ranked]
