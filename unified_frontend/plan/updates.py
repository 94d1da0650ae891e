"""Decides which scatters of an entry point write in place: into its state, or into a temporary.

A call that fails must leave the state as it was. So a state is updated in place only after every
check, unless the update merely appends.
"""

from __future__ import annotations

from collections.abc import Set

from ..ir import EntryGraph, Node, Region, Symbolic, Value, ops
from .aliases import is_fresh, overwrites, update_chain


def with_late_updates(graph: EntryGraph) -> Region:
    """The body, with each update of a state after the checks, and after the old value's readers."""
    body, checks = graph.body, _failing(graph.body) if graph.states else []
    nodes = list(body.nodes)
    for position, (old, _) in enumerate(graph.states):
        readers = [node for node in body.readers[old] if node]
        for update in (node for node in readers if overwrites(node, old)):
            earlier = {*readers, *(() if position in graph.appended else checks)} - {update}
            nodes = _after(nodes, update, earlier)
    return body if nodes == [*body.nodes] else Region(body.params, nodes, body.results)


def _after(nodes: list[Node], update: Node, earlier: Set[Node]) -> list[Node]:
    """Move an update and what depends on it past some nodes, unless one of those depends on it."""
    start = nodes.index(update)
    end = max((i + 1 for i, node in enumerate(nodes) if node in earlier), default=0)
    moved, symbols = {update: None}, set[Symbolic]()
    for node in nodes[start + 1 : end]:
        if any(x.node in moved for x in node.reads) or not symbols.isdisjoint(node.symbols):
            moved[node] = None
            symbols.update(node.op.defines)
    if end <= start or not earlier.isdisjoint(moved):
        return nodes
    return [*(node for node in nodes[:end] if node not in moved), *moved, *nodes[end:]]


def _failing(body: Region) -> list[Node]:
    """List the nodes that can fail a call. Conditions on the inputs' sizes are checked first.

    A loop can be interrupted, and a size that data decides may exceed the room for a result.
    """
    measured = {symbol for node in body.nodes for symbol in node.op.defines}

    def can_fail(node: Node) -> bool:
        if isinstance(node.op, ops.Require):
            return not measured.isdisjoint(node.op.symbols)
        inner = [node, *(each for region in node.op.regions for each in region.walk())]
        return any(x.op.has_effect or x.op.defines or isinstance(x.op, ops.While) for x in inner)

    return list(filter(can_fail, body.nodes))


def state_updates(graph: EntryGraph, body: Region) -> dict[int, list[Node]]:
    """For each state that stays in its own memory, the scatters that change it, if any."""
    if not graph.states:
        return {}
    order = {node: position for position, node in enumerate(body.nodes)}
    last_check = max(map(order.__getitem__, _failing(body)), default=-1)
    updates = {}
    for position, (old, new) in enumerate(graph.states):
        chain = update_chain(body, old, new)
        if chain is not None and (
            not chain or position in graph.appended or order[chain[0]] > last_check
        ):
            updates[position] = chain
    return updates


def temporary_updates(body: Region) -> set[Node]:
    """The scatters that are the only reader of a tensor that a kernel wrote."""

    def is_spent(value: Value, node: Node) -> bool:
        return is_fresh(value) and not value.made_by(ops.Reshape) and body.readers[value] == [node]

    return {
        n
        for n in body.nodes
        if n.inputs and overwrites(n, n.inputs[0]) and is_spent(n.inputs[0], n)
    }
