"""Gathers nodes into the shapes of Relax's own layer norms, pools and reductions."""

from __future__ import annotations

import numpy as np

from ...ir import Fn, Value, contents, dims, ops, types, uniform
from ...ir.patterns import Rules, made_by, rule, var
from ...ir.types import FLOAT32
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


@rule(made_by(ops.ReduceWindow, var("x"), var("initial"), name="pool").of(FLOAT32) / var("divisor"))
def _average_pool(pool: ops.ReduceWindow, x: Value, initial: Value, divisor: Value) -> Value | None:
    """sum over each window / its number of elements → average_pool(x)"""
    window = pool.window
    is_pool = ops.pool_axes(window) and x.rank <= 5 and window.always_meets_input
    if not is_pool or pool.fn is not Fn.ADD or not ops.is_identity(initial, Fn.ADD):
        return None
    is_plain = (
        a.dilation == a.input_dilation == 1 and dims.are_counts(a.size, a.low, a.high)
        for a in window
    )
    if not all(is_plain):
        return None
    if uniform(divisor) == np.prod(np.array(window.sizes)):
        return ops.AveragePool(window, counts_padding=True)(x)
    given, counts = contents(divisor), contents(ops.window_counts(x.shape, window))
    if given is not None and counts is not None and (given == counts).all():
        return ops.AveragePool(window, counts_padding=False)(x)
    return None


@rule(made_by(ops.ArgReduce, var("x"), name="op"))
def _first_extreme(op: ops.ArgReduce, x: Value) -> Value:
    """argmax(x) → the least position where x is max(x). Relax's own passes over NaN"""
    is_extreme = Fn.EQ(x, ops.reduce(x, op.fn, [op.axis], keep=True))
    is_extreme = is_extreme | Fn.IS_NAN(x) if types.is_float(x.dtype) else is_extreme
    positions = ops.iota(x.shape[op.axis], axis=op.axis, rank=x.rank)
    return ops.reduce(ops.where(is_extreme, positions, 2**62), Fn.MIN, [op.axis], keep=True)


gather_layers = Pass("gather_layers", Rules(_scaled_norm, _shifted_norm, _average_pool))
plain_reductions = Pass("plain_reductions", Rules(_first_extreme))
"""It follows `decompose`, since composites hold argmaxes too, whose kernel no GPU can compile."""
