"""Sums long runs of floats in blocks, so that the rounding error does not grow with the length.

A running float32 total of a million terms ends so large that each term loses 20 of its 24 bits. A
thousand totals of a thousand terms lose 10 bits, and so does the total of those.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import Dim, EntryGraph, Fn, Node, Value, WindowAxis, dims, ops, types
from ..ir.patterns import Rules, made_by, rule, var
from ..ir.rewrite import Rewriter
from ..ir.tracing import current
from .pipeline import Pass, graph_pass

_BLOCK = 1024
_LONG = 4 * _BLOCK
_LONG_MATMUL = 64 * _BLOCK  # terms of mixed signs, whose total grows slowly


@graph_pass()
def block_long_sums(graph: EntryGraph) -> EntryGraph:
    return _Blocker().graph(graph)


@rule(made_by(ops.Softmax, var("x"), name="op"))
def _long_softmax(op: ops.Softmax, x: Value) -> Value | None:
    """softmax(x) → its definition, whose sum can then be blocked"""
    return op.decompose(x) if dims.at_least(x.shape[op.axis], _LONG_MATMUL) else None


expose_long_sums = Pass("expose_long_sums", Rules(_long_softmax))
"""A back end needs this pass if its softmax keeps one running total."""


class _Blocker(Rewriter):
    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | Sequence[Value] | None:
        op, x = node.op, inputs[0] if inputs else None
        if x is None or not types.is_float(x.dtype) or x.dtype == types.FLOAT64:
            return None
        match op:
            case ops.Reduce(Fn.ADD, axes) if _may_be_long(x, axes):
                return ops.cast(_sum(ops.cast(x, types.FLOAT32), axes), x.dtype)
            case ops.ReduceWindow(Fn.ADD, window) if axes := _whole_axes(x, window.axes):
                total = _sum(ops.cast(x, types.FLOAT32), axes)
                return ops.combine_initial(ops.cast(total, x.dtype), Fn.ADD, inputs[1])
            case ops.Normalize(axes) if _may_be_long(x, axes):
                return self.inline(current().region(op.decompose, [x.type]), x)
            case ops.Dot() if x.dtype == types.FLOAT32 and len(op.left.contracting) == 1:
                return _dot(op, *inputs)
        return None


def _may_be_long(x: Value, axes: Sequence[int]) -> bool:
    return not dims.at_least(_LONG, dims.product(ops.by_role(x.shape, axes)))


def _whole_axes(x: Value, window: Sequence[WindowAxis]) -> tuple[int, ...]:
    """The axes of a large global pool, which has one window."""
    axes = tuple(a for a, axis in enumerate(window) if axis != WindowAxis())
    if not _may_be_long(x, axes):
        return ()
    is_whole = all(window[a] == WindowAxis(x.shape[a], window[a].stride) for a in axes)
    return axes if is_whole else ()


def _sum(x: Value, axes: Sequence[int]) -> Value:
    """Sum one axis after another, and a long one in whole blocks and a rest."""
    if not _may_be_long(x, axes):
        return ops.reduce(x, Fn.ADD, axes, keep=True)
    *others, axis = axes
    if not _may_be_long(x, [axis]) or (others and not dims.is_static(x.shape[axis])):
        return _sum_of_partial(ops.reduce(x, Fn.ADD, [axis], keep=True), others)
    blocks, rest = _in_blocks(x, axis)
    totals = ops.reduce(ops.reduce(blocks, Fn.ADD, [axis + 1]), Fn.ADD, [axis], keep=True)
    if rest.shape[axis] != 0:
        totals += ops.reduce(rest, Fn.ADD, [axis], keep=True)
    return _sum_of_partial(totals, others)


def _sum_of_partial(totals: Value, axes: Sequence[int]) -> Value:
    is_static = dims.is_static(*ops.by_role(totals.shape, axes))
    return _sum(totals, axes) if is_static else ops.reduce(totals, Fn.ADD, axes, keep=True)


def _in_blocks(x: Value, axis: int) -> tuple[Value, Value]:
    """The whole blocks, as the axes `[count, _BLOCK]` in the place of `axis`, and what is left."""
    count = x.shape[axis] // _BLOCK

    def part(start: Dim, length: Dim) -> Value:
        starts = tuple(start if a == axis else 0 for a in range(x.rank))
        return ops.Slice(starts, (1,) * x.rank, (*x.shape[:axis], length, *x.shape[axis + 1 :]))(x)

    shape = (*x.shape[:axis], count, _BLOCK, *x.shape[axis + 1 :])
    return ops.Reshape(shape)(part(0, count * _BLOCK)), part(count * _BLOCK, x.shape[axis] % _BLOCK)


def _dot(op: ops.Dot, a: Value, b: Value) -> Value | None:
    """The blocks of the summed axis become one more batch axis."""
    (left,), (right,) = op.left.contracting, op.right.contracting
    depth, free = a.shape[left], op.infer(a.type, b.type).shape[len(op.left.batch) :]
    # A dynamic depth may be long where it is the matmul's only dynamic size, as in a Gram matrix.
    is_open = dims.is_static(*free) and not dims.at_least(_LONG_MATMUL, depth)
    if not is_open and not dims.at_least(depth, _LONG_MATMUL):
        return None
    (a_blocks, a_rest), (b_blocks, b_rest) = _in_blocks(a, left), _in_blocks(b, right)

    def batch(axes: Sequence[int], cut: int) -> list[int]:
        return [cut, *(axis + (axis > cut) for axis in axes)]

    batches = batch(op.left.batch, left), batch(op.right.batch, right)
    total = ops.reduce(ops.dot(a_blocks, b_blocks, ([left + 1], [right + 1]), batches), Fn.ADD, [0])
    return total if a_rest.shape[left] == 0 else total + op(a_rest, b_rest)
