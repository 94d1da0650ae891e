"""Keeps a tensor that grows at the front of a buffer, in branches and loops too.

    longer = concat(x, new)   →   buffer' = scatter(buffer, new, at=len(x))
                                  longer = buffer'[:len(x) + len(new)]

A branch or a loop passes the buffer on. It has to decide the length as before, so it also gives a
tensor `[length, 0]`, which has no elements. The plan does the scatters in place.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ..ir import Dim, Fn, Node, Region, Shape, Symbolic, TensorType, Value, ops
from ..ir.rewrite import Rewriter
from ..ir.tracing import current
from ..ir.types import INT8


def lineage(start: Value, end: Value, axis: int) -> set[Value] | None:
    """The values on the way from `start` to `end`, if each only adds entries to the one before."""
    found: set[Value] = set()

    def leads(first: Value, x: Value) -> bool:
        while x is not first and x not in found:
            if x.node is None or not has_entries_like(x, start, axis):
                return False
            found.add(x)
            position, op = x.node.outputs.index(x), x.node.op
            if isinstance(op, ops.Case):
                return all(leads(first, branch.results[position]) for branch in op.branches)
            if isinstance(op, ops.While):
                if not leads(op.body.params[position], op.body.results[position]):
                    return False
            elif not (isinstance(op, ops.Reshape) or appended_axis(x) == axis):
                return False
            x = x.operands[position]
        return True

    return found if leads(start, end) else None


def appended_axis(x: Value) -> int | None:
    op = x.made_by(ops.Concat) or x.made_by(ops.CacheUpdate)
    return op.axis if op else None


def has_entries_like(x: Value, other: Value, axis: int) -> bool:
    """Whether two shapes differ at most in their length."""
    return x.rank == other.rank and resized(x.shape, axis, 0) == resized(other.shape, axis, 0)


def resized(shape: Shape, axis: int, length: Dim) -> Shape:
    return *shape[:axis], length, *shape[axis + 1 :]


def front(buffer: Value, axis: int, length: Dim) -> Value:
    rank = buffer.rank
    return ops.Slice((0,) * rank, (1,) * rank, resized(buffer.shape, axis, length))(buffer)


def lengthened(x: Value, axis: int, capacity: Dim) -> Value:
    """A new buffer that starts with `x`."""
    zeros = (0,) * x.rank
    return ops.pad(x, zeros, resized(zeros, axis, capacity - x.shape[axis]))


def length_marker(length: Dim) -> Value:
    return ops.full((length, 0), 0, INT8)


class Appender(Rewriter):
    """Subclasses say which values grow, and give the first buffers."""

    def __init__(self) -> None:
        super().__init__()
        self.axes: dict[Value, int] = {}
        """The values of the old graph that lie in a buffer, and the axis on which each grows."""
        self.buffers: dict[Value, Value] = {}
        """The buffer of each of them, in the new graph."""
        self.renamed: dict[Symbolic, Symbolic] = {}
        """The open sizes of the loops that have got others."""
        self.only_appends = True
        """Whether no buffer has a `CacheUpdate`, which may overwrite entries."""

    def buffer_of(self, old: Value, new: Value, axis: int) -> Value:
        """The buffer that a region gives for its result `old`, whose copy is `new`."""
        return self.buffers[old]

    def require_room(self, length: Dim, capacity: Dim) -> None:
        """Check that a buffer is long enough, unless it is known to be."""

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | Sequence[Value] | None:
        op = node.op
        if isinstance(op, ops.Gather) and self.axes.get(node.inputs[0]) in op.axes:
            return self._gather(node.inputs[0], op, inputs[1:])
        axes = {i: self.axes[x] for i, x in enumerate(node.outputs) if x in self.axes}
        if not axes:
            return None
        if isinstance(op, ops.Case):
            results = self._case(op, inputs[0], axes)
        elif isinstance(op, ops.While):
            initial = [
                self.buffers[node.inputs[i]] if i in axes else x for i, x in enumerate(inputs)
            ]
            lengths = [length_marker(inputs[i].shape[axis]) for i, axis in axes.items()]
            results = self.loop(op, axes, [*initial, *lengths])
        else:
            results = [self._appended(node, inputs, axes[0])]
        return self.fronts(node.outputs, axes, results)

    def length(self, old: Value, axis: int) -> Dim:
        return self.retype(old.type).shape[axis]

    def fronts(
        self, old: Sequence[Value], axes: Mapping[int, int], new: Sequence[Value]
    ) -> list[Value]:
        """The copies of the old values. At the positions in `axes`, `new` has their buffers."""
        values = [*new[: len(old)]]
        for i, axis in axes.items():
            self.axes[old[i]], self.buffers[old[i]] = axis, new[i]
            values[i] = front(new[i], axis, self.length(old[i], axis))
        return values

    def carried_types(
        self, op: ops.While, axes: Mapping[int, int], capacities: Sequence[Dim]
    ) -> list[TensorType]:
        """The types of a loop's own values, with buffers at `axes`, and then of their lengths."""
        types = [self.retype(x.type) for x in op.body.params]
        for (i, axis), capacity in zip(axes.items(), capacities, strict=True):
            types.append(TensorType(INT8, (types[i].shape[axis], 0)))
            types[i] = TensorType(types[i].dtype, resized(types[i].shape, axis, capacity))
        return types

    def condition(self, op: ops.While, axes: Mapping[int, int], *carried: Value) -> Value:
        return self.inline(op.condition, *self.fronts(op.condition.params, axes, carried))[0]

    def loop(
        self,
        op: ops.While,
        axes: Mapping[int, int],
        initial: Sequence[Value],
        has_room: Callable[[], Value] | None = None,
    ) -> Sequence[Value]:
        """Run a loop on values of its `carried_types`. It stops early unless it `has_room`."""

        def goes_on(*carried: Value) -> Value:
            own = self.condition(op, axes, *carried)
            return own & has_room() if has_room else own

        def step(*carried: Value) -> list[Value]:
            results = self.inline(op.body, *self.fronts(op.body.params, axes, carried))
            return self._with_buffers(op.body, axes, results)

        types = self.carried_types(op, axes, [initial[i].shape[a] for i, a in axes.items()])
        regions = current().region(goes_on, types), current().region(step, types)
        open_sizes = tuple(self.renamed.get(size, size) for size in op.open_sizes)
        return ops.While(*regions, open_sizes).emit(*initial)

    def _with_buffers(
        self, region: Region, axes: Mapping[int, int], results: Sequence[Value]
    ) -> list[Value]:
        values = [*results]
        for i, axis in axes.items():
            values[i] = self.buffer_of(region.results[i], results[i], axis)
            values.append(length_marker(results[i].shape[axis]))
        return values

    def _case(self, op: ops.Case, index: Value, axes: Mapping[int, int]) -> Sequence[Value]:
        def branch(region: Region) -> Region:
            return current().region(
                lambda: self._with_buffers(region, axes, self.inline(region)), []
            )

        branches = tuple(map(branch, op.branches))
        types = [*map(self.retype, op.results)]
        for i, axis in axes.items():
            types.append(TensorType(INT8, (types[i].shape[axis], 0)))
            types[i] = branches[0].results[i].type
        return ops.Case(branches, tuple(types), op.open_sizes).emit(index)

    def _appended(self, node: Node, inputs: Sequence[Value], axis: int) -> Value:
        buffer, (past, *rest) = self.buffers[node.inputs[0]], inputs
        if isinstance(node.op, ops.Reshape):
            return buffer
        if isinstance(node.op, ops.Concat):
            rest = [ops.concat(rest, axis), ops.sizes(past.shape[axis])]
        written = self.written(buffer, axis, self.length(node.outputs[0], axis), *rest)
        scatter = written.made_by(ops.Scatter)
        assert scatter is not None
        return replace(scatter, appends=self.only_appends)(*written.operands)

    def written(self, buffer: Value, axis: int, length: Dim, new: Value, starts: Value) -> Value:
        self.require_room(length, buffer.shape[axis])
        return ops.CacheUpdate(axis, length).write(buffer, new, starts)

    def _gather(self, x: Value, op: ops.Gather, indices: Sequence[Value]) -> Value:
        """Read the buffer itself, since a gather would first copy its front."""
        clamped, axis = [*indices], self.axes[x]
        position = op.axes.index(axis)
        clamped[position] = Fn.MIN(indices[position], self.length(x, axis) - 1)
        return op(self.buffers[x], *clamped)
