"""A fused group of nodes while its kernel is written: the formulas of its values, and its loops."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import cast

from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import (
    Element,
    Expr,
    Index,
    Int,
    P,
    Point,
    Position,
    ceil_divided,
    divided,
    int64,
    is_int,
    lanes,
    least,
    ravel,
)
from ....codegen.formulas import Formula, broadcast_index, reshaped_index
from ....codegen.kernel import Kernel, Memory, Parallel
from ....ir import Dim, Node, Value, ops, types, uniform
from ..processor import Cpu
from ..rewrites.fusion import LARGEST_KERNEL
from .approximations import VECTOR_FUNCTIONS
from .intrinsics import with_intrinsics


class Group:
    def __init__(self, op: ops.Fused, cpu: Cpu) -> None:
        self.cpu, self.anchor, self.streams = cpu, op.anchor, op.streams
        self.nodes, (self.result,) = op.body.nodes, op.body.results
        self.kernel = Kernel([self.result.type], threaded=cpu.threaded)
        (self.output,) = self.kernel.outputs
        is_vectorized = cpu.has_vectors and all(map(_has_vector_form, self.nodes))
        self.lanes = cpu.lanes() if is_vectorized else 1
        self._inner = {node.outputs[0] for node in self.nodes}
        self._contiguous_axes: dict[Value, int | None] = {}
        self._inputs = {x: self.kernel.input(x) for x in op.body.captures if not x.type.is_static}

    def memory(self, value: Value) -> Memory | None:
        """The buffer that holds a value in row-major order, if there is one."""
        if value not in self._inner:
            if value not in self._inputs:
                self._inputs[value] = self.kernel.input(value)
            return self._inputs[value]
        source = self.memory(value.operands[0]) if value.made_by(ops.Reshape) else None
        return source and source.reshaped(self.kernel.shape(value.shape))

    def element(self, value: Value, index: Index, given: dict[Value, Expr] | None = None) -> Expr:
        """Compute one element, or one vector of them. `given` has values that are at hand."""
        known: dict[Hashable, tuple[Expr, Index]] = {}

        def at(value: Value, index: Index) -> Expr:
            if given and value in given:
                return given[value]
            if (number := None if value in self._inner else uniform(value)) is not None:
                literal = scalars.number(number, value.dtype)
                return literal if number else self.kernel.let(literal)  # or `x * 0` becomes 0
            key = (value, *(i if isinstance(i, int) else -id(i) for i in index))
            if key not in known:
                source: Element | None = self.memory(value)
                if source is None:
                    assert value.node is not None
                    operands = [lambda i, x=x: at(x, i) for x in value.operands]
                    formula = Formula(self.kernel, value.node, operands, VECTOR_FUNCTIONS)
                    source = with_intrinsics(self.cpu, value.node, formula)
                known[key] = self.kernel.let(source(index)), index
            return known[key][0]

        if (
            len(self.nodes) > LARGEST_KERNEL
        ):  # Recursion through all of it would overflow the stack.
            for earlier in self._pointwise_before(value):
                at(earlier, broadcast_index(index, earlier))
        return at(value, index)

    def _pointwise_before(self, value: Value) -> list[Value]:
        """List in order the values that this one needs at its own index."""
        reached = {value}
        for node in reversed(self.nodes):
            if node.outputs[0] in reached and node.op.is_pointwise:
                reached |= {x for x in node.inputs if x.shape == value.shape}
        return [node.outputs[0] for node in self.nodes if node.outputs[0] in reached - {value}]

    def wide(self, value: Value, index: Index) -> Expr:
        return scalars.widen(self.element(value, index), value.dtype)

    def prefetch(self, value: Value, index: Point, fetch: Callable[[Memory, Int], None]) -> None:
        """Call `fetch` on the place that an element of a view reads. It may be out of range."""

        def fetched(source: Index) -> Expr:
            self.prefetch(value.operands[0], cast(Point, source), fetch)
            return scalars.number(0, value.operands[0].dtype)

        if memory := self.memory(value):
            fetch(memory, ravel(index, memory.shape))
        elif value.node and len(value.operands) == 1:
            Formula(self.kernel, value.node, [fetched])(index)

    def has_dense_rows(self, value: Value) -> bool:
        """Whether the rows of a view lie one after another in memory."""
        if self.memory(value):
            return True
        keeps_rows = (
            value.made_by(ops.Slice) or value.made_by(ops.Expand) or value.made_by(ops.Cast)
        )
        (x, *_) = value.operands or [value]
        return bool(keeps_rows) and x.shape[-1:] == value.shape[-1:] and self.has_dense_rows(x)

    def write(self, index: Index, total: Expr) -> None:
        """Run the epilogue on the anchor's widened element at this index, and store the result."""
        assert self.anchor is not None
        (value,) = self.anchor.outputs
        given = {value: self.kernel.let(scalars.rounded(self.kernel, total, value.dtype))}
        for node in self._after_anchor():
            if isinstance(node.op, ops.Transpose):
                index = ops.by_role(index, node.op.permutation)
            elif isinstance(node.op, ops.Reshape):
                index = reshaped_index(self.kernel, index, node.inputs[0].shape, node.op.shape)
        self.output.store(index, self.element(self.result, index, given))

    def _after_anchor(self) -> list[Node]:
        assert self.anchor is not None
        reached = {self.anchor: None}
        for node in self.nodes:
            if any(x.node in reached for x in node.inputs):
                reached[node] = None
        return list(reached)[1:]

    def is_flat(self, first: int, last: int | None = None) -> bool:
        """Whether one index can run through these axes of the result, as if they were one."""
        if self.anchor:
            nodes = self._after_anchor()
        else:
            nodes = [node for node in self.nodes if not self.memory(node.outputs[0])]
        made = {node.outputs[0] for node in (*nodes, *filter(None, [self.anchor]))}
        leaves = [x for node in nodes for x in node.inputs if x not in made and x.rank]
        span = self.result.shape[first:last]
        return all(isinstance(node.op, ops.Pointwise | ops.Clip) for node in nodes) and all(
            {*x.shape[first:last]} <= {1} or (x.shape[first:last] == span and self.memory(x))
            for x in leaves
        )

    def contiguous_axis(self, value: Value) -> int | None:
        """The axis on which the elements that a value reads are neighbours in memory."""
        if value not in self._contiguous_axes:
            self._contiguous_axes[value] = self._find_contiguous_axis(value)
        return self._contiguous_axes[value]

    def _find_contiguous_axis(self, value: Value) -> int | None:
        if value in self._inner and value.node and value.node.op.is_pointwise:
            axes = {self.contiguous_axis(x) for x in value.operands if x.shape == value.shape}
            return max(axes - {None}, default=None)  # type: ignore[type-var]
        if self.memory(value) or len(value.operands) != 1:
            return max((a for a, size in enumerate(value.shape) if size != 1), default=None)
        (x,) = value.operands
        axis = self.contiguous_axis(x)
        if axis is not None and (transpose := value.made_by(ops.Transpose)):
            return transpose.permutation.index(axis)
        if axis is not None and value.made_by(ops.Reshape):
            run = next(
                new for old, new in ops.matching_axes(x.shape, value.shape) if axis < old.stop
            )
            return max((a for a in range(value.rank)[run] if value.shape[a] != 1), default=None)
        return axis

    def sweep(
        self,
        shape: Sequence[Int],
        body: Callable[[Index], None],
        *,
        parallel: Parallel = False,
        count: int = 0,
    ) -> None:
        """Call `body` on indices that cover a shape, with `count` lanes on its last long axis.

        The last vector may overlap the one before it.
        """
        kernel, count = self.kernel, count or self.lanes
        axis = max((a for a, n in enumerate(shape) if not is_int(n, 1)), default=None)
        if axis is None:
            return body([0] * len(shape))
        outer, length, rest = shape[:axis], shape[axis], [0] * (len(shape) - axis - 1)
        if isinstance(length, int):
            count = max(min(count, length), 1)
            with kernel.loops([*outer, -(-length // count)], parallel=parallel) as (*index, block):
                start = least(block * count, length - count) if length % count else block * count
                return body([*index, lanes(kernel.let(start), count), *rest])
        with kernel.loops(outer, parallel=parallel) as index:
            singles = kernel.let(tirx.Select(length < count, length, int64(0)))
            blocks, is_lone = (
                ceil_divided(length - singles, count),
                all(is_int(n, 1) for n in outer),
            )
            with kernel.loop(blocks, parallel=is_lone and parallel) as block:
                start = kernel.let(least(block * count, length - count))
                body([*index, lanes(start, count), *rest])
            if count > 1:
                with kernel.loop(singles) as i:
                    body([*index, i, *rest])
        return None

    def strips(self, length: Int, body: Callable[[Position], None], count: int = 0) -> None:
        strips(self.kernel, length, body, count or self.lanes)


def strips(kernel: Kernel, length: Int, body: Callable[[Position], None], count: int) -> None:
    """Call `body` once for each position: on vectors of `count` lanes, and then on single ones."""
    whole, rest = divided(length, count)
    if not is_int(whole, 0):
        with kernel.loop(whole) as i:
            body(lanes(i * count, count))
    if not is_int(rest, 0):
        with kernel.loop(rest, start=whole * count) as i:
            body(i)


def flat_index(offset: P, shape: Sequence[Dim]) -> list[P | Int]:
    """The index of `offset` on axes that `Group.is_flat` has accepted."""
    last = max((axis for axis, size in enumerate(shape) if size != 1), default=None)
    return [offset if axis == last else 0 for axis in range(len(shape))]


def _has_vector_form(node: Node) -> bool:
    if not isinstance(node.op, ops.Elementwise) or node.op.fn not in scalars.C_LIBRARY:
        return True
    dtype = types.accumulator(node.inputs[0].dtype)
    return types.is_integer(dtype) or node.op.fn in VECTOR_FUNCTIONS[dtype]
