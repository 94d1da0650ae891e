"""Orders the steps of a graph, and groups them into stages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from itertools import groupby

from ..errors import UnsupportedError
from ..ir import Graph, Node, Region, Symbolic, Value, dims, ops
from .aliases import are_unshared, in_place_updates, unreshaped
from .memory import place_entry, place_stage
from .steps import Block, Branch, Call, Check, Copy, Loop, ReadSizes, Stage, Step, View
from .updates import state_updates, temporary_updates, with_late_updates


def plan_calls(graph: Graph) -> Block:
    """A step for each node. Whoever runs it allocates the tensors."""
    return _Scheduler().block(graph.body)


def plan_stages(graph: Graph) -> Block:
    """As few steps as can be: a `Stage` ends only where data decides a size.

    The inputs may be the caller's own arrays, at any alignment, and each result can be handed over:
    it shares memory with no input, weight or other result. A state that is only scattered into, or
    left alone, stays in its memory.
    """
    body = with_late_updates(graph)
    updates, first = state_updates(graph, body), len(body.results) - len(graph.states)
    in_place = temporary_updates(body).union(*updates.values())
    block = _StagingScheduler().block(body, in_place)
    states = {block.results[first + position] for position in updates}
    results = [
        x
        if i - first in updates or (is_unshared and unreshaped(x) not in states)
        else Value(x.type)
        for i, (x, is_unshared) in enumerate(
            zip(block.results, are_unshared(block.results), strict=True)
        )
    ]
    copies = [Copy(x, y) for x, y in zip(block.results, results, strict=True) if x is not y]
    return replace(block, steps=[*block.steps, *copies], results=results)


def plan_entry(graph: Graph) -> Stage:
    """A whole entry point as one stage, which leaves each new state in the memory of the old."""
    body = with_late_updates(graph)
    shaping = _shaping_symbols(body)
    if misfit := next((node for node in body.nodes if not _fits(node, shaping)), None):
        raise UnsupportedError(
            f"{misfit.origin}: a size depends on the data: cut the model before it with outputs="
        )
    in_place = temporary_updates(body).union(*state_updates(graph, body).values())
    return place_entry(body, [old for old, _ in graph.states], in_place)


class _Scheduler:
    def block(self, region: Region, in_place: Set[Node] = frozenset()) -> Block:
        """Each condition is checked as soon as its symbols have values, with all that are ready."""
        waiting = [node.op for node in region.nodes if isinstance(node.op, ops.Require)]
        unbound = {symbol for node in region.nodes for symbol in node.op.defines}
        steps: list[Step] = []

        def check_ready() -> None:
            if ready := [op for op in waiting if unbound.isdisjoint(op.symbols)]:
                steps.append(Check(ready))
                waiting[:] = [op for op in waiting if not unbound.isdisjoint(op.symbols)]

        check_ready()
        for step in self.region_steps(region, in_place):
            steps.append(step)
            if isinstance(step, ReadSizes | Branch | Loop) and step.node.op.defines:
                unbound.difference_update(step.node.op.defines)
                check_ready()
        return Block(region.params, steps, region.results)

    def region_steps(self, region: Region, in_place: Set[Node]) -> Iterator[Step]:
        for node in region.nodes:
            yield from self.node_steps(node, in_place)

    def node_steps(self, node: Node, in_place: Set[Node]) -> Iterator[Step]:
        match op := node.op:
            case ops.Constant() | ops.Require():
                pass
            case ops.Reshape():
                yield View(node)
            case ops.Measure():
                yield ReadSizes(node)
            case ops.Case():
                yield Branch(node, [self.block(branch) for branch in op.branches])
            case ops.While():
                updates = in_place_updates(op.body)
                body = self.block(op.body, set().union(*updates.values()))
                yield Loop(node, self.block(op.condition), body, list(updates))
            case _:
                yield Call(node, node in in_place)


class _StagingScheduler(_Scheduler):
    def region_steps(self, region: Region, in_place: Set[Node]) -> Iterator[Step]:
        shaping = _shaping_symbols(region)
        runs = groupby(region.nodes, lambda node: _fits(node, shaping))
        for fits, group in runs:
            nodes = list(group)
            if fits and not all(map(_is_free, nodes)):
                own, (inputs, outputs) = in_place & {*nodes}, _ends(nodes, region)
                views = _in_memory_of(inputs, nodes, own)
                yield place_stage(nodes, inputs, [x for x in outputs if x not in views], own)
                yield from map(View, views.values())
            else:
                for node in nodes:
                    yield from self.node_steps(node, in_place)


def _fits(node: Node, shaping: Set[Symbolic]) -> bool:
    """Whether it can be in a stage, all of whose sizes are known when the stage starts."""
    op = node.op
    if op.is_control_flow:
        inner = frozenset().union(*map(_shaping_symbols, op.regions))
        nodes = (node for region in op.regions for node in region.nodes)
        return not op.defines and all(_fits(node, inner) for node in nodes)
    return not isinstance(op, ops.Measure) or shaping.isdisjoint(op.names)


def _in_memory_of(
    inputs: Sequence[Value], nodes: Sequence[Node], in_place: Set[Node]
) -> dict[Value, Node]:
    """The values that a stage leaves in its inputs by updating those, and their nodes."""
    found: dict[Value, Node] = {}
    for node in nodes:
        is_update = node in in_place and node.inputs[0] in inputs
        if is_update or (
            (node in in_place or isinstance(node.op, ops.Reshape)) and node.inputs[0] in found
        ):
            found[node.outputs[0]] = node
    return found


def _is_free(node: Node) -> bool:
    """Whether it needs no kernel of its own."""
    return isinstance(node.op, ops.Constant | ops.Require | ops.Reshape)


def _shaping_symbols(region: Region) -> frozenset[Symbolic]:
    """The symbols that end a stage where they are measured.

    One that is the size of no tensor need not, if all that use it are in the same stage: in a
    region that is a single one, or in a check right after it.
    """
    nodes = list(region.walk())
    sizes = dims.symbols(*(n for node in nodes for x in node.outputs for n in x.shape))
    defining = (node.op for node in nodes if node.op.defines)
    if all(isinstance(op, ops.Measure) and sizes.isdisjoint(op.names) for op in defining):
        return frozenset()
    found: set[Symbolic] = set()
    measured: tuple[Symbolic, ...] = ()
    for node in region.nodes:
        if not isinstance(node.op, ops.Measure):
            found |= node.symbols - set(measured if isinstance(node.op, ops.Require) else ())
        measured = node.op.names if isinstance(node.op, ops.Measure) else ()
    return frozenset(found).union(*(dims.symbols(*x.shape) for x in region.results))


def _ends(nodes: Sequence[Node], region: Region) -> tuple[list[Value], list[Value]]:
    """What a run of nodes reads from the rest of its region, and what the rest reads from it."""
    own, reads = set(nodes), dict.fromkeys(x for node in nodes for x in node.reads)
    inputs = [x for x in reads if x.node not in own and not x.made_by(ops.Constant)]
    made = (x for node in nodes if not isinstance(node.op, ops.Constant) for x in node.outputs)
    return inputs, [x for x in made if not own.issuperset(region.readers[x])]
