"""Finds the loops that only count, so that sizes tell how many steps they take."""

from __future__ import annotations

from collections.abc import Mapping

from . import dims, ops
from .dims import Dim, Symbolic
from .graph import Node, Value
from .ops import Fn
from .ops.literals import literal
from .types import BOOL, INT32, INT64

_DEEPEST = 8  # nodes that a search follows back, since one may be reached by many paths


def trip_count(node: Node) -> Dim | None:
    """Count a loop's steps, if its condition has terms such as `i < n` and each step adds 1."""
    op = node.op
    assert isinstance(op, ops.While)
    step = dims.symbol("step", unique=True)
    carried = zip(node.inputs, op.body.params, op.body.results, strict=True)
    after_steps = (_after(step, *each) for each in carried)
    known = {x: n for x, n in zip(op.condition.params, after_steps, strict=True) if n is not None}
    count = _steps_while(op.condition.results[0], step, known)
    inner = {symbol for each in op.condition.walk() for symbol in each.op.defines}
    if count is None or dims.symbols(count) & {step, *inner, *op.defines}:
        return None
    return dims.maximum(count, 0)


def _after(step: Symbolic, initial: Value, old: Value, new: Value) -> Dim | None:
    """A carried number after so many steps, if each adds the same to it."""
    before = dims.symbol("before", unique=True, signed=True)
    start, after = _number(initial, {}), _number(new, {old: before})
    if start is None or after is None:
        return None
    if after == start:
        return start
    return start + (after - before) * step if dims.is_static(after - before) else None


def _steps_while(
    condition: Value, step: Symbolic, known: Mapping[Value, Dim], depth: int = _DEEPEST
) -> Dim | None:
    if depth == 0:
        return None
    if fused := condition.made_by(ops.Fused):
        return _steps_while(fused.body.results[0], step, known, depth)
    if condition.made_by(ops.Reshape):
        return _steps_while(condition.operands[0], step, known, depth - 1)
    op = condition.made_by(ops.Elementwise)
    if op and op.fn is Fn.AND:
        terms = [x for x in condition.operands if _number(x, known) != 1]
        counts = [_steps_while(term, step, known, depth - 1) for term in terms]
        first, last = (counts[0], counts[-1]) if counts else (None, None)
        return None if first is None or last is None else dims.minimum(first, last)
    if op and op.fn is Fn.LT:
        counter, end = (_number(x, known) for x in condition.operands)
        return None if counter is None or end is None else end - counter + step
    return None


def _number(value: Value, known: Mapping[Value, Dim], depth: int = _DEEPEST) -> Dim | None:
    """A tensor of one integer, as a size."""
    if value in known:
        return known[value] if value.type.at_most(1) else None
    if depth == 0 or value.type.size != 1 or value.dtype not in (BOOL, INT32, INT64):
        return None
    if (array := literal(value)) is not None:
        return int(array.item())
    if fused := value.made_by(ops.Fused):
        return _number(fused.body.results[0], known, depth)
    if sizes := value.made_by(ops.Sizes):
        return sizes.values[0]
    if value.made_by(ops.Reshape) or (value.made_by(ops.Cast) and value.dtype == INT64):
        return _number(value.operands[0], known, depth - 1)
    if value.made_by(ops.Elementwise) == ops.Elementwise(Fn.ADD) and value.dtype != BOOL:
        a, b = (_number(x, known, depth - 1) for x in value.operands)
        return None if a is None or b is None else a + b
    return None
