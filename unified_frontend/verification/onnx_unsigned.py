"""Gets exact products of bytes from ONNX Runtime.

Without VNNI, its x86 kernels for uint8 by int8 add pairs of products in 16 bits, which saturate.
Those for uint8 by uint8 do not. Adding 128 to weights and zero points leaves the numbers the same.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

_OPERANDS = {
    "ConvInteger": (2, 1, 3),
    "DynamicQuantizeMatMul": (None, 1, 3),
    "MatMulInteger": (2, 1, 3),
    "MatMulIntegerToFloat": (4, 1, 5),
    "QAttention": (6, 1, 7),
    "QGemm": (2, 3, 5),
    "QLinearConv": (2, 3, 5),
    "QLinearMatMul": (2, 3, 5),
}
"""The positions of the activations' zero point, of the weights, and of the weights' zero point."""


def make_weights_unsigned(graph: GraphProto) -> None:
    """Rewrite int8 weights as uint8.

    ONNX Runtime has no kernel for int8 activations by uint8, so those stay as they are.
    """
    signed = {x.name for x in graph.initializer if x.data_type == TensorProto.INT8}
    signed |= {x.name for x in graph.input if x.type.tensor_type.elem_type == TensorProto.INT8}
    names = (f"unsigned weights {number}" for number in itertools.count())

    def added(operator: str, *inputs: str, **attributes: Any) -> str:
        graph.node.append(helper.make_node(operator, inputs, [name := next(names)], **attributes))
        return name

    def shifted(name: str) -> str:
        wide = added("Constant", value=numpy_helper.from_array(np.array(128, np.int32)))
        if name:
            wide = added("Add", added("Cast", name, to=TensorProto.INT32), wide)
        return added("Cast", wide, to=TensorProto.UINT8)

    for node in [node for node in graph.node if node.op_type in _OPERANDS]:
        left, weights, zero_point = _OPERANDS[node.op_type]
        inputs = [*node.input, *[""] * (zero_point + 1 - len(node.input))]
        if inputs[weights] in signed and signed.isdisjoint([inputs[0], inputs[left or 0]]):
            for position in (weights, zero_point):
                inputs[position] = shifted(inputs[position])
            node.input[:] = inputs
