"""Brings attention to the form that TVM's patterns look for, to give it to a library whole."""

from __future__ import annotations

import math

from ... import passes
from ...ir import EntryGraph, Fn, Node, Value, contents, dims, ops
from ...ir.rewrite import rewrite
from ...ir.types import FLOAT32
from ...lowering.operators.dispatch import may_be_empty
from ...passes.attention import recognize_wide_attention

_SWAMPS = -1e30  # a score that is added to this leaves no trace


@passes.graph_pass()
def multi_head_attention(graph: EntryGraph) -> EntryGraph:
    """Every mask becomes a bias, and heads that share their keys become more positions."""

    def whole(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        op = node.op
        if not isinstance(op, ops.Attention) or (_hides_nan(op) and not graph.finite):
            return None
        return _whole(op, *inputs)

    return rewrite(recognize_wide_attention(graph), whole)


def _hides_nan(op: ops.Attention) -> bool:
    """Whether it replaces scores or weights. Adding a bias would let their NaNs through."""
    replaces = op.bias is ops.Bias.REPLACES or (op.has_span and not op.span_adds)
    return replaces or op.zeroed is not ops.Zeroed.NONE


def _whole(
    op: ops.Attention, query: Value, key: Value, value: Value, *masks: Value
) -> Value | None:
    (bias, span), first, count = op.masks(masks), key.rank - 2, key.shape[-2]
    if op.softcap or op.sum_type or query.dtype != FLOAT32:
        return None
    if (
        may_be_empty([count], query.shape)
        or not dims.is_static(query.shape[-1])
        or 0 in query.shape
    ):
        return None
    if op.bias is ops.Bias.REPLACES and not (bias is not None and _only_swamps(bias)):
        return None
    if span:
        bias = span.hide(ops.constant(0, FLOAT32) if bias is None else bias, count)
    parts = slice(max(first - 1, 0)), slice(max(first - 1, 0), first), slice(first, -1)

    def merged(x: Value) -> Value:
        return ops.Reshape((*(dims.product(x.shape[part]) for part in parts), x.shape[-1]))(x)

    def as_matrices(mask: Value) -> Value:
        """The axes that merge are all broadcast, or none of them."""
        stack, rows = (
            mask.shape[p] if {*mask.shape[p]} <= {1} else query.shape[p]
            for p in (slice(first), parts[2])
        )
        whole = ops.expand(mask, (*stack, *rows, count))
        return ops.Reshape((dims.product(stack), dims.product(rows), count))(whole)

    operands = [ops.move_axis(merged(x), 1, 2) for x in (query, key, value)]
    if bias is not None:
        bias = ops.reshape(bias, (1,) * (query.rank - bias.rank) + bias.shape)
        operands.append(as_matrices(bias))
    result = ops.move_axis(ops.MultiHeadAttention(op.scale)(*operands), 2, 1)
    result = ops.Reshape((*query.shape[:-1], value.shape[-1]))(result)
    if bias is None or op.zeroed is ops.Zeroed.NONE:
        return result
    return ops.where(ops.reduce(Fn.EQ(bias, -math.inf), Fn.AND, [-1], keep=True), 0, result)


def _only_swamps(bias: Value) -> bool:
    """Whether each of its elements is 0, or so low that adding it is as good as replacing."""
    waiting, seen = [bias], set[Value]()
    while waiting:
        if (x := waiting.pop()) in seen:
            continue
        seen.add(x)
        if x.made_by(ops.Reshape) or x.made_by(ops.Expand) or x.made_by(ops.Transpose):
            waiting += x.operands
        elif x.made_by(ops.Elementwise) == ops.Elementwise(Fn.SELECT):
            waiting += x.operands[1:]
        elif (known := contents(x)) is None or not ((known == 0) | (known < _SWAMPS)).all():
            return False
    return True
