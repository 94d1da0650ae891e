"""Moves scales, shifts and padding into the convolutions and matmuls beside them.

This is what folds a batch norm, in whichever way a format spelled it.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..ir import Fn, Value, Window, dims, ops
from ..ir.builder import materialize
from ..ir.patterns import Rules, call, const, made_by, number, rule, var
from ..ir.types import FLOAT32
from .pipeline import Pass

_LARGEST_BIAS = 2**10
_SCALES = 2.0**-60, 2.0**30

_CONTRACTION = (made_by(ops.Conv) | made_by(ops.Dot)).of(FLOAT32).named("layer")
_BIASED = (_CONTRACTION + const("bias")).read_once()
_SCALABLE = _CONTRACTION.read_once() | (_CONTRACTION.read_once() + const("bias")).read_once()


def _is_small(bias: Value) -> bool:
    """A large bias rounds the layer that it is added to, which may be what it is there for."""
    return bool(np.all(np.abs(materialize(bias)) <= _LARGEST_BIAS))


def _is_safe_scale(fn: Fn, factor: Value) -> bool:
    """Whether scaled weights neither overflow nor lose their bits as subnormals."""
    with np.errstate(all="ignore"):
        scale = np.abs(materialize(factor).astype(np.float64)) ** (1 if fn is Fn.MUL else -1)
    return bool(np.all((scale == 0) | ((scale >= _SCALES[0]) & (scale <= _SCALES[1]))))


@rule(call((Fn.ADD, Fn.SUB), _BIASED, const("term"), name="fn"))
def _merge_biases(root: Value, fn: Fn, layer: Value, bias: Value, term: Value) -> Value | None:
    """(x @ w + b) ± c → x @ w + (b ± c)"""
    fits = layer.shape == root.shape and bias.shape == term.shape and _is_small(bias)
    return layer + fn(bias, term) if fits else None


@rule(call((Fn.MUL, Fn.DIV), _SCALABLE, const("factor"), name="fn"))
def _scale_weights(
    root: Value, fn: Fn, layer: Value, factor: Value, bias: Value | None = None
) -> Value | None:
    """(x @ w + b) * c → x @ (w * c) + b * c, where c varies along the output channels alone"""
    x, weights = layer.operands
    channels = ops.output_channels(layer)
    if channels is None or not weights.is_constant or layer.shape != root.shape:
        return None
    if any(n != 1 for axis, n in enumerate(factor.shape) if axis != channels.in_result):
        return None
    if not _is_safe_scale(fn, factor) or not (bias is None or _is_small(bias)):
        return None
    assert layer.node is not None
    vector = ops.per_channel(ops.reshape(factor, [-1]), weights, channels.in_weights)
    scaled = layer.node.op(x, fn(weights, vector))
    return scaled if bias is None else scaled + fn(bias, factor)


@rule(made_by(ops.Conv, made_by(ops.Pad, var("x"), number(0), name="pad"), var("w"), name="conv"))
def _merge_padding(conv: ops.Conv, pad: ops.Pad, x: Value, w: Value) -> Value | None:
    """conv(pad(x, 0), w) → conv(x, w) with more padding in its window"""
    low, high = (ops.by_role(side, conv.layout.input) for side in (pad.low, pad.high))
    own = [side for axis in conv.window for side in (axis.low, axis.high)]
    if {*low[:2], *high[:2], *pad.interior} != {0} or not dims.are_counts(*low, *high, *own):
        return None
    if any(axis.input_dilation > 1 for axis in conv.window):
        return None
    columns = zip(conv.window, low[2:], high[2:], strict=True)
    axes = (replace(a, low=a.low + before, high=a.high + after) for a, before, after in columns)
    return ops.conv(x, w, Window(tuple(axes)), conv.layout, conv.groups)


absorb = Pass("absorb", Rules(_merge_biases, _scale_weights, _merge_padding))
