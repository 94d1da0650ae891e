"""Gathers nodes into the shapes of Relax's own layer norms, pools and reductions."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...ir import Dim, Fn, Shape, Value, Window, WindowAxis, contents, dims, ops, uniform
from ...ir.patterns import Rules, made_by, rule, var
from ...ir.types import FLOAT32, INT64
from ...library.selection import first_extreme
from ...passes import Pass


@rule((made_by(ops.Normalize, var("x"), name="normalize") * var("factor")).of(FLOAT32))
def _scaled_norm(normalize: ops.Normalize, x: Value, factor: Value) -> Value | None:
    """normalize(x) * scale → layer_norm(x, scale)"""
    scale = _over_last_axes(factor, x, normalize)
    has_rows = len(normalize.axes) < x.rank  # or Relax's RMS norm does not build
    return ops.LayerNorm(normalize)(x, scale) if scale is not None and has_rows else None


@rule(made_by(ops.LayerNorm, var("x"), var("scale"), name="norm") + var("term"))
def _shifted_norm(norm: ops.LayerNorm, x: Value, scale: Value, term: Value) -> Value | None:
    """layer_norm(x, scale) + bias → layer_norm(x, scale, bias)"""
    bias = _over_last_axes(term, x, norm.normalize) if norm.normalize.centered else None
    return None if bias is None else norm(x, scale, bias)


def _over_last_axes(factor: Value, x: Value, op: ops.Normalize) -> Value | None:
    first = x.rank - len(op.axes)
    fits = op.axes == tuple(range(first, x.rank)) and factor.shape == (1,) * first + x.shape[first:]
    return ops.reshape(factor, x.shape[first:]) if fits and factor.type.is_static else None


def _with_static_padding(window: Window, shape: Shape) -> Window:
    """Relax's pools need static padding, which `Window.truncated` does not give a dynamic shape.

    Such an axis gets the most padding that any length needs, and so perhaps one more position.
    """

    def padded(axis: WindowAxis, length: Dim) -> WindowAxis:
        for high in () if dims.is_static(axis.high) else (0, axis.low):
            if Window((replace(axis, high=high),)).truncated([length]).axes == (axis,):
                return replace(axis, high=dims.minimum(high + axis.stride, axis.extent) - 1)
        return axis

    return Window(tuple(padded(*pair) for pair in window.over(shape)))


def _first_positions(y: Value, window: Window, x: Value) -> Value:
    return ops.Slice((0,) * y.rank, (1,) * y.rank, window.output_shape(x.shape))(y)


@rule(made_by(ops.ReduceWindow, var("x"), var("initial"), name="pool"))
def _max_pool(pool: ops.ReduceWindow, x: Value, initial: Value) -> Value | None:
    """max_pool(x) with dynamic padding → max_pool(x) with static padding, sliced"""
    window = _with_static_padding(pool.window, x.shape)
    if pool.fn is not Fn.MAX or window == pool.window:
        return None
    return _first_positions(ops.ReduceWindow(Fn.MAX, window)(x, initial), pool.window, x)


@rule(made_by(ops.ReduceWindow, var("x"), var("initial"), name="pool").of(FLOAT32) / var("divisor"))
def _average_pool(pool: ops.ReduceWindow, x: Value, initial: Value, divisor: Value) -> Value | None:
    """sum over each window / its number of elements → average_pool(x)"""
    window = _with_static_padding(pool.window, x.shape)
    is_pool = ops.pool_axes(window) and x.rank <= 5 and window.always_meets_input
    if not is_pool or pool.fn is not Fn.ADD or not ops.is_identity(initial, Fn.ADD):
        return None
    is_plain = (
        a.dilation == a.input_dilation == 1 and dims.are_counts(a.size, a.low, a.high)
        for a in window
    )
    if not all(is_plain):
        return None
    counts_padding = bool(uniform(divisor) == np.prod(np.array(window.sizes)))
    if not counts_padding and not _are_equal(divisor, ops.window_counts(x.shape, pool.window)):
        return None
    return _first_positions(ops.AveragePool(window, counts_padding)(x), pool.window, x)


def _are_equal(divisor: Value, counts: Value) -> bool:
    given, known = contents(divisor), contents(counts)
    if given is None or known is None:
        return divisor is ops.cast(counts, divisor.dtype)
    return bool((given == known).all())


@rule(made_by(ops.ArgReduce, var("x"), name="op"))
def _first_extreme(op: ops.ArgReduce, x: Value) -> Value:
    """argmax(x) → the least position where x is max(x). Relax's own passes over NaN"""
    return first_extreme(x, op.fn, op.axis, INT64)


gather_layers = Pass("gather_layers", Rules(_scaled_norm, _shifted_norm, _max_pool, _average_pool))
plain_reductions = Pass("plain_reductions", Rules(_first_extreme))
"""This follows `decompose`, since composites hold argmaxes too, whose kernel no GPU can compile."""
