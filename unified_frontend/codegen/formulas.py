"""The formula for one element of an operator's result, in terms of its operands' elements.

Formulas compose, which is all that fusion is. The portable lowering uses them one at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tvm import tirx

from ..ir import (
    Composite,
    Dim,
    DType,
    Node,
    Op,
    Region,
    Shape,
    TensorType,
    Value,
    dims,
    literal,
    ops,
    types,
)
from ..ir.builder import trace
from . import scalars
from .expressions import (
    Element,
    Expr,
    Index,
    Int,
    P,
    Position,
    divided,
    greatest,
    int64,
    least,
    plus,
    ravel,
    times,
    unravel,
)
from .fixed_point import high_product, rescaled_twice
from .kernel import Scope, held_as


class Formula:
    """One node, with its operands as `Element`s."""

    def __init__(
        self,
        scope: Scope,
        node: Node,
        operands: Sequence[Element],
        overrides: scalars.Overrides | None = None,
    ) -> None:
        self.scope, self.node, self.operands, self.overrides = scope, node, operands, overrides
        (self.output,) = node.outputs

    def __call__(self, index: Index) -> Expr:
        return _element(self.node.op, self, list(index))

    def broadcast(self, index: Index) -> list[Expr]:
        """The element of each operand of a pointwise operator."""
        pairs = zip(self.operands, self.node.inputs, strict=True)
        return [operand(broadcast_index(index, value)) for operand, value in pairs]

    def input_shape(self, position: int = 0) -> list[Int]:
        return self.scope.shape(self.node.inputs[position].shape)

    def unless_empty(self, element: Expr) -> Expr:
        """Guards a read of the first operand, where that may be empty though the result is not."""
        sizes = {*self.node.inputs[0].shape} - {*self.output.shape}
        guards = [self.scope.size(size) > 0 for size in sizes if not dims.at_least(size, 1)]
        if not guards:
            return element
        return tirx.if_then_else(tirx.all(*guards), element, scalars.like(element, 0))


def broadcast_index(index: Index, value: Value) -> list[Position]:
    return [0 if size == 1 else i for i, size in zip(index, value.shape, strict=False)]


def has_formula(op: type[Op]) -> bool:
    return _element.dispatch(op) is not _element.dispatch(object)


@functools.singledispatch
def _element(op: Any, formula: Formula, index: list[Position]) -> Expr:
    raise NotImplementedError(op)


@_element.register
def _(op: ops.Elementwise, formula: Formula, index: list[Position]) -> Expr:
    dtype, operands = formula.node.inputs[-1].dtype, formula.broadcast(index)
    return scalars.apply(formula.scope, op.fn, dtype, *operands, overrides=formula.overrides)


@_element.register
def _(op: ops.Cast, formula: Formula, index: list[Position]) -> Expr:
    (x,) = formula.broadcast(index)
    return scalars.convert(formula.scope, x, formula.node.inputs[0].dtype, op.dtype)


@_element.register
def _(op: ops.Bitcast, formula: Formula, index: list[Position]) -> Expr:
    (x,) = formula.broadcast(index)
    return scalars.same_bits(formula.scope, x, held_as(op.dtype))


@_element.register
def _(op: ops.Clip, formula: Formula, index: list[Position]) -> Expr:
    dtype = formula.output.dtype
    x = scalars.widen(formula.operands[0](index), dtype)
    for fn, bound in op.bounds:
        x = scalars.bounded(formula.scope, fn, scalars.like(x, bound), x)
    return scalars.rounded(formula.scope, x, dtype)


@_element.register
def _(op: ops.HighProduct, formula: Formula, index: list[Position]) -> Expr:
    x, factor, offset = formula.broadcast(index)
    return high_product(x, factor, offset, op.places)


@_element.register
def _(op: ops.Chain, formula: Formula, index: list[Position]) -> Expr:
    return _decomposed(formula.scope, formula.node, formula.broadcast(index))


def _decomposed(scope: Scope, node: Node, operands: Sequence[Expr]) -> Expr:
    """One element of a pointwise composite, from the elements of its operands."""
    body = _scalar_body(node.op, *(x.dtype for x in node.inputs))
    elements = dict(zip(body.params, operands, strict=True))
    for step in body.nodes:
        elements[step.outputs[0]] = _step(scope, step, [elements[x] for x in step.inputs])
    return elements[body.results[0]]


def _step(scope: Scope, node: Node, operands: Sequence[Expr]) -> Expr:
    if (number := literal(node.outputs[0])) is not None:
        return scalars.number(number, number.dtype)
    match node.op:
        case ops.Requantize(ops.Rounding.TWICE):
            return rescaled_twice(*operands)
        case ops.Elementwise(fn):
            return scalars.apply_briefly(scope, fn, node.inputs[-1].dtype, operands)
        case Composite():
            return _decomposed(scope, node, operands)
    return Formula(scope, node, [*map(fixed_element, operands)])([])


@functools.lru_cache(256)
def _scalar_body(op: Composite, *dtypes: DType) -> Region:
    return trace(op.decompose, *(TensorType(dtype, ()) for dtype in dtypes))


def fixed_element(value: Expr) -> Element:
    """A scalar, as a tensor that has this element at every index."""
    return lambda index: value


@_element.register
def _(op: ops.Iota, formula: Formula, index: list[Position]) -> Expr:
    return int64(index[0])


@_element.register
def _(op: ops.Sizes, formula: Formula, index: list[Position]) -> Expr:
    offset = int64(ravel(index, dims.as_ints(op.type.shape)))
    result, *others = map(int64, formula.scope.shape(op.values))
    for position, size in enumerate(others, 1):
        result = scalars.select(tirx.EQ(offset, scalars.like(offset, position)), size, result)
    return scalars.convert(formula.scope, result, types.INT64, op.type.dtype)


@_element.register
def _(op: ops.Reshape, formula: Formula, index: list[Position]) -> Expr:
    source = reshaped_index(formula.scope, index, op.shape, formula.node.inputs[0].shape)
    return formula.operands[0](source)


def reshaped_index(scope: Scope, index: Index, old: Shape, new: Shape) -> list[Position]:
    """Convert an index in the shape `old` to the same element's index in the shape `new`."""
    moved: list[Position] = []
    for before, after in ops.matching_axes(old, new):
        offset = ravel(index[before], scope.shape(old[before]))
        if sum(size != 1 for size in new[after]) > 1:
            # Each axis repeats the offset, so a chain of reshapes would multiply its formula.
            offset = scope.let(offset)
        moved += unravel(offset, scope.shape(new[after]))
    return moved


@_element.register
def _(op: ops.Transpose, formula: Formula, index: list[Position]) -> Expr:
    return formula.operands[0]([index[axis] for axis in ops.inverse(op.permutation)])


@_element.register
def _(op: ops.Expand, formula: Formula, index: list[Position]) -> Expr:
    def source(i: Position, have: Dim, want: Dim) -> Position:
        if have in (1, want):
            return 0 if have == 1 else i
        return times(i, least(formula.scope.size(have) - 1, 1))

    return formula.operands[0](list(map(source, index, formula.node.inputs[0].shape, op.shape)))


@_element.register
def _(op: ops.Slice, formula: Formula, index: list[Position]) -> Expr:
    starts, steps = formula.scope.shape(op.starts), formula.scope.shape(op.steps)
    return formula.operands[0](list(map(plus, map(times, index, steps), starts)))


@_element.register
def _(op: ops.Pad, formula: Formula, index: list[Position]) -> Expr:
    x, fill = formula.operands
    return padded_element(formula.scope, op, x, formula.input_shape(), fill([]), index)


def padded_element(
    scope: Scope, op: ops.Pad, x: Element, shape: Sequence[Int], fill: Expr, index: Index
) -> Expr:
    source, inside = padded_position(scope, op, shape, index)
    return tirx.if_then_else(tirx.all(*inside), x(source), fill) if inside else x(source)


def padded_position(
    scope: Scope, op: ops.Pad, shape: Sequence[Int], index: Index
) -> tuple[list[Position], list[Expr]]:
    """Find where an index's first axes are in the input, and the conditions for being inside."""
    source, inside = [], []
    for i, length, low, high, gap in zip(index, shape, op.low, op.high, op.interior, strict=False):
        i, stride = plus(i, scope.size(-low)), scope.size(gap + 1)
        if not dims.at_least(0, low):
            inside.append(int64(i) >= 0)
        if gap != 0:
            i, remainder = divided(i, stride)
            inside.append(tirx.EQ(int64(remainder), int64(0)))
        if not dims.at_least(0, high):
            inside.append(int64(i) < length)
        source.append(i)
    return source, inside


@_element.register
def _(op: ops.Concat, formula: Formula, index: list[Position]) -> Expr:
    def read(first: int, last: int, i: Expr) -> Expr:
        if last - first == 1:
            return formula.operands[first]([*index[: op.axis], i, *index[op.axis + 1 :]])
        middle = (first + last) // 2
        length = sum(formula.input_shape(part)[op.axis] for part in range(first, middle))
        return tirx.if_then_else(i < length, read(first, middle, i), read(middle, last, i - length))

    return read(0, len(formula.operands), int64(index[op.axis]))


@_element.register
def _(op: ops.Gather, formula: Formula, index: list[Position]) -> Expr:
    x, *indices = formula.operands
    shape = formula.input_shape()
    position = indexed_position(op.axes, len(shape), indices, formula.node.inputs[1:], index)
    for axis in op.axes:
        position[axis] = formula.scope.let(greatest(least(position[axis], shape[axis] - 1), 0))
    return formula.unless_empty(x(position))


def indexed_position(
    axes: Sequence[int],
    rank: int,
    indices: Sequence[Element],
    values: Sequence[Value],
    index: Sequence[P],
) -> list[P | Expr]:
    """Find where in the tensor an element of a gather's or scatter's indexed shape is."""
    end = len(index) - (rank - axes[0] - len(axes))
    position: list[P | Expr] = [*index[: axes[0]], *index[end:]]
    for axis, element, value in zip(axes, indices, values, strict=True):
        position.insert(axis, element(broadcast_index(index[axes[0] : end], value)))
    return position
