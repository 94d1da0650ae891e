"""Multiplies and pools quantized tensors as integers, where the model dequantizes them first."""

from __future__ import annotations

import math

from ..ir import Fn, Op, Value, dims, ops, uniform
from ..ir.patterns import Rules, const, made_by, rule, var
from ..ir.types import FLOAT32, INT8, UINT8
from .pipeline import Pass

_LONGEST_SUM = 2**31 // 255**2  # terms that cannot overflow an int32

_DEQUANTIZED = made_by(ops.Dequantize, var("codes"), var("scale"), var("zero_point")).where(
    lambda x, match: match["codes"].dtype in (INT8, UINT8) and match["codes"].shape == x.shape
)
_OPERAND = _DEQUANTIZED | made_by(ops.Transpose, _DEQUANTIZED, name="transpose")
_OPERANDS = var("x"), const("weights")


@rule(
    (made_by(ops.Conv, *_OPERANDS, name="op") | made_by(ops.Dot, *_OPERANDS, name="op")).of(FLOAT32)
)
def _integer_contraction(root: Value, op: Op, x: Value, weights: Value) -> Value | None:
    """dequantize(x) @ dequantize(w) → float(centered(x) @ centered(w)) * both scales"""
    left, right, channels = _split(x), _split(weights), ops.output_channels(root)
    if not left or not right or not channels:
        return None
    (x, x_scale), (weights, scales) = left, right
    terms = dims.product(n for a, n in enumerate(weights.shape) if a != channels.in_weights)
    is_per_channel = all(n == 1 for a, n in enumerate(scales.shape) if a != channels.in_weights)
    if x_scale.type.size != 1 or not is_per_channel or not dims.at_least(_LONGEST_SUM, terms):
        return None
    total = ops.cast(op(x, weights), FLOAT32)
    scales = ops.per_channel(ops.reshape(scales, [-1]), total, channels.in_result)
    return total * (scales * ops.reshape(x_scale, ()))


def _split(x: Value) -> tuple[Value, Value] | None:
    """The centered integers, and their scale."""
    if not (match := _OPERAND.find(x)):
        return None
    centered, scale = ops.centered(match["codes"], match["zero_point"]), match["scale"]
    if transpose := match.bound.get("transpose"):
        return transpose(centered), transpose(scale) if scale.rank else scale
    return centered, scale


@rule(made_by(ops.ReduceWindow, _DEQUANTIZED, var("initial"), name="pool").of(FLOAT32))
def _integer_pool(
    pool: ops.ReduceWindow, codes: Value, scale: Value, zero_point: Value, initial: Value
) -> Value | None:
    """max_pool(dequantize(x)) → dequantize(max_pool(x)), since a positive scale keeps the order"""
    step, zero = uniform(scale), uniform(zero_point)
    if pool.fn is not Fn.MAX or step is None or zero is None or not 0 < step < math.inf:
        return None
    if not pool.window.always_meets_input or not ops.is_identity(initial, Fn.MAX):
        return None
    return ops.dequantize(ops.reduce_window(codes, Fn.MAX, pool.window), step, zero)


quantized_contractions = Pass("quantized_contractions", Rules(_integer_contraction, _integer_pool))
