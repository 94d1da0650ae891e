"""Contractions of 16-bit floats are summed in float32, so their operands are widened first."""

from __future__ import annotations

from ....ir import Value, ops, types
from ....ir.patterns import Rules, made_by, rule, var
from ....ir.types import FLOAT32
from ....passes import Pass
from ....passes.widening import in_float32

_SHORT = var("x").where(lambda x, _: x.dtype != types.accumulator(x.dtype) == FLOAT32)


@rule(made_by(ops.Conv, _SHORT, var("weights"), name="op"))
def _conv(op: ops.Conv, x: Value, weights: Value) -> Value | None:
    """conv(x, w) → narrow(conv(widen(x), widen(w))), which may then be Winograd's"""
    is_depthwise = op.groups > 1 and weights.shape[-2] == 1
    return None if op.widens or is_depthwise else in_float32(op, x, weights)


@rule(made_by(ops.Dot, _SHORT, var("weights"), name="op"))
def _dot(op: ops.Dot, x: Value, weights: Value) -> Value | None:
    """x @ w → narrow(widen(x) @ widen(w))"""
    return None if op.widens else in_float32(op, x, weights)


wide_convolutions = Pass("wide_convolutions", Rules(_conv))
wide_matmuls = Pass("wide_matmuls", Rules(_dot))
"""Goes after the folding of constants, so that these weights stay small: a tile widens them."""
