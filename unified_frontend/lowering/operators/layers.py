"""The composites that Relax has too: activations, norms, quantization and attention."""

from __future__ import annotations

import math

import numpy as np
from tvm import relax, tirx

from ...codegen.scalars import misleads_tvm
from ...ir import Fn, Node, Op, Value, dims, ops, uniform
from ...ir.types import FLOAT32, INT8, UINT8
from ..definitions import Expr, constant
from ..function import Function
from .dispatch import R, relax_form
from .elementwise import bounded, numbers
from .movement import permuted, reshaped

_SWAP = (0, 2, 1, 3)
_LAYERS = (
    ops.AveragePool,
    ops.Gelu,
    ops.LayerNorm,
    ops.LeakyRelu,
    ops.MultiHeadAttention,
    ops.Silu,
    ops.Softmax,
)


def has_operator(node: Node) -> bool:
    """Whether a composite is lowered whole."""
    op, x = node.op, node.inputs[0]
    if isinstance(op, ops.Clip):
        return True
    if isinstance(op, ops.Softmax) and op.log:  # Relax's loses results near zero
        return False
    if (
        isinstance(op, ops.LeakyRelu)
        and x.dtype == FLOAT32
        and misleads_tvm(np.array(op.slope, x.dtype))
    ):
        return False
    if isinstance(op, ops.Quantize | ops.Dequantize):
        return _is_plain_quantization(node)
    if isinstance(op, ops.Normalize):  # Relax's RMS norm needs an axis of rows
        first = x.rank - len(op.axes)
        is_last = first > 0 and op.axes[0] == first and dims.is_static(*x.shape[first:])
        return is_last and x.dtype == FLOAT32
    return isinstance(op, _LAYERS) and x.dtype == FLOAT32


def _is_plain_quantization(node: Node) -> bool:
    """Between float32 and bytes, with one scale and one zero point."""
    x, scale, zero_point = node.inputs
    if node.outputs[0].is_constant or scale.rank or zero_point.rank or not x.rank:
        return False
    if (known := uniform(scale)) is not None and not 0 < known < math.inf:
        return False
    is_even = not isinstance(node.op, ops.Quantize) or node.op.round is Fn.ROUND_EVEN
    return is_even and scale.dtype == FLOAT32 and zero_point.dtype in (INT8, UINT8)


@relax_form.register(ops.Quantize)
@relax_form.register(ops.Dequantize)
def _(op: Op, function: Function, x: Value, scale: Value, zero_point: Value) -> Expr:
    known = uniform(scale)
    is_hidden = known is not None and misleads_tvm(known)
    factor = numbers(FLOAT32, 1)(known) if is_hidden else function[scale]
    data = function[x]
    if isinstance(op, ops.Dequantize):
        return R.dequantize(data, factor, function[zero_point])
    if not function.module.finite:  # Relax's operator would give NaN the highest integer
        data = R.maximum(data, numbers(FLOAT32, x.rank)(-math.inf))
    return R.quantize(data, factor, function[zero_point], out_dtype=zero_point.dtype.name)


@relax_form.register
def _(op: ops.Clip, function: Function, x: Value) -> Expr | None:
    """Relax's `nn.relu` and `clip` turn NaN into a bound."""
    if function.module.finite:
        if (op.low, op.high) == (0, math.inf):
            return R.nn.relu(function[x])
        bounds = np.array([op.low, op.high], x.dtype)
        if op.low <= op.high and not any(bound and misleads_tvm(bound) for bound in bounds):
            return R.clip(function[x], *map(float, bounds))
    if not x.rank:
        return None
    number, result = numbers(x.dtype, x.rank), function[x]
    for fn, bound in op.bounds:
        result = bounded(function, fn, number(bound), result)
    return result


@relax_form.register
def _(op: ops.LeakyRelu, function: Function, x: Value) -> Expr:
    return R.nn.leakyrelu(function[x], op.slope)


@relax_form.register
def _(op: ops.Gelu, function: Function, x: Value) -> Expr:
    return (R.nn.gelu_tanh if op.approximate else R.nn.gelu)(function[x])


@relax_form.register
def _(op: ops.Silu, function: Function, x: Value) -> Expr:
    return R.nn.silu(function[x])


@relax_form.register
def _(op: ops.Softmax, function: Function, x: Value) -> Expr:
    return R.nn.softmax(function[x], op.axis)


@relax_form.register
def _(op: ops.LayerNorm, function: Function, x: Value, *factors: Value) -> Expr:
    return _norm(op.normalize, function, x, *factors)


@relax_form.register
def _norm(op: ops.Normalize, function: Function, x: Value, *factors: Value) -> Expr:
    shape = dims.as_ints(ops.by_role(x.shape, op.axes))
    scale = function[factors[0]] if factors else constant(np.ones(shape, x.dtype))
    if not op.centered:
        return R.nn.rms_norm(function[x], scale, op.axes, op.epsilon)
    shift = function[factors[1]] if factors[1:] else constant(np.zeros(shape, x.dtype))
    return R.nn.layer_norm(function[x], scale, shift, op.axes, op.epsilon)


@relax_form.register
def _(op: ops.MultiHeadAttention, function: Function, *operands: Value) -> Expr:
    """`ToMixedPrecision` silently drops the scale and the bias of Relax's attention.

    So the scale goes to the queries. With a bias, it is spelled out in the form that TVM's
    `make_attention_rewrite_pattern` finds.
    """
    (batch, rows, heads, depth), width = operands[0].shape, operands[2].shape[-1]
    query, key, value, *bias = (function[x] for x in operands)
    if not bias:
        factor = np.float32(op.scale * math.sqrt(*dims.as_ints([depth])))
        query = (
            query
            if np.isclose(factor, 1, 2e-7, 0)
            else R.multiply(query, constant(np.array(factor)))
        )
        return R.nn.attention(query, *_with_named_length(function, key, value))

    def matrices(x: Value) -> Expr:
        moved, shape = permuted(function, function[x], _SWAP), ops.by_role(x.shape, _SWAP)
        return reshaped(function, moved, shape, (batch * heads, *shape[2:]))

    query, key, value = map(matrices, operands[:3])
    scores = R.matmul(query, R.permute_dims(key, [0, 2, 1]))
    scores = R.add(R.multiply(scores, constant(np.array(op.scale, FLOAT32))), bias[0])
    mixed, shape = R.matmul(R.nn.softmax(scores), value), (batch, heads, rows, width)
    return permuted(function, reshaped(function, mixed, (batch * heads, rows, width), shape), _SWAP)


def _with_named_length(function: Function, *tensors: Expr) -> list[Expr]:
    """TVM's attention does not build if the number of keys is a formula, so that gets a name."""
    types = [x.ty for x in tensors]
    if isinstance(types[0].shape[1], tirx.IntImm | tirx.Var):
        return list(tensors)
    length = function.new_size("keys")
    shapes = ([length if axis == 1 else n for axis, n in enumerate(x.shape)] for x in types)
    return [
        function.match(x, relax.TensorType(shape, FLOAT32.name))
        for x, shape in zip(tensors, shapes, strict=True)
    ]
