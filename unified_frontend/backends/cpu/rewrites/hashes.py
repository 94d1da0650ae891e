"""Lets a hash, such as the Threefry behind JAX's random numbers, be one kernel.

Each round of a hash mixes several words, and a kernel stores only one value. So a hash that is cut
into kernels anywhere has to store nearly every value before the cut.
"""

from __future__ import annotations

from collections.abc import Sequence

from ....ir import EntryGraph, Node, Value, ops, types
from ....ir.rewrite import Rewriter
from ....ir.trip_counts import trip_count
from ....passes import graph_pass

_MOST_STEPS = 10


def mixes_bits(node: Node) -> bool:
    """Whether a node is arithmetic on unsigned words, which takes about one instruction."""
    if not isinstance(node.op, ops.Elementwise):
        return False
    return types.is_unsigned(node.outputs[0].dtype) and node.outputs[0].dtype.itemsize >= 4


@graph_pass()
def unroll_hashes(graph: EntryGraph) -> EntryGraph:
    return _Unroller().graph(graph)


class _Unroller(Rewriter):
    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Sequence[Value] | None:
        if not isinstance(op := node.op, ops.While) or not _is_round(op):
            return None
        if not isinstance(count := trip_count(node), int) or count > _MOST_STEPS:
            return None
        carried: Sequence[Value] = inputs
        for _ in range(count):
            carried = self.inline(op.body, *carried)
        return carried


def _is_round(op: ops.While) -> bool:
    """Whether a loop's body mixes bits, and otherwise only views them and counts."""

    def is_plain(node: Node) -> bool:
        is_counter = node.op.is_pointwise and node.outputs[0].rank == 0
        return mixes_bits(node) or is_counter or node.op.is_view or not node.reads

    return (
        not op.defines and any(map(mixes_bits, op.body.nodes)) and all(map(is_plain, op.body.nodes))
    )
