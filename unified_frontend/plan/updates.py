"""Decides which scatters of an entry point write in place: into its state, or into a temporary.

A call that fails must leave the state as it was. So a state is updated in place only after every
check, unless the update merely appends.
"""

from __future__ import annotations

import functools
from collections.abc import Set
from dataclasses import dataclass, field

from ..ir import EntryGraph, Node, Region, Symbolic, Value, dims, ops
from ..ir.trip_counts import trip_count
from .aliases import (
    Chain,
    inner_chain,
    is_fresh,
    may_update,
    only_appends,
    overwrites,
    unreshaped,
    update_chain,
)

_FEW_STEPS = 128  # of a loop that need not be interruptible, such as one over a model's layers


def with_late_updates(graph: EntryGraph) -> Region:
    """The body, with each update of a state after the checks, and after the old value's readers."""
    body, checks = graph.body, _failing(graph.body) if graph.states else []
    nodes = list(body.nodes)
    for old, _ in graph.states:
        readers = [node for node in body.readers[old] if node]
        for update in (node for node in readers if overwrites(node, old)):
            if not only_appends({update.outputs[0]: old}):
                nodes = _after(nodes, update, {*readers, *checks} - {update})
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
        return not is_one_operator(node) and (_may_fail(node) or _may_fail_inside(node))

    return list(filter(can_fail, body.nodes))


def _may_fail(node: Node) -> bool:
    return node.op.has_effect or bool(node.op.defines) or isinstance(node.op, ops.While)


def _may_fail_inside(node: Node) -> bool:
    inner = (x for region in node.op.regions for x in region.nodes if not is_one_operator(x))
    return any(_may_fail(x) or _may_fail_inside(x) for x in inner)


def is_one_operator(node: Node) -> bool:
    return isinstance(node.op, ops.While) and node.op.is_one_operator


@dataclass(frozen=True)
class StateUpdates:
    """How an entry point changes its states where they lie."""

    in_place: Chain = field(default_factory=dict)
    kept: dict[Value, Value] = field(default_factory=dict)
    """The results of a `Case` that stay in a state in only some branches, and those states."""
    uninterrupted: set[Node] = field(default_factory=set)
    """The loops that overwrite a state."""

    def may_interrupt(self, loop: Node) -> bool:
        return loop not in self.uninterrupted and not is_one_operator(loop)


def state_updates(graph: EntryGraph, body: Region) -> StateUpdates:
    updates, overwriting = StateUpdates(), _Overwriting(body)
    for old, new in graph.states:
        chain = update_chain(body, old, new)
        if is_partial := chain is None:
            chain = _in_some_branches(body, old, unreshaped(new))
        if not chain:
            continue
        if not only_appends(chain):
            if not overwriting.is_final(body, chain):
                continue
            updates.uninterrupted.update(x.node for x in chain if x.node and x.made_by(ops.While))
        if is_partial:
            updates.kept[unreshaped(new)] = chain.pop(unreshaped(new))
        updates.in_place.update(chain)
    return updates


def _in_some_branches(body: Region, old: Value, new: Value) -> Chain | None:
    """The chain through the branches that pass a state on or update it. The others replace it."""
    op = new.made_by(ops.Case)
    if op is None or new.node is None:
        return None
    ends = [*zip(op.branches, ops.alternatives(new), strict=True)]
    chain = {new: old} if any(unreshaped(x) is old for _, x in ends) else {}
    for branch, x in ends:
        if (inner := inner_chain(branch, old, x)) and may_update(body, new.node, old, inner):
            chain |= {new: old, **inner}
    return chain


class _Overwriting:
    def __init__(self, body: Region) -> None:
        self._failing = functools.cache(_failing)
        filled = (x for x in body.results if 0 not in x.shape)
        self._sizes_with_room = dims.symbols(*(size for x in filled for size in x.shape))
        """The room for these is checked once they are known."""

    def is_final(self, region: Region, chain: Chain) -> bool:
        """Whether nothing in a region can fail once a scatter of the chain has run."""
        if not (failing := self._failing(region)):
            return True
        updates = {x.node for x in chain}
        first = next((node for node in region.nodes if node in updates), None)
        if first is None or region.nodes.index(first) > region.nodes.index(failing[-1]):
            return True
        if first is not failing[-1] or not self._sizes_with_room.isdisjoint(first.op.defines):
            return False
        if isinstance(first.op, ops.Case):
            return all(self.is_final(x, chain) for x in first.op.branches)
        count = trip_count(first)
        return isinstance(count, int) and count <= _FEW_STEPS and not _may_fail_inside(first)


def temporary_updates(body: Region) -> Chain:
    """The scatters that are the only reader of a tensor that a kernel wrote."""

    def is_spent(value: Value, node: Node) -> bool:
        return is_fresh(value) and not value.made_by(ops.Reshape) and body.readers[value] == [node]

    return {
        n.outputs[0]: n.inputs[0]
        for n in body.nodes
        if n.inputs and overwrites(n, n.inputs[0]) and is_spent(n.inputs[0], n)
    }
