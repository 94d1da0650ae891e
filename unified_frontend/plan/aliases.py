"""Alias analysis: which tensors may be updated in place."""

from __future__ import annotations

from typing import TypeAlias

from ..ir import Node, Region, Value, ops

Chain: TypeAlias = dict[Value, Value]
"""Results of scatters, branches and loops in order, each with the value whose memory it takes."""


def unreshaped(value: Value) -> Value:
    while value.made_by(ops.Reshape):
        (value,) = value.operands
    return value


def is_fresh(value: Value) -> bool:
    """Whether a kernel wrote it, so that it is no alias of an input or a constant."""
    node = unreshaped(value).node
    return node is not None and not (node.op.may_alias or isinstance(node.op, ops.Constant))


def in_place_updates(body: Region) -> dict[int, Chain]:
    """For each carried value of a loop that only scatters change, the way through its body."""
    pairs = enumerate(zip(body.params, body.results, strict=True))
    chains = ((i, inner_chain(body, old, new)) for i, (old, new) in pairs)
    return {i: chain for i, chain in chains if chain and scatters(chain)}


def scatters(chain: Chain) -> list[ops.Scatter]:
    return [op for x in chain if (op := x.made_by(ops.Scatter))]


def only_appends(chain: Chain) -> bool:
    return all(op.appends for op in scatters(chain))


def update_chain(body: Region, old: Value, new: Value) -> Chain | None:
    """The updates that lead from one value to another, if each may write in place."""
    chain: Chain = {}
    while old is not new:
        updates = ((node, _update(node, old)) for node in body.readers[old] if node)
        allowed = (x for node, x in updates if x and may_update(body, node, old, x))
        if (update := next(allowed, None)) is None:
            return None
        chain |= update
        old = next(iter(update))
    return chain


def inner_chain(region: Region, old: Value, new: Value) -> Chain | None:
    """The chain to a result of a branch or of a loop's body, of which no other is an alias."""
    return None if _is_shared(region, new) else update_chain(region, old, new)


def may_update(body: Region, node: Node, old: Value, chain: Chain) -> bool:
    """Whether nothing needs `old` after the node, or else it leaves the old entries alone."""
    is_last = body.readers[old][-1] is node and not _is_shared(body, old)
    return is_last or (bool(scatters(chain)) and only_appends(chain))


def _update(node: Node, old: Value) -> Chain | None:
    """The result that a node can leave in the memory of `old`, and then those in its regions."""
    if overwrites(node, old):
        return {node.outputs[0]: old}
    if isinstance(node.op, ops.While) and node.reads.count(old) == node.inputs.count(old) == 1:
        body, i = node.op.body, node.inputs.index(old)
        inner = inner_chain(body, body.params[i], body.results[i])
        return None if inner is None else {node.outputs[i]: old, **inner}
    if isinstance(node.op, ops.Case):
        for i, result in enumerate(node.outputs):
            chains = [
                inner_chain(x, old, x.results[i])
                for x in node.op.branches
                if result.type == old.type
            ]
            if chains and None not in chains:
                return {result: old} | {a: b for x in chains if x for a, b in x.items()}
    return None


def _is_shared(body: Region, value: Value) -> bool:
    return any(node is None or node.op.may_alias for node in body.readers[value][:-1])


def overwrites(node: Node, value: Value) -> bool:
    """Whether the node is a scatter that could leave its result in the memory of `value`."""
    is_single_scatter = isinstance(node.op, ops.Scatter) and len(node.outputs) == 1
    return is_single_scatter and node.inputs[0] is value and node.reads.count(value) == 1
