"""Turns state that grows at each call into a buffer with room to spare, which a step writes into.

`appending.py` has the rewrite. The length becomes one more state: a tensor `[length, 0]` without
elements. A call that finds no room fails and leaves no trace, and a session then doubles the buffer
and calls again.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from ..errors import Failure
from ..ir import (
    Builder,
    Dim,
    EntryGraph,
    Node,
    Program,
    Spec,
    State,
    Symbolic,
    TensorType,
    Value,
    dims,
    ops,
)
from ..ir.patterns import Rules, made_by, rule, var
from ..ir.rewrite import Rewriter, rewrite
from ..ir.signature import grouped
from ..ir.types import INT8
from .appending import (
    Appender,
    appended_axis,
    has_entries_like,
    length_marker,
    lengthened,
    lineage,
    resized,
)
from .pipeline import Pass, ProgramPass


@ProgramPass
def caches_in_place(program: Program) -> Program:
    if not program.states:
        return program
    program = program.map(partial(_with_one_size_per_name, program.states)).map(_with_fixed_caches)
    names = (size for state in program.states for size in state.spec.shape if isinstance(size, str))
    for name in dict.fromkeys(names):
        shapes = {i: state.spec.shape for i, state in enumerate(program.states)}
        axes = {i: shape.index(name) for i, shape in shapes.items() if shape.count(name) == 1}
        is_plain = len(axes) == sum(name in shape for shape in shapes.values())
        if is_plain and _grows(program, axes):
            program = _with_capacity(program, name, axes)
    return program


@rule(made_by(ops.CacheUpdate, var("past"), var("new"), var("starts"), name="op"))
def _as_scatter(op: ops.CacheUpdate, past: Value, new: Value, starts: Value) -> Value:
    """cache_update(past, new) → scatter(pad(past), new), which a plan does in the padded copy"""
    return op.write(op.lengthened(past, starts), new, starts)


cache_updates_as_scatters = Pass("cache_updates_as_scatters", Rules(_as_scatter))


def _update(old: Value, new: Value) -> Node | None:
    """The node that makes a state's next value by adding entries to it."""
    while new.made_by(ops.Reshape) and new.operands[0].rank == new.rank:
        sizes = zip(new.operands[0].shape, new.shape, strict=True)
        if any(a != b and (dims.is_static(a) or not dims.is_static(b)) for a, b in sizes):
            return None
        (new,) = new.operands  # it only fixes a dynamic size
    adds = new.made_by(ops.CacheUpdate) or new.made_by(ops.Concat)
    return new.node if adds and new.operands[0] is old else None


def _with_fixed_caches(graph: EntryGraph) -> EntryGraph:
    """A cache of a fixed size takes its new entries and no more. The call checks that they fit."""
    updates = {_update(old, new) for old, new in graph.states if old.type == new.type}

    def written(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if node not in updates or not isinstance(node.op, ops.CacheUpdate):
            return None
        is_fixed = dims.is_static(inputs[0].shape[node.op.axis])
        return ops.conform(node.op.write(*inputs), node.outputs[0].shape) if is_fixed else None

    return rewrite(graph, written) if any(updates) else graph


def _with_one_size_per_name(states: Sequence[State], graph: EntryGraph) -> EntryGraph:
    """A reader gives sizes of their own to an input that only branches read. A state needs none."""
    params = iter(graph.body.params)
    inputs = [(spec, x[0]) for spec, x in grouped(graph.inputs, params) if spec.part_count == 1]
    named: dict[int | str, Dim] = {}
    for spec, x in inputs:
        named = dict(zip(spec.shape, x.shape, strict=False)) | named
    twins: dict[Symbolic, Dim] = {}
    for state, (old, _) in zip(states, graph.states, strict=True):
        for name, size in zip(state.spec.shape, old.shape, strict=True):
            if isinstance(size, Symbolic) and named.setdefault(name, size) != size:
                twins[size] = named[name]
    if not twins or not any(node.op.is_control_flow for node in graph.body.nodes):
        return graph
    return Rewriter(lambda size: dims.substitute(size, twins)).graph(graph)


def _lineage(old: Value, new: Value, axis: int) -> set[Value]:
    """The values that can lie in a state's buffer. Some branches may set the state anew."""
    if (found := lineage(old, new, axis)) is not None:
        return found
    ends = (lineage(old, x, axis) for x in ops.alternatives(new))
    kept = [values for values in ends if values is not None]
    return {new}.union(*kept) if kept and has_entries_like(new, old, axis) else set()


def _grows(program: Program, axes: Mapping[int, int]) -> bool:
    """Whether an entry point appends to these states, and each keeps their lengths together."""
    appends = False
    for graph in program.entries.values():
        ends = [(*graph.states[i], axis) for i, axis in axes.items()]
        lineages = [_lineage(*end) for end in ends]
        length, *others = {old.shape[axis] for old, _, axis in ends}
        if others or not isinstance(length, Symbolic) or not length.is_symbol:
            return False
        if not all(has_entries_like(*end) for end in ends):
            return False
        # Each result of a branch or a loop has a size of its own, so the call compares those.
        are_open = all(lineages) and all(x.node and x.node.op.defines for _, x, _ in ends)
        if len({new.shape[axis] for _, new, axis in ends}) > 1 and not are_open:
            return False
        appends |= any(appended_axis(x) is not None for values in lineages for x in values)
    return appends


def _with_capacity(program: Program, name: str, axes: Mapping[int, int]) -> Program:
    capacity = f"capacity for {name}"

    def roomy(state: State) -> State:
        shape = tuple(capacity if size == name else size for size in state.spec.shape)
        return replace(state, spec=replace(state.spec, shape=shape))

    states = list(map(roomy, program.states))
    states.append(State(Spec(name, INT8, (name, 0)), None, capacity, length_of=capacity))
    grown = program.map(lambda graph: _StateAppender(name, capacity).rewritten(graph, axes))
    return replace(grown, states=tuple(states))


class _StateAppender(Appender):
    def __init__(self, name: str, capacity: str) -> None:
        super().__init__()
        self._name, self._capacity = name, dims.symbol("capacity", unique=True)
        self._is_full = Failure(f"the cache has no room for more of {name!r}", capacity=capacity)

    def rewritten(self, graph: EntryGraph, axes: Mapping[int, int]) -> EntryGraph:
        olds, news = zip(*graph.states, strict=True)
        lineages = {i: _lineage(olds[i], news[i], axis) for i, axis in axes.items()}
        self.axes |= {x: axes[i] for i, values in lineages.items() for x in values}
        self.only_appends = not any(x.made_by(ops.CacheUpdate) for x in self.axes)
        buffers = [*olds]
        for i, axis in axes.items():
            shape = resized(olds[i].shape, axis, self._capacity)
            buffers[i] = Value(TensorType(olds[i].dtype, shape))
        i, axis = next(iter(axes.items()))
        before, after = olds[i].shape[axis], news[i].shape[axis]
        inputs = graph.body.params[: -len(olds)]
        with Builder().active() as builder:
            results = self.inline(graph.body, *inputs, *self.fronts(olds, axes, buffers))
            outputs, states = results[: -len(olds)], results[-len(olds) :]
            for i, axis in axes.items():
                message = f"the states' sizes {self._name!r} differ: name them apart with shapes="
                ops.require_zero(news[i].shape[axis] - after, message)
                if lineages[i] or news[i] is olds[i]:
                    states[i] = self.buffers[news[i]]
                else:  # A prompt sets it whole.
                    states[i] = self.written(buffers[i], axis, after, states[i], ops.sizes(0))
            params = [*inputs, *buffers, Value(TensorType(INT8, (before, 0)))]
            body = builder.finish(params, [*outputs, *states, length_marker(after)])
        return replace(graph, body=body)

    def require_room(self, length: Dim, capacity: Dim) -> None:
        ops.Require(dims.step(length - capacity - 1), self._is_full).emit()

    def buffer_of(self, old: Value, new: Value, axis: int) -> Value:
        """A branch that sets the state anew makes another buffer, so that it can still fail."""
        if self.axes.get(old) == axis:
            return self.buffers[old]
        self.require_room(new.shape[axis], self._capacity)
        return lengthened(new, axis, self._capacity)
