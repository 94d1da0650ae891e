"""Gives a graph more parameters: its weights, or the counter of its random operators."""

from __future__ import annotations

from dataclasses import replace

from ..ir import EntryGraph, Node, Region, Value, ops
from ..ir.rewrite import Rewriter, rewrite
from .pipeline import graph_pass


@graph_pass()
def weights_as_parameters(graph: EntryGraph) -> EntryGraph:
    """Give the body one more parameter for each weight, so that no pass can fold it."""
    body = graph.body
    weights = {
        node: node.op
        for node in body.nodes
        if isinstance(node.op, ops.Constant) and node.op.name and node.op not in graph.pinned
    }
    params = [*body.params, *(node.outputs[0] for node in weights)]
    nodes = [node for node in body.nodes if node not in weights]
    opened = Region(params, nodes, body.results)
    return Rewriter().graph(replace(graph, body=opened, weight_params=tuple(weights.values())))


@graph_pass()
def seed_from_caller(graph: EntryGraph) -> EntryGraph:
    """Have random operators draw from a counter that the caller passes."""
    if not any(isinstance(node.op, ops.RandomKey) for node in graph.body.walk()):
        return graph
    counter, body = Value(ops.RandomKey().infer()), graph.body

    def seeded(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        return node.op(counter) if isinstance(node.op, ops.RandomKey) else None

    opened = Region([*body.params, counter], body.nodes, body.results)
    return rewrite(replace(graph, body=opened, is_seeded=True), seeded)
