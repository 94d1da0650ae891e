"""Operators on quantized tensors. All but the matmuls are computed in floats."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .....errors import ensure
from .....ir import Fn, Value, dims, ops, types
from .....library.quantization import dequantize, dequantize_blocks
from .....library.rules import delegate
from ...table import Ints, choose, operator, plus, refuse_any, required, with_rank
from .. import activations, quantization, windows
from ..quantization import dequantize_linear, matmul_integer, quantize_linear, requantized
from ..recurrent import lstm
from . import fused


def _quantized(y: Value, scale: Value | None, zero_point: Value | None, like: Value) -> Value:
    zero_point = ops.constant(0, like.dtype) if zero_point is None else zero_point
    return quantize_linear(y, required(scale, "the result's scale"), zero_point)


def _in_layout(rule: Callable[[Value], Value], x: Value, channels_last: int) -> Value:
    return ops.move_axis(rule(ops.move_axis(x, -1, 1)), 1, -1) if channels_last else rule(x)


def _sigmoid(x: Value) -> Value:
    return Fn.SIGMOID(x)


def _softmax(x: Value, *, opset: int, axis: int = -1) -> Value:
    rule = activations.softmax if opset >= 13 else activations.flattening(activations.softmax)
    return rule(x, axis=axis)


def _mean(x: Value, *, axes: Ints, keepdims: int) -> Value:
    return ops.mean(x, axes or None, keep=bool(keepdims))


def _global_average_pool(x: Value, *, channels_last: int = 0) -> Value:
    return _in_layout(windows.global_average_pool, x, channels_last)


def _average_pool(
    x: Value,
    *,
    channels_last: int = 0,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **attributes: Any,
) -> Value:
    """Unlike the float operator, it counts the padding that `ceil_mode` adds."""

    def pool(x: Value) -> Value:
        window, _ = windows.pool_windows(x, ceil_mode, attributes)
        return ops.average_window(x, window, window if count_include_pad else None)

    return _in_layout(pool, x, channels_last)


def _register_unary(name: str, float_rule: Callable[..., Value]) -> None:
    @operator(f"com.microsoft.QLinear{name}")
    def rule(
        x: Value,
        x_scale: Value,
        x_zero: Value | None = None,
        y_scale: Value | None = None,
        y_zero: Value | None = None,
        **attributes: Any,
    ) -> Value:
        y = delegate(float_rule, dequantize_linear(x, x_scale, x_zero), **attributes)
        return _quantized(y, y_scale, y_zero, x)


def _register_binary(name: str, fn: Fn) -> None:
    @operator(f"com.microsoft.QLinear{name}")
    def rule(
        a: Value,
        a_scale: Value,
        a_zero: Value | None = None,
        b: Value | None = None,
        b_scale: Value | None = None,
        b_zero: Value | None = None,
        y_scale: Value | None = None,
        y_zero: Value | None = None,
    ) -> Value:
        right = dequantize_linear(required(b, "B"), required(b_scale, "B's scale"), b_zero)
        return _quantized(fn(dequantize_linear(a, a_scale, a_zero), right), y_scale, y_zero, a)


_register_unary("Sigmoid", _sigmoid)
_register_unary("LeakyRelu", activations.leaky_relu)
_register_unary("Softmax", _softmax)
_register_unary("ReduceMean", _mean)
_register_unary("GlobalAveragePool", _global_average_pool)
_register_unary("AveragePool", _average_pool)
_register_binary("Add", Fn.ADD)
_register_binary("Mul", Fn.MUL)


def _dequantized(triples: tuple[Value, ...]) -> list[Value]:
    ensure(triples and len(triples) % 3 == 0, "each tensor needs a scale and a zero point")
    return [dequantize_linear(*triples[i : i + 3]) for i in range(0, len(triples), 3)]


@operator("com.microsoft.QLinearConcat")
def concat(y_scale: Value, y_zero: Value, *triples: Value, axis: int) -> Value:
    return quantize_linear(ops.concat(_dequantized(triples), axis), y_scale, y_zero)


@operator("com.microsoft.QLinearWhere")
def where(condition: Value, *inputs: Value) -> Value:
    ensure(len(inputs) == 8, "it needs nine inputs")
    return quantize_linear(ops.where(condition, *_dequantized(inputs[:6])), *inputs[6:])


@operator("com.microsoft.QLinearConv")
def conv(x: Value, *others: Value, channels_last: int = 0, **attributes: Any) -> Value:
    ensure(len(others) in (7, 8), "it needs eight or nine inputs")
    rule = quantization.quantized_conv
    return _in_layout(lambda x: delegate(rule, x, *others, **attributes), x, channels_last)


@operator("com.microsoft.NhwcMaxPool")
def max_pool(x: Value, *, ceil_mode: int = 0, **attributes: Any) -> Value:
    def pool(x: Value) -> Value:
        return ops.reduce_window(x, Fn.MAX, windows.pool_windows(x, ceil_mode, attributes)[0])

    return _in_layout(pool, x, channels_last=1)


@operator("com.microsoft.DynamicQuantizeLSTM")
def dynamic_lstm(
    x: Value, weights: Value, recurrent: Value, *others: Value | None, **attributes: Any
) -> list[Value]:
    """Run an LSTM with transposed, quantized weights.

    ONNX Runtime also rounds the activations, which this does not.
    """
    ensure(len(others) == 9, "it needs twelve inputs")

    def dequantized(codes: Value, scale: Value | None, zero_point: Value | None) -> Value:
        shape = (with_rank(codes, 3).shape[0], -1, 1)
        scale, zero_point = (
            ops.reshape(required(v, "a scale or zero point"), shape) for v in (scale, zero_point)
        )
        return dequantize(ops.move_axis(codes, 1, 2), scale, zero_point, x.dtype)

    matrices = dequantized(weights, *others[5:7]), dequantized(recurrent, *others[7:])
    return delegate(lstm, x, *matrices, *others[:5], **attributes)


@operator("com.microsoft.QEmbedLayerNormalization")
def embed_layer_normalization(
    ids: Value, segment_ids: Value | None, *others: Value | None, epsilon: float = 1e-12
) -> list[Value]:
    """Five tensors and a mask, then their five scales, and their five zero points."""
    ensure(len(others) == 16, "it needs eighteen inputs")
    tensors = (
        None if x is None else dequantize_linear(x, required(scale, "a scale"), zero_point)
        for x, scale, zero_point in zip(others[:5], others[6:11], others[11:], strict=True)
    )
    return delegate(
        fused.embed_layer_normalization, ids, segment_ids, *tensors, others[5], epsilon=epsilon
    )[:2]


@operator("com.microsoft.QGemm")
def gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    bias: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a, b = (ops.transpose(x, (1, 0) if swap else (0, 1)) for x, swap in ((a, transA), (b, transB)))
    total, scale = plus(matmul_integer(a, b, a_zero, b_zero), bias), a_scale * alpha * b_scale
    if y_scale is None:
        return ops.cast(total, scale.dtype) * scale
    return requantized(total, scale / y_scale, required(y_zero, "the result's zero point"))


@operator("com.microsoft.MatMulIntegerToFloat")
def matmul_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    total = ops.cast(matmul_integer(a, b, a_zero, b_zero), np.float32)
    scale = ops.cast(a_scale, np.float32) * ops.cast(b_scale, np.float32)
    scale = ops.reshape(scale, ()) if scale.type.size == 1 else scale
    return plus(ops.cast(total * scale, a_scale.dtype), bias)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    quantized, a_scale, a_zero = quantization.dynamic_quantize_linear(a)
    return matmul_to_float(quantized, b, a_scale, b_scale, a_zero, b_zero, bias)


def unpacked(data: Value, bits: int, count: dims.Dim) -> Value:
    """The first `count` integers of each row of bytes."""
    ensure(data.dtype == np.uint8 and data.rank, f"packed data must be bytes, not {data.type}")
    return ops.slice_axis(ops.bit_fields(data, _checked_bits(bits)), -1, 0, count)


def _checked_bits(bits: int) -> int:
    return choose({2: 2, 4: 4, 8: 8}, bits, "bits")


def _decompressed(
    data: Value, scales: Value, zero_points: Value, bits: int, block: int, length: int
) -> Value:
    """A matrix from rows of bytes, with a scale and a zero point for each block of a row."""
    ensure(data.dtype == np.uint8, f"packed data must be bytes, not {data.type}")
    ensure(types.is_float(scales.dtype), f"scales of {scales.type}")
    ops.require_at_least(data.shape[1] * 8, length * _checked_bits(bits), "its data is too short")
    shape = data.shape[0], -(-length // block)
    block = min(block, length + -length % 32)  # a block may be far longer than a row
    data = ops.with_length(data, -(-shape[1] * block * bits // 8))
    zero_points = ops.conform(zero_points, shape) if zero_points.rank else zero_points
    op = ops.Decompress(bits, block, length, scales.dtype)
    return op(data, ops.conform(scales, shape), zero_points)


@operator("com.microsoft.MatMulNBits")
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
    weight_prepacked: int = 0,
) -> Value:
    """`accuracy_level` 4 allows rounding `a` to int8. Any other gets float32."""
    refuse_any(weight_prepacked=weight_prepacked)
    ensure(min(K, N, block_size, bits) > 0, "its sizes must be positive")
    if 0 in b.shape:
        return plus(ops.full((*a.shape[:-1], N), 0, a.dtype), bias)
    blocks = dims.ceil_div(K, block_size)
    if zero_points is None:
        zero_points = ops.constant(2 ** (_checked_bits(bits) - 1), np.uint8)
    elif types.is_float(zero_points.dtype):
        zero_points = ops.reshape(zero_points, (N, blocks))
    else:
        zero_points = unpacked(ops.reshape(zero_points, (N, -1)), bits, blocks)
    scales = ops.reshape(scales, (N, blocks))
    if groups is not None:  # each column names its block
        scales, zero_points = (
            ops.take(x, groups, 1, ops.Bounds.STRICT) if x.rank else x
            for x in (scales, zero_points)
        )
        block_size = 1
    weights = _decompressed(ops.reshape(b, (N, -1)), scales, zero_points, bits, block_size, K)
    return plus(ops.dot(a, weights, ([-1], [1]), may_round=accuracy_level == 4), bias)


_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_NF4 = (
    *(-1, -0.6961928, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0),
    *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
)


@operator("com.microsoft.MatMulBnb4")
def matmul_4_bit_floats(
    a: Value,
    b: Value,
    scales: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int = 1,
    training_mode: int = 0,
) -> Value:
    """The blocks run through the flattened matrix, and a byte's high half comes first."""
    ensure(min(K, N) > 0, "its sizes must be positive")
    levels = choose({0: (*_FP4, *(-x for x in _FP4)), 1: _NF4}, quant_type, "quant_type")
    swapped = ops.reshape(b >> 4 | b << 4, [-1])
    values = ops.take(ops.constant(levels, np.float32), unpacked(swapped, 4, K * N), 0)
    weights = dequantize_blocks(
        values, scales, ops.constant(0, values.dtype), {0: block_size}, a.dtype
    )
    return ops.dot(a, ops.reshape(weights, (N, K)), ([-1], [1 if transB else 0]))


@operator("com.microsoft.GatherBlockQuantized")
def gather_blocks(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    """Dequantize only the rows that are asked for. Those out of range are zeros."""
    axis, blocked = (ops.normalize_axis(a, data.rank) for a in (gather_axis, quantize_axis))
    ensure(scales.rank == data.rank, f"scales of {scales.type} for {data.type}")
    length, is_packed = data.shape[axis], data.dtype == np.uint8
    index = ops.as_index(ops.reshape(indices, [indices.type.size]), length)
    index = ops.where(index < 0, index + length, index)
    if zero_points is None:
        zero_points = ops.constant(2 ** (bits - 1) * is_packed, data.dtype)
    elif is_packed:
        zero_points = unpacked(zero_points, bits, scales.shape[-1])
    width = data.shape[-1] * (8 // _checked_bits(bits) if is_packed else 1)
    block = block_size or dims.maximum(
        width if blocked == data.rank - 1 else data.shape[blocked], 1
    )

    is_table = data.is_constant and scales.is_constant and zero_points.is_constant
    if (
        is_table
        and (data.rank, axis, blocked) == (2, 0, 1)
        and 0 not in data.shape
        and block_size >= 0
    ):
        if is_packed:
            table = _decompressed(data, scales, zero_points, bits, *dims.as_ints([block, width]))
        else:
            table = dequantize_blocks(data, scales, zero_points, {1: block}, scales.dtype)
        y = ops.take(table, index, 0)
    else:
        rows = ops.take(data, index, axis)
        rows = unpacked(rows, bits, rows.shape[-1] * (8 // bits)) if is_packed else rows
        own, blocks = (index / block, {}) if blocked == axis else (index, {blocked: block})
        scales, zero_points = (
            ops.take(x, own, axis) if x.rank else x for x in (scales, zero_points)
        )
        y = dequantize_blocks(rows, scales, zero_points, blocks, scales.dtype)
    y = ops.where(ops.per_channel((index >= 0) & (index < length), y, axis), y, 0)
    shape = (*y.shape[:axis], *indices.shape, *y.shape[axis + 1 :])
    return ops.reshape(y, shape)
