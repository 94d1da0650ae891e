"""Lets vectors run across the few channels of an image, as when it is normalized."""

from __future__ import annotations

import numpy as np

from ....ir import EntryGraph, Node, Value, contents, dims, ops
from ....ir.rewrite import rewrite
from ....passes import graph_pass

_MOST_CHANNELS = 4
_WIDTHS = range(16, 4097)


def has_short_rows(x: Value) -> bool:
    if x.rank < 2 or not dims.is_static(*x.shape[-2:]):
        return False
    width, channels = dims.as_ints(x.shape[-2:])
    return 1 < channels <= _MOST_CHANNELS and width in _WIDTHS


@graph_pass()
def long_rows(graph: EntryGraph) -> EntryGraph:
    """x[..., width, 3] * c[3] → x * c[width, 3], whose last two axes a kernel takes as one"""

    def widened(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        if not node.op.is_pointwise or not has_short_rows(result := node.outputs[0]):
            return None

        def repeated(x: Value) -> Value:
            is_by_channel = x.rank and x.type.size == x.shape[-1] == result.shape[-1]
            if not is_by_channel or (numbers := contents(x)) is None:
                return x
            return ops.constant(np.repeat(numbers, dims.as_ints(result.shape[-2:])[0], -2))

        return node.op(*map(repeated, inputs))

    return rewrite(graph, widened)
