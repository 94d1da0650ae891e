"""Constant folding while the graph is being built.

Small literals and shape arithmetic fold at once. Anything that depends on a weight stays a node,
and is computed only by `contents`.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from . import dims
from .evaluator import compute
from .graph import Op, Value
from .ops import Expand, Reshape, Sizes, constant, full, literal, sizes
from .ops.constant_values import could_hold_sizes, symbolic_contents
from .ops.literals import SMALL
from .types import TensorType

_MOST_FORMULAS = 16  # A longer tensor is a range and not a shape, so a kernel computes it.


def fold(op: Op, inputs: Sequence[Value], types: Sequence[TensorType]) -> Value | None:
    """The result of `op` as a literal or as sizes, where that is known and small."""
    if not inputs or len(types) != 1 or not op.is_foldable:
        return None
    (type,) = types
    if type.at_most(0):
        return constant(np.zeros(dims.as_ints(type.shape), type.dtype))
    if 0 in type.shape and not isinstance(op, Expand | Reshape):
        return full(type.shape, np.zeros((), type.dtype), type.dtype)
    if not type.at_most(SMALL) or op.regions or op.symbols:
        return None
    literals = [literal(value) for value in inputs] if inputs[-1].is_constant else [None]
    if all(array is not None for array in literals):
        if isinstance(op, Expand):  # a broadcast stays one, so that `uniform` can see it
            return None
        return constant(compute(op, literals, [Value(type)])[0])  # type: ignore[arg-type]
    symbolic = [value.made_by(Sizes) is not None for value in inputs]
    if not any(symbolic) or not could_hold_sizes(type):
        return None
    if op.is_pointwise and not type.at_most(_MOST_FORMULAS):
        return None
    if not all(value.made_by(Sizes) or value.is_constant for value in inputs):
        return None
    operands = [symbolic_contents(value) for value in inputs]
    if any(array is None for array in operands):
        return None
    result = op.evaluate_sizes(type.dtype, *operands)
    return None if result is None else sizes(result, type.dtype)
