"""Reads one matrix of a stack where it lies: an expert, or a layer in a loop over layers."""

from __future__ import annotations

from ....ir import Value, ops, types
from ....ir.patterns import Rules, made_by, rule, var
from ....ir.types import FLOAT32
from ....passes import Pass
from ....passes.compressed_weights import narrowest
from ....passes.experts import Gathered


@rule(made_by(ops.Dot, var("x"), var("weights"), name="op"))
def _indexed(op: ops.Dot, x: Value, weights: Value, root: Value) -> Value | None:
    """x @ stack[index] → indexed_dot(x, stack, index)"""
    gathered = Gathered.of(weights) if types.is_float(x.dtype) and not op.left.batch else None
    if gathered is None or gathered.index.type.size != 1:
        return None
    if (matrices := gathered.as_matrices(op.right)) is None:
        return None
    stack = ops.transpose(narrowest(matrices) if x.dtype == FLOAT32 else matrices, (0, 2, 1))
    rows = ops.by_role(x.shape, op.left.free(x.rank))
    x = ops.Reshape((*rows, stack.shape[1]))(ops.transpose(x, op.left.in_order(x.rank)))
    wide = ops.cast(x, types.accumulator(x.dtype))
    y = ops.IndexedDot()(wide, stack, ops.reshape(gathered.index, ()))
    return ops.Reshape(root.shape)(ops.cast(y, root.dtype))


indexed_matmuls = Pass("indexed_matmuls", Rules(_indexed))
