"""Merges the matmuls of one input with several weight matrices: query, key and value, say.

    x @ a + c, x @ b + d → the two halves of x @ concat(a, b) + concat(c, d)

One wide matmul reads its input once, and fills the tiles better.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....ir import EntryGraph, Fn, Node, Op, Region, Value, dims, ops
from ....ir.rewrite import Rewriter
from ....passes import graph_pass
from .contractions import is_standard_contraction


class _Layer(NamedTuple):
    weights: ops.Constant
    bias: ops.Constant | None
    result: Value


@graph_pass(requires=[is_standard_contraction], ensures=[is_standard_contraction])
def merge_siblings(graph: EntryGraph) -> EntryGraph:
    return _Merger().graph(graph)


def _layer(node: Node | None, region: Region) -> _Layer | None:
    """The node as a matmul with a constant matrix, and its bias, if only views read the result.

    Any other reader is better off with a kernel of its own: arithmetic would have joined the
    matmul's kernel, and the rest would need its part of the merged result copied out.
    """
    if node is None or not isinstance(node.op, ops.Dot) or node.op.widens:
        return None
    (x, matrix), (result,) = node.inputs, node.outputs
    weights, bias = matrix.made_by(ops.Constant), None
    if weights is None or not matrix.is_constant or matrix.rank != 2 or x.is_constant:
        return None
    reader, *others = region.readers[result]
    if reader and not others and reader.op == ops.Elementwise(Fn.ADD):
        term = reader.inputs[1]
        if term.made_by(ops.Constant) and term.shape == (1,) * (x.rank - 1) + matrix.shape[1:]:
            bias, (result,) = term.made_by(ops.Constant), reader.outputs
    is_viewed = all(reader and reader.op.is_view for reader in region.readers[result])
    return _Layer(weights, bias, result) if is_viewed else None


class _Merger(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.parts: dict[Value, Value] = {}

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | None:
        layer = _layer(node, self.old_region)
        if layer and layer.result not in self.parts:
            readers = self.old_region.readers[node.inputs[0]]
            layers = [_layer(n, self.old_region) for n in readers if n and n.op == node.op]
            siblings = [each for each in layers if each]
            if len(siblings) > 1:
                self._merge(node.op, inputs[0], siblings)
        return self.parts.get(node.outputs[0]) if len(node.outputs) == 1 else None

    def _merge(self, op: Op, x: Value, layers: Sequence[_Layer]) -> None:
        widths = dims.as_ints(layer.result.shape[-1] for layer in layers)

        def bias(layer: _Layer, width: int) -> Value:
            nothing = np.full((1,) * (x.rank - 1) + (width,), -0.0).astype(x.dtype)  # x + -0 is x
            return layer.bias() if layer.bias else ops.constant(nothing)

        merged = op(x, ops.concat([layer.weights() for layer in layers], -1))
        if any(layer.bias for layer in layers):
            merged += ops.concat(list(map(bias, layers, widths)), -1)
        results = (layer.result for layer in layers)
        self.parts.update(zip(results, ops.split(merged, widths, -1), strict=True))
