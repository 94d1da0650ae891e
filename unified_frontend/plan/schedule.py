"""Orders the steps of a graph, for a virtual machine that allocates the tensors itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

from ..ir import EntryGraph, Node, Region, Symbolic, ops
from .aliases import in_place_updates
from .steps import Block, Branch, Call, Check, Loop, ReadSizes, Step, View
from .updates import StateUpdates, state_updates, with_late_updates


def plan_calls(graph: EntryGraph, *, owns_state: bool = False) -> Block:
    """Plan a step for each node. With `owns_state`, scatters may overwrite the states."""
    if not owns_state:
        return _block(graph.body, StateUpdates())
    body = with_late_updates(graph)
    return _block(body, state_updates(graph, body))


def with_early_checks(nodes: Sequence[Node]) -> list[Node]:
    """Move each condition on sizes to where the last of its symbols gets its value."""
    positions: dict[Symbolic, int] = {}
    checks: dict[int, list[Node]] = defaultdict(list)
    others: list[Node] = []
    for node in nodes:
        if isinstance(node.op, ops.Require):
            checks[max((positions.get(x, 0) for x in node.op.symbols), default=0)].append(node)
        else:
            others.append(node)
            positions |= dict.fromkeys(node.op.defines, len(others))
    later = (x for position, node in enumerate(others, 1) for x in (node, *checks[position]))
    return [*checks[0], *later]


def gives_nothing(node: Node) -> bool:
    """Whether all its results are always empty, so that it needs no kernel."""
    return all(0 in value.shape for value in node.outputs)


def _block(region: Region, updates: StateUpdates) -> Block:
    steps: list[Step] = []
    runs = groupby(with_early_checks(region.nodes), lambda node: isinstance(node.op, ops.Require))
    for are_checks, nodes in runs:
        if are_checks:
            steps.append(Check([node.op for node in nodes if isinstance(node.op, ops.Require)]))
        else:
            steps += (step for node in nodes for step in _steps(node, updates))
    return Block(region.params, steps, region.results)


def _steps(node: Node, updates: StateUpdates) -> Iterator[Step]:
    match op := node.op:
        case ops.Constant():
            pass
        case ops.Reshape():
            yield View(node)
        case ops.Measure():
            yield ReadSizes(node)
        case ops.Case():
            yield Branch(node, [_block(branch, updates) for branch in op.branches])
        case ops.While():
            chains = in_place_updates(op.body)
            copied = [i for i in chains if node.outputs[i] not in updates.in_place]
            for chain in chains.values():
                updates.in_place.update(chain)
            blocks = _block(op.condition, updates), _block(op.body, updates)
            yield Loop(node, *blocks, copied, updates.may_interrupt(node))
        case _ if not gives_nothing(node):
            yield Call(node, node.outputs[0] in updates.in_place)
