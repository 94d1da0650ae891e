"""Puts channels last in convolutions and pools, and carries that order through what follows.

Each result is still given to its readers through a transpose back to the model's own order. A
reader that can work in any order takes the untransposed value, and unread transposes are dropped.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..ir import EntryGraph, Node, Value, WindowAxis, dims, ops
from ..ir.ops import by_role, inverse
from ..ir.rewrite import Rewriter
from .pipeline import graph_pass

Order = tuple[int, ...]
"""The axis of the model's tensor that each stored axis is."""

_LONG_ROW = 32


def has_channels_last(node: Node) -> bool:
    op = node.op
    return not isinstance(op, ops.Conv) or op.layout == op.layout.channels_last(len(op.window) + 2)


@graph_pass(ensures=[has_channels_last])
def channels_last(graph: EntryGraph) -> EntryGraph:
    return _Layouts().graph(graph)


class _Layouts(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.stored: dict[Value, tuple[Value, Order]] = {}
        """The new value that holds each value of the old graph in another order."""

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if len(node.outputs) != 1 or not inputs:
            return None
        found = self._in_stored_order(node, inputs)
        if found is None:
            return None
        value, order = found
        if list(order) != sorted(order):
            self.stored[node.outputs[0]] = found
        return ops.transpose(value, inverse(order))

    def _in_stored_order(self, node: Node, inputs: tuple[Value, ...]) -> tuple[Value, Order] | None:
        op, rank = node.op, node.outputs[0].rank

        def operand(position: int, order: Order) -> Value:
            x, held = self.stored.get(node.inputs[position], (inputs[position], range(len(order))))
            return ops.transpose(x, by_role(inverse(held), order)) if x.rank else x

        if isinstance(op, ops.Conv):
            layout = ops.ConvLayout.channels_last(rank)
            x = operand(0, by_role(op.layout.input, inverse(layout.input)))
            kernel = operand(1, by_role(op.layout.kernel, inverse(layout.kernel)))
            order = by_role(op.layout.output, inverse(layout.output))
            return replace(op, layout=layout)(x, kernel), order
        orders = [self.stored[x][1] for x in node.inputs if x in self.stored]
        if isinstance(op, ops.ReduceWindow) and not orders and ops.pool_axes(op.window):
            is_last = op.window.axes[-1] == WindowAxis()
            orders = [] if is_last or _has_long_rows(node) else [(0, *range(2, rank), 1)]
        if not orders:
            return None
        order = orders[0]
        if isinstance(op, ops.Transpose):
            return operand(0, order), by_role(inverse(op.permutation), order)
        if isinstance(op, ops.Reshape):
            return _reshaped(operand(0, order), order, inputs[0], op.shape)
        if isinstance(op, ops.Gather):
            if node.inputs[0] not in self.stored or len(inputs) > 2 or inputs[1].rank != 1:
                return None
            return ops.Gather((order.index(op.axes[0]),))(operand(0, order), inputs[1]), order
        reordered = op.in_layout(order)
        if reordered is None:
            return None
        return reordered(*(operand(position, order) for position in range(len(inputs)))), order


def _has_long_rows(pool: Node) -> bool:
    """Whether a pool can run along its input's rows as they lie, which spares two transposes."""
    assert isinstance(pool.op, ops.ReduceWindow)
    x = pool.inputs[0]
    while x.made_by(ops.Reshape):
        (x,) = x.operands
    is_long = not dims.at_least(_LONG_ROW - 1, pool.outputs[0].shape[-1])
    return is_long and pool.op.window.axes[-1].stride <= 2 and not x.made_by(ops.Transpose)


def _reshaped(
    stored: Value, order: Order, x: Value, shape: Sequence[dims.Dim]
) -> tuple[Value, Order] | None:
    """A reshape can keep the order if the axes that it merges are stored together."""
    runs, sorting = [], list(range(x.rank))
    for old, new in ops.matching_axes(x.shape, tuple(shape)):
        places = [order.index(axis) for axis in range(x.rank)[old] if x.shape[axis] != 1]
        between = stored.shape[min(places) : max(places) + 1] if places else ()
        if sum(size != 1 for size in between) != len(places):
            return None
        for slot, place in zip(sorted(places), places, strict=True):  # as in a channel shuffle
            sorting[slot] = place
        runs.append((sorted(places)[:1], range(len(shape))[new]))
    new_order = tuple(axis for _, axes in sorted(runs, key=lambda run: run[0]) for axis in axes)
    return ops.Reshape(by_role(shape, new_order))(ops.transpose(stored, sorting)), new_order
