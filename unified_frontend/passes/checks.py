"""Turns checks on data into checks on sizes, which the host makes."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import EntryGraph, Fn, Node, Value, dims, ops
from ..ir.rewrite import Rewriter
from ..ir.tracing import current
from ..ir.types import INT64
from .pipeline import graph_pass


def checks_only_sizes(node: Node) -> bool:
    return not isinstance(node.op, ops.Check)


@graph_pass(ensures=[checks_only_sizes])
def checks_as_sizes(graph: EntryGraph) -> EntryGraph:
    """Turn each condition on data into one on a size, since only the host can fail a call.

    A shape that comes from data gets one more condition: that it can be allocated.
    """
    operators = [node.op for node in graph.body.walk()]
    measured = {symbol for op in operators if isinstance(op, ops.Measure) for symbol in op.names}

    class Checker(Rewriter):
        def replace(self, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
            if not isinstance(node.op, ops.Check):
                if _may_grow(node) and measured & dims.symbols(*node.outputs[0].shape):
                    ops.require_countable(node.outputs[0].shape)
                return None
            if (conditions := current().facts.conditions).get(inputs[0]):
                return []  # each layer of a decoder checks the same positions
            conditions[inputs[0]] = True
            held = ops.reduce(ops.cast(inputs[0], "int8"), Fn.AND, keep=True)
            holds = current().fresh_symbol(signed=True)
            ops.Measure((holds,)).emit(ops.reshape(ops.cast(held & 1, INT64), [1]))
            return ops.Require(1 - holds, node.op.failure).emit()

    has_checks = any(isinstance(op, ops.Check) for op in operators)
    return Checker().graph(graph) if measured or has_checks else graph


def _may_grow(node: Node) -> bool:
    if len(node.outputs) != 1 or node.op.defines or isinstance(node.op, ops.Transpose | ops.Reduce):
        return False
    return all(x.shape != node.outputs[0].shape for x in node.inputs)
