"""The scales of a model's inputs and outputs, which ONNX has only on the nodes beside them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto

from ...ir import Value, contents, types
from ...ir.signature import Scaling
from ..translation import Translation
from .tensors import text

_SCALE_OF_RESULT = {"QuantizeLinear": 1, "QLinearConcat": 0, "QGemm": 7, "QLinearWhere": 7}
_SCALE_OF_RESULT |= {f"QLinear{name}": 6 for name in ("Conv", "MatMul", "Add", "Mul")}
_SCALE_OF_UNARY = 3
_KEEP_SCALE = {"Identity", "Flatten", "MaxPool", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


def add_scales(translation: Translation, graph: GraphProto, items: Mapping[str, Any]) -> None:
    """`items` has the tensors of the graph by name."""
    makers = {text(node.output[0]): node for node in graph.node if node.output}
    sides = (
        (translation.inputs, partial(_of_input, graph)),
        (translation.outputs, partial(_of_output, makers)),
    )
    for side, find in sides:
        for position, (spec, parts) in enumerate(side):
            if len(parts) == 1 and types.is_integer(spec.dtype) and spec.dtype.itemsize <= 2:
                side[position] = spec.quantized(find(spec.name, items)), parts


def _of_input(graph: GraphProto, name: str, items: Mapping[str, Any]) -> Scaling | None:
    """An input's scaling, if all the nodes that read it as a quantized tensor agree."""
    names, found = {name}, list[Scaling | None]()
    for node in graph.node:
        operands = list(map(text, node.input))
        if node.op_type in _KEEP_SCALE and names.intersection(operands[:1]):
            names.update(map(text, node.output[:1]))
        elif node.op_type in ("DequantizeLinear", "QGemm") or node.op_type.startswith("QLinear"):
            positions = (i for i, operand in enumerate(operands) if operand in names)
            found += (_scaling(node, i + 1, items, operands[i] == name) for i in positions)
    distinct = {x and (x.scales.tobytes(), x.zero_points.tobytes(), x.axis) for x in found}
    return found[0] if len(distinct) == 1 else None


def _of_output(
    makers: Mapping[str, NodeProto], name: str, items: Mapping[str, Any]
) -> Scaling | None:
    node = first = makers.get(name)
    while node and node.op_type in _KEEP_SCALE and node.input:
        node = makers.get(text(node.input[0]))
    if node is None or not (node.op_type in _SCALE_OF_RESULT or node.op_type.startswith("QLinear")):
        return None
    return _scaling(node, _SCALE_OF_RESULT.get(node.op_type, _SCALE_OF_UNARY), items, node is first)


def _scaling(
    node: NodeProto, position: int, items: Mapping[str, Any], has_same_axes: bool
) -> Scaling | None:
    """Read a scale and a zero point from two neighbouring operands, if they are constants."""
    operands = (items.get(text(name)) for name in node.input[position : position + 2] if name)
    numbers = [contents(x) if isinstance(x, Value) else None for x in operands]
    scale, zero_point, *_ = [*numbers, np.zeros(0, np.int8), None]
    if not numbers or scale is None or zero_point is None or not types.is_integer(zero_point.dtype):
        return None
    is_by_axis = has_same_axes and scale.ndim == 1 and node.op_type.endswith("uantizeLinear")
    attributes = {attribute.name: attribute.i for attribute in node.attribute}
    if scale.size != 1 and (not is_by_axis or attributes.get("block_size") or not scale.size):
        return None
    return Scaling(scale, zero_point, attributes.get("axis", 1) * (scale.size > 1))
