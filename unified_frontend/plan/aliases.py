"""Alias analysis: which tensors may be updated in place."""

from __future__ import annotations

from ..ir import Node, Region, Value, ops


def unreshaped(value: Value) -> Value:
    while value.made_by(ops.Reshape):
        (value,) = value.operands
    return value


def is_fresh(value: Value) -> bool:
    """Whether a kernel wrote it, so that it is no alias of an input or a constant."""
    node = unreshaped(value).node
    return node is not None and not (node.op.may_alias or isinstance(node.op, ops.Constant))


def in_place_updates(body: Region) -> dict[int, list[Node]]:
    """For each carried value of a loop that only scatters change, those scatters in order."""
    pairs = enumerate(zip(body.params, body.results, strict=True))
    chains = ((i, update_chain(body, old, new), new) for i, (old, new) in pairs)
    return {i: chain for i, chain, new in chains if chain and not _is_shared(body, new)}


def update_chain(body: Region, old: Value, new: Value) -> list[Node] | None:
    """The scatters that lead from one value to another, if each is the last to read its operand."""
    chain: list[Node] = []
    while old is not new:
        last = body.readers[old][-1] if body.readers[old] else None
        if last is None or _is_shared(body, old) or not overwrites(last, old):
            return None
        chain.append(last)
        (old,) = last.outputs
    return chain


def _is_shared(body: Region, value: Value) -> bool:
    return any(node is None or node.op.may_alias for node in body.readers[value][:-1])


def overwrites(node: Node, value: Value) -> bool:
    """Whether the node is a scatter that could leave its result in the memory of `value`."""
    is_single_scatter = isinstance(node.op, ops.Scatter) and len(node.outputs) == 1
    return is_single_scatter and node.inputs[0] is value and node.reads.count(value) == 1
