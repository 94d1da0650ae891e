"""Turns a costly function from bytes to bytes, such as a quantized swish, into one table."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ....ir import Algorithm, Array, EntryGraph, Fn, Node, TensorType, Value, contents, ops, uniform
from ....ir.evaluator import compute
from ....ir.rewrite import rewrite
from ....ir.types import INT8, UINT8
from ....passes import graph_pass

_COSTLY = tuple(
    map(ops.Elementwise, (Fn.ERF, Fn.ERFC, Fn.EXP, Fn.LOG, Fn.POW, Fn.SIGMOID, Fn.TANH))
)
_FEWEST = 512  # elements that repay a kernel of their own


@dataclass(frozen=True)
class LookUp(Algorithm):
    """Replaces each byte by the entry that its bits pick from a table of 256."""

    def infer(self, x: TensorType, table: TensorType) -> TensorType:
        return TensorType(table.dtype, x.shape)

    def decompose(self, x: Value, table: Value) -> Value:
        return ops.take(table, ops.cast(x, UINT8), 0)


@dataclass(frozen=True)
class _Function:
    source: Value
    table: Array
    is_costly: bool = False


@graph_pass()
def byte_tables(graph: EntryGraph) -> EntryGraph:
    known: dict[Value, _Function] = {}
    """The keys are values of the old graph, and each function's source is a value of the new."""

    def as_function(old: Value, new: Value) -> _Function | None:
        if old not in known and old.dtype in (INT8, UINT8) and not old.is_constant:
            return _Function(new, np.arange(256, dtype=UINT8).view(old.dtype))
        return known.get(old)

    def tabulated(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        is_lookup = node.op == ops.Gather((0,)) and inputs[0].rank == 1 and inputs[0].is_constant
        if not (node.op.is_pointwise or is_lookup):
            return None
        functions = list(map(as_function, node.inputs, inputs))
        sources = {function.source for function in functions if function}
        if len(sources) != 1 or (source := sources.pop()).shape != node.outputs[0].shape:
            return None
        constant = contents if is_lookup else uniform
        operands = [f.table if f else constant(x) for f, x in zip(functions, inputs, strict=True)]
        if len(arrays := [x for x in operands if x is not None]) < len(operands):
            return None
        arrays = arrays if is_lookup else [*np.broadcast_arrays(*arrays)]
        (table,) = compute(node.op, arrays, node.outputs)
        is_costly = is_lookup or node.op in _COSTLY or any(f and f.is_costly for f in functions)
        known[node.outputs[0]] = _Function(source, table, is_costly)
        is_worth = is_costly and table.dtype in (INT8, UINT8) and not source.type.at_most(_FEWEST)
        return LookUp()(source, ops.constant(table)) if is_worth else None

    return rewrite(graph, tabulated)
