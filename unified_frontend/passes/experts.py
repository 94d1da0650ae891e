"""Finds matmuls with gathered matrices, so that no token gets a copy of its expert's weights."""

from __future__ import annotations

from dataclasses import dataclass

from ..ir import Value, dims, ops, types
from ..ir.patterns import Rules, made_by, rule, var
from .pipeline import Pass

_LEAST_EXPERT = 2**12  # elements; smaller matrices are copied faster than their rows are sorted
_MOST_STEPS = 8  # between a gather and its matmul


@dataclass(frozen=True)
class Gathered:
    """A value that equals `stack[index]`."""

    stack: Value
    index: Value

    @staticmethod
    def of(x: Value, steps: int = _MOST_STEPS) -> Gathered | None:
        """What happens after the gather moves before it, if that is a view or can be folded."""
        if x.node is None or x.is_constant or not steps:
            return None
        op = x.node.op
        if op == ops.Gather((0,)):
            return Gathered(*x.operands)
        if not (op.is_pointwise or isinstance(op, ops.Transpose | ops.Reshape)):
            return None
        parts = {y: Gathered.of(y, steps - 1) for y in x.operands if not y.is_constant}
        found = [part for part in parts.values() if part]
        if len(found) < len(parts) or len({part.index for part in found}) != 1:
            return None
        if not op.is_pointwise:
            return found[0]._moved(x)
        first, index = found[0].index.rank, found[0].index
        constants = [y for y in x.operands if y.is_constant]
        is_foldable = all(part.stack.is_constant for part in found)
        if not is_foldable or len({part.stack.shape[0] for part in found}) > 1:
            return None
        if any(size != 1 for y in constants for size in y.shape[:first]):
            return None
        stacks = dict(zip(parts, (part.stack for part in found), strict=True))
        stacks |= {y: ops.reshape(y, (1, *y.shape[first:])) if y.rank else y for y in constants}
        return Gathered(op(*(stacks[y] for y in x.operands)), index)

    def _moved(self, x: Value) -> Gathered | None:
        """The same for `x`, which transposes or reshapes this value."""
        stack, index = self.stack, self.index
        if transpose := x.made_by(ops.Transpose):
            leading, rest = transpose.permutation[: index.rank], transpose.permutation[index.rank :]
            if any(axis >= index.rank for axis in leading):
                return None
            order = [0, *(axis - index.rank + 1 for axis in rest)]
            return Gathered(ops.transpose(stack, order), ops.transpose(index, leading))
        ranks = (n for n in range(x.rank + 1) if dims.product(x.shape[:n]) == index.type.size)
        rank = index.rank if x.shape[: index.rank] == index.shape else next(ranks, None)
        if rank is None or dims.product(x.shape[rank:]) != dims.product(stack.shape[1:]):
            return None
        stack = ops.Reshape((stack.shape[0], *x.shape[rank:]))(stack)
        return Gathered(stack, ops.Reshape(x.shape[:rank])(index))

    def as_matrices(self, axes: ops.DotAxes) -> Value | None:
        """The stack as `[matrices, columns, depth]`, if it is large and these axes are its own."""
        stack, first = self.stack, self.index.rank
        if any(axis >= first for axis in axes.batch) or any(a < first for a in axes.contracting):
            return None
        depth = [axis - first + 1 for axis in axes.contracting]
        columns = [axis for axis in range(1, stack.rank) if axis not in depth]
        sizes = [dims.product(ops.by_role(stack.shape, group)) for group in (columns, depth)]
        if 1 in sizes or not dims.at_least(dims.product(sizes), _LEAST_EXPERT):
            return None
        return ops.Reshape((stack.shape[0], *sizes))(ops.transpose(stack, [0, *columns, *depth]))


def _by_experts(op: ops.Dot, x: Value, weights: Value) -> Value | None:
    """Each element of the index, with each row of `x` that it meets, is one row of the result."""
    gathered = Gathered.of(weights) if types.is_float(x.dtype) else None
    if gathered is None or gathered.index.is_constant or gathered.index.type.size == 1:
        return None
    if (matrices := gathered.as_matrices(op.right)) is None:
        return None
    index, count = gathered.index, len(op.left.batch)
    own = [axis for axis in range(index.rank) if axis not in op.right.batch]
    index = ops.transpose(index, [*op.right.batch, *own])
    outer = ops.by_role(x.shape, op.left.batch + op.left.free(x.rank))
    rows, depth = (*outer, *index.shape[count:]), matrices.shape[2]
    index = ops.expand(ops.unsqueeze(index, range(count, len(outer))), rows)
    shape = op.infer(x.type, weights.type).shape
    x = ops.transpose(x, op.left.in_order(x.rank))
    x = ops.expand(ops.Reshape((*outer, *[1] * len(own), depth))(x), (*rows, depth))
    experts = ops.clamp(ops.Reshape((dims.product(rows),))(index), 0, matrices.shape[0] - 1)
    x = ops.Reshape((*experts.shape, depth))(x)
    y = ops.expert_dot(x, matrices, experts, may_round=op.may_round)
    return ops.Reshape(shape)(y)


@rule(made_by(ops.Dot, var("a"), var("b"), name="op"))
def _gathered_dot(op: ops.Dot, a: Value, b: Value) -> Value | None:
    """x @ stack[index] → expert_dot(x, stack, index), with the gather on either side"""
    if (direct := _by_experts(op, a, b)) is not None:
        return direct
    swapped = _by_experts(ops.Dot(op.right, op.left), b, a)
    if swapped is None:
        return None
    return ops.unswapped(swapped, len(op.left.batch), len(op.right.free(b.rank)))


@rule(made_by(ops.ExpertDot, name="op"))
def as_loop(op: ops.ExpertDot, root: Value) -> Value:
    """expert_dot(x, stack, index) → a loop with a plain matmul for each expert that has rows"""
    return op.decompose(*root.operands)


recognize_experts = Pass("recognize_experts", Rules(_gathered_dot))
