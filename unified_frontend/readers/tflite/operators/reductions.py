"""Operators that combine the elements along axes or inside windows."""

from __future__ import annotations

from collections.abc import Callable

import ml_dtypes

from ....errors import UnsupportedError, ensure
from ....ir import Fn, Value, Window, dims, ops, types
from ....library import fft
from ..subgraphs import Site
from ..table import as_stored, operator
from .movement import as_int

_WINDOW_FUNCTIONS = {
    "ADD": Fn.ADD,
    "MUL": Fn.MUL,
    "MINIMUM": Fn.MIN,
    "MAXIMUM": Fn.MAX,
    "ALL": Fn.AND,
    "ANY": Fn.OR,
}


def reduced_axes(x: Value, axes: Value) -> list[int]:
    """List the axes to reduce. The file may repeat one, and a scalar ignores them."""
    named = ops.as_ints(axes, "axes") if x.rank else ()
    return sorted({ops.normalize_axis(axis, x.rank) for axis in named})


def _reduction(fn: Fn) -> Callable[..., Value]:
    def rule(x: Value, axes: Value, *, keep_dims: bool) -> Value:
        summed = reduced_axes(x, axes)
        y = ops.reduce(x, fn, summed, keep=keep_dims)
        if fn not in (Fn.MAX, Fn.MIN) or not types.is_float(x.dtype):
            return y
        largest = float(ml_dtypes.finfo(x.dtype).max)  # LiteRT's extreme of nothing is finite
        is_empty = ops.sizes(dims.product(ops.by_role(x.shape, summed))) <= 0
        return ops.where(is_empty, -largest if fn is Fn.MAX else largest, y)

    return rule


operator("SUM")(_reduction(Fn.ADD))
operator("REDUCE_PROD")(_reduction(Fn.MUL))
operator("REDUCE_ALL")(_reduction(Fn.AND))
operator("REDUCE_ANY")(_reduction(Fn.OR))
as_stored("REDUCE_MAX")(_reduction(Fn.MAX))
as_stored("REDUCE_MIN")(_reduction(Fn.MIN))


@operator("MEAN")
def mean(x: Value, axes: Value, *, keep_dims: bool) -> Value:
    wide = ops.cast(x, types.INT64) if types.is_integer(x.dtype) else x
    return ops.cast(ops.mean(wide, reduced_axes(x, axes), keep=keep_dims), x.dtype)


def _search(fn: Fn) -> Callable[..., Value]:
    def rule(x: Value, axis: Value, *, output_type: str, site: Site) -> Value:
        x = ops.cast(x, "uint8") if x.dtype == types.BOOL else x
        if types.is_float(x.dtype):  # LiteRT passes over NaN
            x = ops.where(Fn.IS_NAN(x), fn.identity(x.dtype), x)
        dtype = output_type.lower() if output_type in ("INT32", "INT64") else site.output.dtype
        return ops.cast(ops.arg_reduce(x, fn, as_int(axis, "an axis")), dtype)

    return rule


as_stored("ARG_MAX")(_search(Fn.MAX))
as_stored("ARG_MIN")(_search(Fn.MIN))


@operator("CUMSUM")
def cumsum(x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
    along = as_int(axis, "an axis")
    return ops.cumulative(x, Fn.ADD, along, backward=reverse, exclusive=exclusive)


@as_stored("REDUCE_WINDOW")
def reduce_window(
    x: Value,
    initial: Value,
    sizes: Value,
    strides: Value,
    dilations: Value,
    *,
    reduce_function: str,
) -> Value:
    if reduce_function not in _WINDOW_FUNCTIONS:
        raise UnsupportedError(f"the function {reduce_function}")
    steps = ops.as_ints(strides, "strides"), ops.as_ints(dilations, "dilations")
    window = Window.of(ops.as_dims(sizes), *steps)
    return ops.reduce_window(x, _WINDOW_FUNCTIONS[reduce_function], window, ops.as_literal(initial))


@operator("RFFT2D")
def rfft_2d(x: Value, lengths: Value) -> Value:
    """The input is cropped or padded with zeros to these lengths."""
    ensure(x.rank >= 2, f"{x.type} is no matrix")
    shape = (*x.shape[:-2], *ops.as_dims(ops.reshape(lengths, [2])))
    extra = [want - have for want, have in zip(shape, x.shape, strict=True)]
    ensure(not any(dims.at_least(0, n) for n in shape[-2:]), "a transform of no elements")
    return fft.fft(fft.rfft(ops.conform(ops.pad(x, [0] * x.rank, extra), shape), -1), -2)
