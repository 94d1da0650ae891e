"""Gives each tensor of an entry point its place, and inserts the copies that remain necessary.

A tensor takes its place when it is made, and gives it back after its last reader. That place is in
an arena if its size is known when the call starts, and else on the heap. The result of an entry
point or of a branch is computed straight into its target. A loop keeps its carried values in the
places of its own results.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import takewhile

from ..ir import Dim, EntryGraph, Node, Region, Symbolic, Value, dims, ops
from .aliases import in_place_updates
from .arena import Arenas, Span
from .schedule import gives_nothing, with_early_checks
from .steps import (
    Allocate,
    Arena,
    Block,
    Borrow,
    Branch,
    Call,
    Check,
    CheckRoom,
    Copy,
    Heap,
    Loop,
    MemoryPlan,
    Move,
    Place,
    ReadSizes,
    Release,
    SetSizes,
    Step,
    open_sizes,
)
from .updates import StateUpdates, state_updates, temporary_updates, with_late_updates


def plan_memory(graph: EntryGraph) -> MemoryPlan:
    body, formulas = _without_computed_measures(graph.body)
    graph = replace(graph, body=body)
    body, old_states = with_late_updates(graph), [old for old, _ in graph.states]
    inputs = body.params[: sum(spec.part_count for spec in graph.inputs)]
    outputs = [Value(x.type) for x in body.results[: len(body.results) - len(old_states)]]
    from_inputs = _symbols(inputs)
    for symbol, formula in formulas.items():
        from_inputs |= {symbol} if dims.symbols(formula) <= from_inputs else set()
    results = [x for x in outputs if not x.type.symbols <= from_inputs]

    updates = state_updates(graph, body)
    updates.in_place.update(temporary_updates(body))
    allocator = _Allocator(_symbols(body.params).union(formulas), updates)
    allocator.places |= {value: Place(value) for value in (*body.params, *outputs)}
    allocator.places |= {value: Place(Heap(is_result=True)) for value in results}
    nodes = with_early_checks(body.nodes)
    steps = [*allocator.steps(nodes, body.results, [*outputs, *old_states], fresh={*outputs})]
    checks = [*takewhile(lambda step: isinstance(step, Check), steps)]
    steps = _with_room_checked(steps[len(checks) :], _symbols(body.results))
    return MemoryPlan(
        inputs,
        graph.states,
        body.params[-1] if graph.is_seeded else None,
        outputs,
        results,
        formulas,
        [step for step in checks if isinstance(step, Check)],
        {Arena(unit): unit * count for unit, count in allocator.arenas.extents.items()},
        steps,
        allocator.places,
    )


def _symbols(values: Iterable[Value]) -> frozenset[Symbolic]:
    return dims.symbols(*(size for value in values for size in value.shape))


def _without_computed_measures(body: Region) -> tuple[Region, dict[Symbolic, Dim]]:
    """Take out each `Measure` that only names a formula of known sizes, as `ops.as_size` does."""
    known, formulas, dropped = {*_symbols(body.params)}, dict[Symbolic, Dim](), set[Node | None]()
    for node in body.nodes:
        if not isinstance(node.op, ops.Measure):
            continue
        (vector,) = node.inputs
        fused = vector.made_by(ops.Fused)
        sizes = (fused.body.results[0] if fused else vector).made_by(ops.Sizes)
        if sizes and sizes.symbols <= known:
            for name, size in zip(node.op.names, sizes.values, strict=True):
                formulas[name] = size if dims.is_signed(name) else dims.maximum(size, 0)
            known.update(node.op.names)
            dropped.add(node)
            if dropped.issuperset(body.readers[vector]):
                dropped.add(vector.node)
    nodes = [node for node in body.nodes if node not in dropped]
    return Region(body.params, nodes, body.results), formulas


def _with_room_checked(steps: list[Step], symbols: Set[Symbolic]) -> list[Step]:
    """Check the room for the results as soon as their sizes are known and have been checked."""
    position = 0
    for i, step in enumerate(steps):
        defines = step.node.op.defines if isinstance(step, ReadSizes | Branch | Loop) else ()
        follows = position == i and isinstance(step, Check | Release)
        if follows or not symbols.isdisjoint(defines):
            position = i + 1
    return [*steps[:position], CheckRoom(), *steps[position:]]


class _Allocator:
    def __init__(self, known: Set[Symbolic], updates: StateUpdates) -> None:
        """`known` has the symbols whose values the call starts with."""
        self._borrowing = {result: Heap() for result in updates.kept}
        """A branch may point these at a state, so they are never released."""
        self.places = {result: Place(heap) for result, heap in self._borrowing.items()}
        self.arenas = Arenas()
        self._spans: dict[Place, Span] = {}
        self._known, self._updates, self._in_place = known, updates, updates.in_place

    def steps(
        self,
        nodes: Sequence[Node],
        results: Sequence[Value],
        targets: Sequence[Value] | None,
        fresh: Set[Value] = frozenset(),
    ) -> Iterator[Step]:
        """Compute the nodes, and bring the results to `targets`, of which `fresh` hold nothing yet.

        Without targets, the results last only until the next step.
        """
        made = {x for node in nodes if not isinstance(node.op, ops.Constant) for x in node.outputs}
        for result, target in zip(results, targets or (), strict=False):
            owner = self._owner(result)
            if target in fresh and owner in made and self._can_hold(target, owner):
                made.remove(owner)
                self.places[owner] = self.places[target]
        last_read = {self._owner(x): node for node in nodes for x in (*node.reads, *node.outputs)}
        kept = {*map(self._owner, results)}
        for node in nodes:
            self._place(*node.reads)
            yield from self._node(node)
            for value in dict.fromkeys(map(self._owner, (*node.reads, *node.outputs))):
                if value in made and value not in kept and last_read[value] is node:
                    yield from self._release(value)
        self._place(*results)
        if targets is not None:
            yield from self._parallel_copy(results, targets, fresh)
        owners = dict.fromkeys(map(self._owner, results))
        yield from self._release(*(value for value in owners if value in made))

    def _owner(self, value: Value) -> Value:
        """Return the value whose memory this one is in."""
        while value.made_by(ops.Reshape) or value in self._in_place:
            value = self._in_place[value] if value in self._in_place else value.operands[0]
        return value

    def _can_hold(self, target: Value, value: Value) -> bool:
        """A loop replaces the memory of what it resizes, and data may decide too large a size."""
        if isinstance(self.places[target].buffer, Heap):
            return not ((loop := value.made_by(ops.While)) and loop.defines)
        return value.type.symbols <= self._known

    def _node(self, node: Node) -> Iterator[Step]:
        op, views = node.op, [x for x in node.outputs if self._owner(x) is not x]
        self.places |= {x: self.places[self._owner(x)] for x in views}
        self._place(*node.outputs)
        match op:
            case ops.Constant() | ops.Reshape():
                pass
            case ops.Require():
                yield Check([op])
            case ops.Measure():
                yield ReadSizes(node)
            case ops.Case():
                yield Branch(node, [self._branch(node, branch) for branch in op.branches])
            case ops.While():
                yield from self._loop(node, op)
            case _:
                for value in () if views else node.outputs:
                    yield from self._allocate(value, like=value)
                if not gives_nothing(node):
                    yield Call(node, bool(views))

    def _branch(self, node: Node, region: Region) -> Block:
        steps: list[Step] = []
        ends = dict(zip(node.outputs, region.results, strict=True))
        for output, state in self._updates.kept.items():
            heap = self._borrowing[output]
            is_own = output in ends and self.places[output].buffer is heap
            if is_own and self._owner(ends[output]) is state:
                steps.append(Borrow(heap, state))
                del ends[output]
        nodes = with_early_checks(region.nodes)
        steps += self.steps(nodes, [*ends.values()], [*ends], fresh={*ends})
        steps.append(SetSizes(open_sizes(node, region.results)))
        return Block(region.params, steps, region.results)

    def _loop(self, node: Node, op: ops.While) -> Iterator[Step]:
        for first, carried in zip(node.inputs, node.outputs, strict=True):
            if carried not in self._in_place:
                yield from self._allocate(carried, like=first)
                yield Copy(first, carried)
        for region in op.regions:
            self.places.update(zip(region.params, self._place(*node.outputs), strict=True))
        chains = in_place_updates(op.body)
        for chain in chains.values():
            self._in_place.update(chain)
        test = [*self.steps(with_early_checks(op.condition.nodes), op.condition.results, None)]

        # A value that changes its size goes to new memory, which then replaces the old.
        resized = {
            carried: self._spare(result, on_heap=True)
            for carried, param, result in zip(
                node.outputs, op.body.params, op.body.results, strict=True
            )
            if not carried.type.symbols.isdisjoint(op.defines) and self._owner(result) is not param
        }
        nodes = with_early_checks(op.body.nodes)
        targets = [resized.get(x, x) for x in node.outputs]
        steps = [*self.steps(nodes, op.body.results, targets, fresh={*resized.values()})]
        for carried, new in resized.items():
            old_heap, new_heap = self.places[carried].buffer, self.places[new].buffer
            assert isinstance(old_heap, Heap) and isinstance(new_heap, Heap)
            steps += [Release(old_heap), Move(new_heap, old_heap)]
        steps.append(SetSizes(open_sizes(node, op.body.results)))
        condition = Block(op.condition.params, test, op.condition.results)
        body = Block(op.body.params, steps, op.body.results)
        copied = [i for i in chains if node.outputs[i] not in self._in_place]
        yield Loop(node, condition, body, copied, self._updates.may_interrupt(node))

    def _parallel_copy(
        self, sources: Sequence[Value], targets: Sequence[Value], fresh: Set[Value]
    ) -> Iterator[Step]:
        """Copy as `a, b = b, a` does: a source in another target's place goes to a spare first.

        All memory is allocated before any target is overwritten, since allocating can fail.
        """
        pairs = zip(sources, targets, strict=True)
        moves = [(a, b) for a, b in pairs if self.places[a] is not self.places[b]]
        overwritten, copies, spares = {self.places[target] for _, target in moves}, [], []
        for source, target in moves:
            if target in fresh:
                yield from self._allocate(target, like=source)
            if self.places[source] in overwritten:
                spares.append(spare := self._spare(source))
                yield from self._allocate(spare, like=source)
                yield Copy(source, spare)
                source = spare
            copies.append(Copy(source, target))
        yield from copies
        yield from self._release(*spares)

    def _spare(self, like: Value, *, on_heap: bool = False) -> Value:
        spare = Value(like.type)
        if on_heap:
            self.places[spare] = Place(Heap())
        self._place(spare)
        return spare

    def _place(self, *values: Value) -> list[Place]:
        for value in values:
            if value in self.places:
                continue
            if value.made_by(ops.Constant):
                self.places[value] = Place(value)
            elif value.type.symbols <= self._known:
                span = self.arenas.take(value.type)
                self.places[value] = Place(Arena(span.unit), span.unit * span.start)
                self._spans[self.places[value]] = span
            else:
                self.places[value] = Place(Heap())
        return [self.places[value] for value in values]

    def _allocate(self, value: Value, *, like: Value) -> Iterator[Step]:
        if not isinstance(heap := self.places[value].buffer, Heap):
            return
        if heap in self._borrowing.values() and value.type.is_static:
            yield Borrow(heap, self._spare(like))  # With fixed shapes, a call never allocates.
        else:
            yield Allocate(heap, like.type.nbytes)

    def _release(self, *values: Value) -> Iterator[Step]:
        for place in map(self.places.__getitem__, values):
            if not isinstance(place.buffer, Heap):
                self.arenas.release(self._spans.pop(place))
            elif place.buffer not in self._borrowing.values():
                yield Release(place.buffer)
