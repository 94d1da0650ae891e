"""Lets a quantized model take and give real numbers, for `float_io=`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..ir import Array, Builder, EntryGraph, Spec, TensorType, Value, ops
from ..ir.rewrite import Rewriter
from ..ir.signature import grouped
from ..ir.types import FLOAT32


def with_float_io(graph: EntryGraph) -> EntryGraph:
    """Each input with a scale is quantized on its way in, and each such output dequantized."""
    body = graph.body
    with Builder().active() as builder:
        specs = {parts[0]: spec for spec, parts in grouped(graph.inputs, body.params) if spec.scale}
        params = [Value(TensorType(FLOAT32, x.shape)) if x in specs else x for x in body.params]
        arguments = [
            ops.quantize(new, *_numbers(specs[old]), old.dtype) if old in specs else old
            for old, new in zip(body.params, params, strict=True)
        ]
        results = iter(Rewriter().inline(body, *arguments))
        outputs = [
            ops.dequantize(part, *_numbers(spec)) if spec.scale else part
            for spec, parts in grouped(graph.outputs, results)
            for part in parts
        ]
        body = builder.finish(params, [*outputs, *results])
    takes, gives = (tuple(map(_as_floats, side)) for side in (graph.inputs, graph.outputs))
    return replace(graph, body=body, inputs=takes, outputs=gives)


def _numbers(spec: Spec) -> tuple[Array, Array]:
    """The scale and the zero point, ready to broadcast."""
    axis = spec.scale_axis
    shape = () if axis is None else (-1, *[1] * (len(spec.shape) - 1 - axis))
    scale, zero_point = np.array(spec.scale, FLOAT32), np.array(spec.zero_point, spec.dtype)
    return scale.reshape(shape), zero_point.reshape(shape)


def _as_floats(spec: Spec) -> Spec:
    return Spec(spec.name, FLOAT32, spec.shape) if spec.scale else spec
