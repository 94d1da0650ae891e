"""Turns state that grows at each call into a buffer with room to spare, which a step writes into.

    present = concat(past, new)   →   buffer' = scatter(buffer, new, at=length)
                                      present = buffer'[:length + len(new)]

The length becomes one more state: a tensor `[length, 0]` without elements. A call that finds no
room fails before it has changed anything, and a session then doubles the buffer and calls again.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ..errors import Failure
from ..ir import (
    Builder,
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
from ..ir.types import INT8
from .pipeline import Pass, ProgramPass


@ProgramPass
def caches_in_place(program: Program) -> Program:
    if not program.states:
        return program
    program = program.map(_with_fixed_caches)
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


def _appending(old: Value, new: Value, axis: int) -> Node | None:
    node = _update(old, new)
    op = node.op if node else None
    return node if isinstance(op, ops.Concat | ops.CacheUpdate) and op.axis == axis else None


def _grows(program: Program, axes: Mapping[int, int]) -> bool:
    """Whether an entry point appends to these states, and each keeps their lengths together."""
    appends = False
    for graph in program.entries.values():
        ends = [(*graph.states[i], axis) for i, axis in axes.items()]
        (length, _), *others = {(old.shape[axis], new.shape[axis]) for old, new, axis in ends}
        if others or not isinstance(length, Symbolic) or not length.is_symbol:
            return False
        changes = (old.shape[a] != new.shape[a] for old, new, _ in ends for a in range(old.rank))
        if sum(changes) > sum(old.shape[axis] != new.shape[axis] for old, new, axis in ends):
            return False
        appends |= any(_appending(*end) for end in ends)
    return appends


def _with_capacity(program: Program, name: str, axes: Mapping[int, int]) -> Program:
    capacity = f"capacity for {name}"

    def roomy(state: State) -> State:
        shape = tuple(capacity if size == name else size for size in state.spec.shape)
        return replace(state, spec=replace(state.spec, shape=shape))

    states = list(map(roomy, program.states))
    states.append(State(Spec(name, INT8, (name, 0)), None, capacity, length_of=capacity))
    is_full = Failure(f"the cache has no room for more of {name!r}", capacity=capacity)
    grown = program.map(lambda graph: _Appender(graph, axes, is_full).rewritten())
    return replace(grown, states=tuple(states))


class _Appender(Rewriter):
    def __init__(self, graph: EntryGraph, axes: Mapping[int, int], is_full: Failure) -> None:
        super().__init__()
        self.old, self.axes, self.is_full = graph, axes, is_full
        self.capacity = dims.symbol("capacity", unique=True)
        self.buffers: dict[int, Value] = {}
        """Each state's buffer as it is so far, by the state's position."""
        appending = {i: _appending(*graph.states[i], axis) for i, axis in axes.items()}
        self.updates = {node: i for i, node in appending.items() if node}

    def rewritten(self) -> EntryGraph:
        graph, axes = self.old, self.axes
        params, first = list(graph.body.params), sum(spec.part_count for spec in graph.inputs)
        returned = len(graph.body.results) - len(graph.states)
        i, axis = next(iter(axes.items()))
        before, after = (value.shape[axis] for value in graph.states[i])
        with Builder().active() as builder:
            arguments = params.copy()
            for i, axis in axes.items():
                old = params[first + i]
                shape = (*old.shape[:axis], self.capacity, *old.shape[axis + 1 :])
                params[first + i] = self.buffers[i] = Value(TensorType(old.dtype, shape))
                arguments[first + i] = self._filled(i, before)
            results = self.inline(graph.body, *arguments)
            for i in axes:
                old, new = graph.states[i]
                if new is not old and i not in self.updates.values():  # a prompt sets it whole
                    self._write(i, results[returned + i], ops.sizes(0), after)
                results[returned + i] = self.buffers[i]
            params.append(Value(TensorType(INT8, (before, 0))))
            body = builder.finish(params, [*results, ops.full((after, 0), 0, INT8)])
        appended = {i for node, i in self.updates.items() if isinstance(node.op, ops.Concat)}
        return replace(graph, body=body, appended=graph.appended | appended)

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if (i := self.updates.get(node)) is None:
            return None
        axis, (past, *rest) = self.axes[i], inputs
        length = node.outputs[0].shape[axis]
        if isinstance(node.op, ops.Concat):
            return self._write(i, ops.concat(rest, axis), ops.sizes(past.shape[axis]), length)
        new, starts = rest
        return self._write(i, new, starts, length)

    def _write(self, i: int, new: Value, starts: Value, length: dims.Dim) -> Value:
        self.buffers[i] = ops.CacheUpdate(self.axes[i], length).write(self.buffers[i], new, starts)
        return self._filled(i, length)

    def _filled(self, i: int, length: dims.Dim) -> Value:
        ops.Require(dims.step(length - self.capacity - 1), self.is_full).emit()
        buffer, shape = self.buffers[i], [*self.buffers[i].shape]
        shape[self.axes[i]] = length
        return ops.Slice((0,) * buffer.rank, (1,) * buffer.rank, tuple(shape))(buffer)
