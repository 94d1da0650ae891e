"""Rewrites that let more threads share a scatter or a sort, or that DLight needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...ir import EntryGraph, Node, Value, contents, ops
from ...ir.patterns import Rules, made_by, rule, var
from ...ir.rewrite import rewrite
from ...ir.types import INT32, INT64
from ...library.selection import integer_keys
from ...lowering.operators import is_long_sort
from ...passes import Pass, graph_pass
from ...passes.widening import in_float32


@graph_pass()
def find_unique_indices(graph: EntryGraph) -> EntryGraph:
    """A scatter whose indices are constants, and all different, needs no order."""

    def marked(node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        op = node.op
        if not isinstance(op, ops.Scatter) or op.is_unique or op.regions:
            return None
        indices = [x for x in map(contents, inputs[-len(op.axes) :]) if x is not None]
        if len(indices) < len(op.axes):
            return None
        rows = np.stack(np.broadcast_arrays(*indices), -1).reshape(-1, len(indices))
        is_unique = len(np.unique(rows, axis=0)) == len(rows)
        return replace(op, is_unique=True).emit(*inputs) if is_unique else None

    return rewrite(graph, marked)


@rule(made_by(ops.ArgSort, var("x"), name="op"))
def _by_integers(op: ops.ArgSort, x: Value) -> Value | None:
    """argsort(x) → an ascending argsort of signed integers, along the last axis, as TVM's can be"""
    is_plain = x.dtype in (INT32, INT64) and op == ops.ArgSort(x.rank - 1)
    if op.before or is_plain or not is_long_sort(op, x.type):
        return None
    keys = ops.move_axis(integer_keys(x), op.axis, -1)
    return ops.move_axis(ops.argsort(~keys if op.descending else keys, -1), -1, op.axis)


integer_sort_keys = Pass("integer_sort_keys", Rules(_by_integers))


@rule(made_by(ops.Conv, var("x"), var("w"), name="op").of(np.dtype("float16")))
def _widened(op: ops.Conv, x: Value, w: Value) -> Value | None:
    """conv(x, w) of dynamic shape in float16 → in float32, as DLight's tensor cores fail on it"""
    return None if x.type.is_static else in_float32(op, x, w)


wide_open_convolutions = Pass("wide_open_convolutions", Rules(_widened))
