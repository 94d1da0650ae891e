"""Computes in float32 the norms that a graph spells out in float16, whose squares would overflow.

A statistic is a sum, or what is computed from sums and constants alone. In a layer norm:

    mean = sum(x) / n                  a statistic
    centered = x - mean                it applies a statistic
    square = centered * centered       the terms of a sum: infinite in float16 from 256 on
    spread = sqrt(sum(square) / n)     a statistic
    y = centered / spread              it applies a statistic, and is rounded to float16 again

The pass starts from each sum of squares or of magnitudes. It widens the statistics that follow from
it, the nodes that apply them, and the statistics and terms that any of those read.
"""

from __future__ import annotations

import numpy as np

from ..ir import EntryGraph, Fn, Node, Region, Value, ops, uniform
from ..ir.rewrite import Rewriter
from ..ir.types import FLOAT32
from .pipeline import graph_pass

_HALF = np.dtype(np.float16)


@graph_pass()
def widen_norms(graph: EntryGraph) -> EntryGraph:
    has_halves = any(x.dtype == _HALF for node in graph.body.walk() for x in node.inputs)
    return _Widener().graph(graph) if has_halves else graph


def _function(node: Node) -> Fn | None:
    return node.op.fn if isinstance(node.op, ops.Elementwise) else None


def _is_sum(node: Node) -> bool:
    return isinstance(node.op, ops.Reduce | ops.ReduceWindow) and node.op.fn is Fn.ADD


def _is_step(node: Node) -> bool:
    """Whether it is arithmetic or indexing that means the same in float32."""
    op = node.op
    is_plain = op.is_view or isinstance(op, ops.Elementwise | ops.Cast | ops.Clip) or _is_sum(node)
    return (is_plain or _is_square(node)) and _is_float(node.outputs[0])


def _is_float(x: Value) -> bool:
    return x.dtype in (_HALF, FLOAT32)


def _is_square(node: Node) -> bool:
    """A square or another power over 1, or the inner products of a tensor with itself."""
    if _function(node) is Fn.POW:
        return (power := uniform(node.inputs[1])) is not None and bool(power > 1)
    is_inner = isinstance(node.op, ops.Dot) and not node.op.left.free(node.inputs[0].rank)
    return (is_inner or _function(node) is Fn.MUL) and node.inputs[0] is node.inputs[1]


def _terms(total: Node) -> list[Node]:
    """The nodes that make a sum's terms, back to the first product, power or magnitude."""
    nodes, node = list[Node](), total.inputs[0].node
    while node and _is_step(node) and not _is_sum(node):
        variables = [x for x in node.inputs if not x.is_constant]
        if _is_square(node) or _function(node) is Fn.ABS:
            return [*nodes, node]
        if len(variables) != 1:
            if _function(node) is not Fn.MUL:
                break
            # A mask or a weight for each term may stand between the square and the sum.
            squares = [x.node for x in variables if x.node and _is_square(x.node)]
            return [*nodes, node, *squares]
        nodes.append(node)
        node = variables[0].node
    return []


def _norm_nodes(region: Region) -> set[Node]:
    statistics: set[Value] = set()
    """The values that are statistics of any sum."""
    of_squares: set[Value] = set()
    pending = []
    for node in region.nodes:
        if not node.outputs or node.outputs[0].is_constant or not _is_step(node):
            continue
        (value,) = node.outputs
        if _is_sum(node) or isinstance(node.op, ops.Dot):
            terms = _terms(node) if _is_sum(node) else [node]
            is_norm = any(_is_square(x) or _function(x) is Fn.ABS for x in terms)
            is_statistic = True
        else:
            operands = [x for x in node.inputs if _is_float(x) and not _is_fixed(x)]
            is_norm = False
            is_statistic = bool(operands) and all(x in statistics for x in operands)
        if is_statistic:
            statistics.add(value)
        if is_norm or any(x in of_squares for x in node.inputs):
            pending.append(node)
            if is_statistic:
                of_squares.add(value)

    found, own = set[Node](), set(region.nodes)
    while pending:
        if (node := pending.pop()) in found or node not in own:
            continue
        found.add(node)
        pending += _terms(node) if _is_sum(node) else []
        for x in node.inputs:
            if x.node and _is_step(x.node) and not statistics.isdisjoint((x, *x.operands)):
                pending.append(x.node)
    return found


def _is_fixed(x: Value) -> bool:
    """A constant, or a dynamic size as a float."""
    while x.node and len(x.operands) == 1 and (x.node.op.is_view or x.made_by(ops.Cast)):
        (x,) = x.operands
    return x.is_constant or x.made_by(ops.Sizes) is not None


class _Widener(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._chosen: dict[Region, set[Node]] = {}
        self._wide: dict[Value, Value] = {}
        """The new value from before the rounding, for each float16 value of the old graph."""

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if self.old_region not in self._chosen:
            self._chosen[self.old_region] = _norm_nodes(self.old_region)
        if node not in self._chosen[self.old_region]:
            return None
        operands = map(self._widened, node.inputs, inputs)
        (old,) = node.outputs
        wide = ops.Cast(FLOAT32)(*operands) if isinstance(node.op, ops.Cast) else node.op(*operands)
        self._wide[old] = wide
        return ops.cast(wide, old.dtype)

    def _widened(self, old: Value, new: Value) -> Value:
        if old.dtype != _HALF:
            return new
        if old in self._wide:
            return self._wide[old]
        if new.made_by(ops.Cast) and new.operands[0].made_by(ops.Sizes):  # a count may overflow too
            (new,) = new.operands
        return ops.cast(new, FLOAT32)
