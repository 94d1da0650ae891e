"""What back ends share to compute on 16-bit floats."""

from __future__ import annotations

from ..ir import Value, ops
from ..ir.types import FLOAT32


def in_float32(op: ops.Conv | ops.Dot, x: Value, weights: Value) -> Value:
    """Widen both operands, and round only the result to the dtype of `x`."""
    return ops.cast(op(ops.cast(x, FLOAT32), ops.cast(weights, FLOAT32)), x.dtype)
