"""Merges input sizes that a model asserts to be equal into one symbol."""

from __future__ import annotations

from dataclasses import replace

from ..errors import AssumptionError
from ..ir import Dim, Graph, Node, Symbolic, Value, dims, ops
from ..ir.rewrite import Rewriter
from ..ir.signature import respecified


def merge_equal_sizes(graph: Graph) -> Graph:
    """The model's inputs then show the rule, and kernels see one symbol where there were two."""
    sizes = [dim for param in graph.body.params for dim in param.shape]
    latest_first = [dim for dim in dict.fromkeys(sizes) if isinstance(dim, Symbolic)][::-1]
    merged: dict[Symbolic, Dim] = {}
    for node in graph.body.nodes:
        if isinstance(node.op, ops.Require):
            if node.op.message.endswith(AssumptionError.ADVICE):
                break  # what follows holds only for the calls that meet the assumption
            zero = dims.substitute(node.op.zero, merged)
            if solution := _solve(zero, latest_first):
                merged = {s: dims.substitute(d, solution) for s, d in merged.items()} | solution
    if not merged:
        return graph
    graph = _Merger(merged).graph(graph)
    return replace(
        graph,
        inputs=respecified(graph.inputs, graph.body.params),
        outputs=respecified(graph.outputs, graph.body.results),
    )


def _solve(zero: Dim, candidates: list[Symbolic]) -> dict[Symbolic, Dim] | None:
    present = dims.symbols(zero)
    for symbol in (candidate for candidate in candidates if candidate in present):
        for value in (symbol - zero, symbol + zero):
            if value in candidates or (isinstance(value, int) and value >= 0):
                return {symbol: value}
    return None


class _Merger(Rewriter):
    def replace(self, node: Node, inputs: tuple[Value, ...]) -> list[Value] | None:
        is_met = isinstance(node.op, ops.Require) and dims.substitute(node.op.zero, self.sizes) == 0
        return [] if is_met else None
