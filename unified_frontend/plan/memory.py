"""Gives each tensor of a stage its place, and inserts the copies that remain necessary.

A tensor takes its place in an arena when it is made, and gives it back after its last reader. A
stage's output is written straight to the caller's buffer. A loop keeps its carried values in the
places of its own results.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set

from ..ir import Node, Region, Value, ops
from .aliases import in_place_updates
from .arena import Arenas, Span
from .steps import Arena, Block, Branch, Call, Check, Copy, Loop, Place, ReadSizes, Stage, Step


def place_stage(
    nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value], in_place: Set[Node]
) -> Stage:
    """Conditions on sizes from outside are left out, since the caller checks them earlier."""
    allocator, targets = _Allocator(in_place), [Value(value.type) for value in outputs]
    allocator.places |= {target: Place(x) for x, target in zip(outputs, targets, strict=True)}
    _, own = _split_checks(nodes)
    return allocator.stage(inputs, outputs, own, outputs, targets)


def place_entry(body: Region, states: Sequence[Value], in_place: Set[Node]) -> Stage:
    """The last results go to `states`, which are among the inputs, and the others to outputs."""
    allocator = _Allocator(in_place)
    outputs = [Value(x.type) for x in body.results[: len(body.results) - len(states)]]
    allocator.places |= {value: Place(value) for value in outputs}
    early, own = _split_checks(body.nodes)
    return allocator.stage(body.params, outputs, early + own, body.results, [*outputs, *states])


def _split_checks(nodes: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The conditions on sizes from outside, and the other nodes."""
    measured = {symbol for node in nodes for symbol in node.op.defines}
    early = [
        n for n in nodes if isinstance(n.op, ops.Require) and measured.isdisjoint(n.op.symbols)
    ]
    skipped = set(early)
    return early, [node for node in nodes if node not in skipped]


class _Allocator:
    def __init__(self, in_place: Set[Node]) -> None:
        self.places: dict[Value, Place] = {}
        self.arenas = Arenas()
        self._spans: dict[Place, Span] = {}
        self._in_place = set(in_place)

    def stage(
        self,
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        nodes: Sequence[Node],
        results: Sequence[Value],
        targets: Sequence[Value],
    ) -> Stage:
        """The first targets stand for the outputs, into which their results are computed."""
        self.places |= {value: Place(value) for value in inputs}
        made = {x for node in nodes if not isinstance(node.op, ops.Constant) for x in node.outputs}
        for value, target in zip(results, targets[: len(outputs)], strict=False):
            if (owner := self.owner(value)) in made:
                self.places.setdefault(owner, self.places[target])
        steps = list(self.steps(nodes, results, targets))
        sizes = {Arena(unit): unit * count for unit, count in self.arenas.extents.items()}
        return Stage(inputs, outputs, steps, self.places, sizes)

    def owner(self, value: Value) -> Value:
        """The value whose memory this one is in."""
        while value.made_by(ops.Reshape) or value.node in self._in_place:
            value = value.operands[0]
        return value

    def steps(
        self, nodes: Sequence[Node], results: Sequence[Value], targets: Sequence[Value] | None
    ) -> Iterator[Step]:
        """Compute the nodes, and copy the results to `targets`.

        Without targets, the results last only until the next step.
        """
        last_read = {self.owner(x): node for node in nodes for x in (*node.reads, *node.outputs)}
        kept, live = set(map(self.owner, results)), set[Value]()
        for node in nodes:
            if not isinstance(node.op, ops.Constant):
                live.update(x for x in node.outputs if self.owner(x) is x)
            self._place(*node.reads)
            yield from self._node(node)
            for value in dict.fromkeys(map(self.owner, (*node.reads, *node.outputs))):
                if value in live and value not in kept and last_read[value] is node:
                    self._release(value)
        self._place(*results)
        if targets is not None:
            yield from self._parallel_copy(results, targets)
        self._release(*(live & kept))

    def _node(self, node: Node) -> Iterator[Step]:
        op = node.op
        if isinstance(op, ops.Reshape) or node in self._in_place:
            self.places[node.outputs[0]] = self.places[node.inputs[0]]
        self._place(*node.outputs)
        match op:
            case ops.Constant() | ops.Reshape():
                pass
            case ops.Require():
                yield Check([op])
            case ops.Measure():
                yield ReadSizes(node)
            case ops.Case():
                yield Branch(node, [self._block(branch, node.outputs) for branch in op.branches])
            case ops.While():
                yield from self._loop(node, op)
            case _:
                yield Call(node, node in self._in_place)

    def _loop(self, node: Node, op: ops.While) -> Iterator[Step]:
        yield from map(Copy, node.inputs, node.outputs)
        for region in op.regions:
            self.places.update(zip(region.params, self._place(*node.outputs), strict=True))
        updates = in_place_updates(op.body)
        self._in_place.update(*updates.values())
        condition, body = self._block(op.condition, None), self._block(op.body, node.outputs)
        yield Loop(node, condition, body, list(updates))

    def _block(self, region: Region, targets: Sequence[Value] | None) -> Block:
        steps = list(self.steps(region.nodes, region.results, targets))
        return Block(region.params, steps, region.results)

    def _parallel_copy(self, sources: Sequence[Value], targets: Sequence[Value]) -> Iterator[Copy]:
        """As in `a, b = b, a`: a source in the place of another target goes to a spare first."""
        overwritten, copies, spares = self._place(*targets), [], []
        for source, target in zip(sources, targets, strict=True):
            if self.places[source] is self.places[target]:
                continue
            if self.places[source] in overwritten:
                spares.append(spare := Value(source.type))
                self._place(spare)
                yield Copy(source, spare)
                source = spare
            copies.append(Copy(source, target))
        yield from copies
        self._release(*spares)

    def _place(self, *values: Value) -> list[Place]:
        for value in values:
            if value in self.places:
                continue
            if value.made_by(ops.Constant):
                self.places[value] = Place(value)
            else:
                span = self.arenas.take(value.type)
                self.places[value] = Place(Arena(span.unit), span.unit * span.start)
                self._spans[self.places[value]] = span
        return [self.places[value] for value in values]

    def _release(self, *values: Value) -> None:
        for value in values:
            if span := self._spans.pop(self.places[value], None):
                self.arenas.release(span)
