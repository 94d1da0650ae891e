"""Matmuls, convolutions and pools."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir import DType, Fn, Value, Window, dims, ops, types, uniform
from ...ir.types import BOOL
from ..definitions import Expr
from ..function import Function
from .dispatch import R, is_wide_float, may_be_empty, relax_form
from .elementwise import numbers
from .movement import permuted, reshaped


def _rounded(function: Function, total: Expr, dtype: DType) -> Expr:
    is_wide = types.accumulator(dtype) == dtype
    return total if is_wide else R.astype(function.emit(total), dtype.name)


@relax_form.register
def _(op: ops.Dot, function: Function, a: Value, b: Value) -> Expr | None:
    result = op.infer(a.type, b.type)
    batch, summed = (ops.by_role(a.shape, axes) for axes in (op.left.batch, op.left.contracting))
    if may_be_empty(summed, result.shape):
        return None
    rows = ops.by_role(a.shape, op.left.free(a.rank))
    columns = ops.by_role(b.shape, op.right.free(b.rank))
    depth, width = dims.product(summed), dims.product(columns)
    stacked = rows if rows and not batch else (dims.product(rows),)  # Relax broadcasts a matrix
    left = permuted(function, function[a], op.left.in_order(a.rank))
    right = permuted(
        function, function[b], op.right.batch + op.right.contracting + op.right.free(b.rank)
    )
    left = reshaped(function, left, batch + rows + summed, (*batch, *stacked, depth))
    right = reshaped(function, right, batch + summed + columns, (*batch, depth, width))
    total = R.matmul(left, right, out_dtype=types.accumulator(result.dtype).name)
    return reshaped(
        function, _rounded(function, total, result.dtype), (*batch, *stacked, width), result.shape
    )


def window_arguments(window: Window) -> dict[str, Any] | None:
    padding = [*(axis.low for axis in window), *(axis.high for axis in window)]
    if not 1 <= len(window) <= 3 or not dims.are_counts(*padding, *window.sizes):
        return None
    if any(axis.input_dilation > 1 for axis in window):
        return None
    strides, dilation = [a.stride for a in window], [a.dilation for a in window]
    return {"strides": strides, "padding": padding, "dilation": dilation}


def layout_name(rank: int, channels_last: bool, letters: str = "NC") -> str:
    spatial = "DHW"[5 - rank :]
    if letters == "OI":
        return f"{spatial}IO" if channels_last else f"OI{spatial}"
    return f"N{spatial}C" if channels_last else f"NC{spatial}"


@relax_form.register
def _(op: ops.Conv, function: Function, x: Value, kernel: Value) -> Expr | None:
    arguments, rank = window_arguments(op.window), x.rank
    dtype = op.infer(x.type, kernel.type).dtype
    if not kernel.type.is_static:
        return None
    if arguments is None:
        return _transposed_conv(op, function, x, kernel)
    layout = op.layout.standard()
    last = layout == ops.ConvLayout.channels_last(rank)
    total = getattr(R.nn, f"conv{rank - 2}d")(
        permuted(function, function[x], ops.by_role(op.layout.input, ops.inverse(layout.input))),
        permuted(
            function, function[kernel], ops.by_role(op.layout.kernel, ops.inverse(layout.kernel))
        ),
        groups=op.groups,
        data_layout=layout_name(rank, last),
        kernel_layout=layout_name(rank, last, "OI"),
        out_dtype=types.accumulator(dtype).name,
        **arguments,
    )
    order = ops.by_role(layout.output, ops.inverse(op.layout.output))
    return permuted(function, _rounded(function, total, dtype), order)


def _transposed_conv(op: ops.Conv, function: Function, x: Value, kernel: Value) -> Expr | None:
    window = op.window
    crops = [*(a.extent - 1 - a.low for a in window), *(a.extent - 1 - a.high for a in window)]
    is_plain = len(window) <= 2 and op.groups == 1 and is_wide_float(x.dtype)
    if not is_plain or not dims.are_counts(*crops):
        return None
    if not dims.are_counts(*(pad for a in window for pad in (a.low, a.high))):
        return None
    if any(axis.stride > 1 or axis.dilation > 1 for axis in window) or not window.axes:
        return None
    outputs, inputs, *spatial = op.layout.kernel
    weights = permuted(function, function[kernel], [inputs, outputs, *spatial])
    for axis in range(2, x.rank):
        weights = function.emit(R.flip(weights, axis))
    data = permuted(function, function[x], op.layout.input)
    strides = [axis.input_dilation for axis in window]
    total = getattr(R.nn, f"conv{len(window)}d_transpose")(data, weights, strides, crops)
    return permuted(function, total, ops.inverse(op.layout.output))


def _pool_arguments(window: Window) -> dict[str, Any]:
    """Return the arguments for Relax's pools, or none if they cannot take the window."""
    spatial = ops.pool_axes(window)
    arguments = spatial and window_arguments(Window(window.axes[spatial]))
    if not spatial or not arguments:
        return {}
    layout = layout_name(len(window), channels_last=spatial.start == 1)
    return {"pool_size": window.sizes[spatial], "layout": layout, **arguments}


def _pool(name: str, x: Expr, window: Window, **more: Any) -> Expr:
    pool: Callable[..., Expr] = getattr(R.nn, f"{name}_pool{len(window) - 2}d")
    return pool(x, **_pool_arguments(window), **more)


@relax_form.register
def _(op: ops.ReduceWindow, function: Function, x: Value, initial: Value) -> Expr | None:
    if op.fn is not Fn.MAX or not ops.is_identity(initial, Fn.MAX) or x.dtype in (BOOL, np.uint64):
        return None
    if not op.window.always_meets_input or not _pool_arguments(op.window):
        return None
    for axis, length in op.window.over(x.shape):
        if not dims.at_least(length, 1) and dims.at_least(axis.positions(0), 1):
            return None  # If the axis turns out empty, its windows hold nothing but padding.
    if function.module.finite or not types.is_float(x.dtype):
        return _pool("max", function[x], op.window)
    return _exact_max_pool(op, function, x)


def _exact_max_pool(op: ops.ReduceWindow, function: Function, x: Value) -> Expr:
    """Relax's pool drops some NaNs and starts from a finite number. A second pool finds both."""
    data, number = function[x], numbers(x.dtype, x.rank)

    def pool(y: Expr) -> Expr:
        return function.named(_pool("max", y, op.window))

    if _is_rectified(x) and not op.skips_nan:  # so only a NaN makes the mean NaN
        means = function.named(_pool("avg", data, op.window, count_include_pad=True))
        return R.where(R.isnan(means), means, pool(data))
    counts = function.named(R.greater(data, number(-np.inf)))
    marks = R.astype(counts, x.dtype.name)
    # Where no element counts, the lowest finite number is divided by 0, which gives -inf.
    if op.skips_nan:
        return R.divide(pool(R.where(counts, data, number(-np.inf))), pool(marks))
    highest = pool(R.where(R.isnan(data), number(2), marks))
    return R.where(R.greater(highest, number(1)), number(np.nan), R.divide(pool(data), highest))


def _is_rectified(x: Value) -> bool:
    """Whether no element is negative, as after a relu."""
    if clip := x.made_by(ops.Clip):
        return min(clip.low, clip.high) >= 0
    return x.made_by(ops.Elementwise) == ops.Elementwise(Fn.MAX) and uniform(x.operands[1]) == 0


@relax_form.register
def _(op: ops.AveragePool, function: Function, x: Value) -> Expr | None:
    if not _pool_arguments(op.window):
        return None
    return _pool("avg", function[x], op.window, count_include_pad=op.counts_padding)
