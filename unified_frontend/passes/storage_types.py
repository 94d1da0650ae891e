"""Rewrites storage-only types, which have no arithmetic: float8 and below, int4 and below.

Such an integer becomes its value in a byte, and such a float becomes its bits in a uint8.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import ml_dtypes
import numpy as np

from ..ir import (
    Array,
    Builder,
    Composite,
    DType,
    EntryGraph,
    Fn,
    Node,
    TensorType,
    Value,
    ops,
    types,
)
from ..ir.rewrite import Rewriter
from ..ir.tracing import current
from ..ir.types import INT8, UINT8
from .pipeline import graph_pass


def computes_in_native_types(node: Node) -> bool:
    """Whether a node is free of storage-only dtypes, or is a bitcast at an end of the graph."""
    dtypes = (value.dtype for value in (*node.inputs, *node.outputs))
    return isinstance(node.op, ops.Bitcast) or not any(map(types.is_storage_only, dtypes))


@graph_pass(ensures=[computes_in_native_types])
def widen_storage_types(graph: EntryGraph) -> EntryGraph:
    """The graph's parameters and results get the types of `types.stored`."""
    body = graph.body
    regions = [body, *(region for node in body.walk() for region in node.op.regions)]
    params = (param for region in regions for param in region.params)
    made = (value for node in body.walk() for value in node.outputs)
    if not any(types.is_storage_only(value.dtype) for value in (*params, *made)):
        return graph

    def main(*stored: Value) -> list[Value]:
        pairs = zip(stored, body.params, strict=True)
        results = _Widener().inline(body, *(_viewed(x, _carrier(old.dtype)) for x, old in pairs))
        pairs = zip(results, body.results, strict=True)
        return [_viewed(x, _stored(old.dtype)) for x, old in pairs]

    with Builder().active() as builder:
        stored = [TensorType(_stored(param.dtype), param.shape) for param in body.params]
        return replace(graph, body=builder.region(main, stored))


def _stored(dtype: DType) -> DType:
    return types.stored(dtype) if types.is_storage_only(dtype) else dtype


def _viewed(x: Value, dtype: DType) -> Value:
    return ops.Bitcast(dtype)(x)


def _carrier(dtype: DType) -> DType:
    if not types.is_storage_only(dtype):
        return dtype
    return UINT8 if types.is_float(dtype) or types.is_unsigned(dtype) else INT8


class _Widener(Rewriter):
    def retype(self, type: TensorType) -> TensorType:
        return TensorType(_carrier(type.dtype), type.shape)

    def replace(self, node: Node, inputs: tuple[Value, ...]) -> Value | Sequence[Value] | None:
        op, dtypes = node.op, [value.dtype for value in node.inputs]
        if not any(types.is_storage_only(value.dtype) for value in (*node.inputs, *node.outputs)):
            return None
        if isinstance(op, ops.Constant):
            return op.converted(self.retype(op.type), _carried)()
        if isinstance(op, Composite):
            parts = current().region(op.decompose, [value.type for value in node.inputs])
            return self.inline(parts, *inputs)
        if isinstance(op, ops.Bitcast):
            return _from_bits(_to_bits(inputs[0], dtypes[0]), op.dtype)
        if op == ops.Elementwise(Fn.POPCOUNT):
            return _from_bits(Fn.POPCOUNT(_to_bits(inputs[0], dtypes[0])), dtypes[0])
        if op.regions or op.only_moves:
            return None
        operands = list(map(_decoded, inputs, dtypes))
        results = operands if isinstance(op, ops.Cast) else op.emit(*operands)
        return [_encoded(x, old.dtype) for x, old in zip(results, node.outputs, strict=True)]


def _carried(array: Array) -> Array:
    if types.is_float(array.dtype):
        return array.view(UINT8)
    return array.astype(_carrier(array.dtype))


def _to_bits(x: Value, dtype: DType) -> Value:
    return Fn.AND(_viewed(x, UINT8), (1 << types.bits(dtype)) - 1)


def _from_bits(bits: Value, dtype: DType) -> Value:
    """Decode a uint8, of which only as many bits count as `dtype` has."""
    unused = 8 - types.bits(dtype)
    return _viewed(bits << unused, _carrier(dtype)) >> unused


def _decoded(x: Value, dtype: DType) -> Value:
    """The numbers themselves, in a type that has arithmetic."""
    if not (types.is_storage_only(dtype) and types.is_float(dtype)):
        return x
    table = np.arange(2 ** types.bits(dtype), dtype=UINT8).view(dtype).astype(np.float32)
    return ops.take(ops.constant(table), x, 0)


def _encoded(x: Value, dtype: DType) -> Value:
    """Cast to `dtype`, but give the result in the dtype that carries it."""
    if not types.is_storage_only(dtype):
        return ops.cast(x, dtype)
    if types.is_float(dtype):
        return _float_bits(x, dtype)
    if types.is_float(x.dtype):
        return ops.saturate(ops.cast(x, np.int32), _carrier(dtype), *types.limits(dtype))
    return _from_bits(ops.cast(x, UINT8), dtype)


def _float_bits(x: Value, dtype: DType) -> Value:
    """Round to nearest even, by counting the steps that floats of this size lie apart."""

    def code_of(number: float) -> int:
        with np.errstate(all="ignore"):
            return int(np.array(number, np.float32).astype(dtype).view(UINT8))

    small = ml_dtypes.finfo(dtype)
    digits, lowest, is_signed = int(small.nmant), int(small.minexp), float(small.min) < 0
    # A type that is all exponent has no zero, and reaches below the normal numbers of float32.
    wide = np.finfo(np.float32 if digits and x.dtype != types.FLOAT64 else np.float64)
    x, bias = ops.cast(x, wide.dtype), wide.maxexp - 1
    size, integer = Fn.ABS(x), types.integer_like(wide.dtype, signed=True)

    exponent = (ops.bitcast(size, integer) >> wide.nmant) - bias
    exponent = ops.clamp(exponent, lowest, int(small.maxexp))
    per_step = ops.bitcast((digits + bias - exponent) << wide.nmant, wide.dtype)
    steps = ops.cast(Fn.MIN(Fn.ROUND_EVEN(size * per_step), 256), integer)
    code = ((exponent - lowest) << digits) + (steps if digits else Fn.MAX(steps - 1, 0))
    code = ops.where(code > code_of(float(small.max)), code_of(np.inf), code)
    if not is_signed:
        zero = ops.constant(code_of(0), integer)
        return ops.cast(
            ops.where(x > 0, code, ops.where(Fn.EQ(x, 0), zero, code_of(np.nan))), UINT8
        )
    is_negative = ops.bitcast(x, integer) < 0
    if code_of(-0.0) == 0:
        is_negative &= code > 0
    code |= ops.cast(is_negative, integer) << (types.bits(dtype) - 1)
    return ops.cast(ops.where(Fn.IS_NAN(x), code_of(np.nan), code), UINT8)
