"""Tells attention where it can skip masked keys and values without looking for NaN in them."""

from __future__ import annotations

from dataclasses import replace

from ....ir import EntryGraph, Finite, Node, Value, ops
from ....ir.rewrite import rewrite
from ....passes import graph_pass


@graph_pass()
def trust_masked_keys(graph: EntryGraph) -> EntryGraph:
    """Skip the search for NaN among masked keys, with `finite_math` or in a carried KV cache.

    Such a cache holds only what the model has put there, and is too long to search at each token.
    """
    states = {value for pair in graph.states for value in pair}

    def is_state(x: Value) -> bool:
        while x not in states and x.node and (x.node.op.is_view or x.made_by(ops.Cast)):
            x = x.operands[0]
        return x in states

    def trusted(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if not isinstance(node.op, ops.Attention):
            return None
        is_finite = graph.finite is Finite.EVERYWHERE or all(map(is_state, node.inputs[1:3]))
        return replace(node.op, hides_finite=True)(*inputs) if is_finite else None

    return rewrite(graph, trusted) if states or graph.finite else graph
