"""Lets layers that differ only in numbers, such as their scales, share one kernel.

A number that is the same in all kernels of a structure stays a literal. Any other becomes a weight.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import replace

from ....ir import EntryGraph, Fn, Node, Region, Value, ops, types, uniform
from ....ir.rewrite import Rewriter
from ....ir.structure import Structure
from ....passes import graph_pass

_TAKE_ANY_NUMBER = {Fn.ADD, Fn.SUB, Fn.MUL, Fn.MAX, Fn.MIN, Fn.SHL, Fn.SHR}

Slot = tuple[int, int]
"""A node of a kernel, and one of its operands."""


@graph_pass()
def share_kernels(graph: EntryGraph) -> EntryGraph:
    alike: dict[Hashable, dict[Region, dict[Slot, bytes]]] = defaultdict(dict)
    for op in (node.op for node in graph.body.walk() if isinstance(node.op, ops.Fused)):
        numbers = _numbers(op.body)
        masked = _with_operands(op.body, numbers, lambda _, x: Value(x.type))
        alike[Structure(masked).key, tuple(numbers)][op.body] = numbers
    varying: dict[Region, set[Slot]] = {}
    for kernels in alike.values():
        first, *others = kernels.values()
        if slots := {slot for slot in first if any(x[slot] != first[slot] for x in others)}:
            varying |= dict.fromkeys(kernels, slots)
    return _Sharer(varying).graph(graph) if varying else graph


class _Sharer(Rewriter):
    def __init__(self, varying: dict[Region, set[Slot]]) -> None:
        super().__init__()
        self._varying = varying

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if not isinstance(node.op, ops.Fused):
            return None

        def as_weight(slot: Slot, number: Value) -> Value:
            op = number.made_by(ops.Constant)
            assert op is not None
            return replace(op, name=f"number {slot}")()

        slots = self._varying.get(node.op.body, ())
        body = _with_operands(node.op.body, slots, as_weight, self.copy_of)
        return replace(node.op, body=body).emit()


def _numbers(body: Region) -> dict[Slot, bytes]:
    operands = (
        ((i, j), uniform(x))
        for i, node in enumerate(body.nodes)
        if _takes_any_number(node)
        for j, x in enumerate(node.inputs)
        if x.made_by(ops.Constant)
    )
    return {slot: number.tobytes() for slot, number in operands if number is not None}


def _takes_any_number(node: Node) -> bool:
    """Whether its code is as good without knowing the number, as a division of integers is not."""
    if not isinstance(op := node.op, ops.Elementwise):
        return isinstance(op, ops.HighProduct)
    return op.fn in _TAKE_ANY_NUMBER or (op.fn is Fn.DIV and types.is_float(node.inputs[0].dtype))


def _with_operands(
    body: Region,
    slots: Container[Slot],
    change: Callable[[Slot, Value], Value],
    outer: Callable[[Value], Value] = lambda x: x,
) -> Region:
    """The nodes exactly as they are, but for the operands in `slots`."""
    copies = {x: outer(x) for x in body.captures}
    nodes = []
    for i, node in enumerate(body.nodes):
        inputs = (
            change((i, j), x) if (i, j) in slots else copies[x] for j, x in enumerate(node.inputs)
        )
        nodes.append(Node(node.op, tuple(inputs), [node.outputs[0].type], node.origin))
        copies[node.outputs[0]] = nodes[-1].outputs[0]
    return Region([], nodes, nodes[-1].outputs)
