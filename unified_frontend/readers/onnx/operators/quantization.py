"""Quantized tensors, and matmuls of them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....errors import ensure
from ....ir import DType, Fn, Value, ops, types
from ....library.quantization import by_blocks, dequantize
from ....library.rules import delegate
from ..table import operator, widened
from ..tensors import element_type
from .casts import convert
from .windows import conv, with_bias


def _by_channel(parameter: Value, x: Value, axis: int) -> Value:
    """A scale or a zero point for a tensor or for an axis, ready to broadcast over `x`."""
    if parameter.type.size == 1:
        return ops.reshape(parameter, ())
    return ops.per_channel(parameter, x, axis)


def _at_granularity(
    function: Callable[[Value, Value, Value], Value],
    x: Value,
    scale: Value,
    zero_point: Value,
    axis: int,
    block_size: int,
) -> Value:
    if block_size and (scale.type.size != 1 or zero_point.type.size != 1):
        blocks = {ops.normalize_axis(axis, x.rank): block_size}
        return by_blocks(function, x, scale, zero_point, blocks)
    return function(x, _by_channel(scale, x, axis), _by_channel(zero_point, x, axis))


def _or_zero(zero_point: Value | None, dtype: DType) -> Value:
    return ops.constant(0, dtype) if zero_point is None else zero_point


@operator("QuantizeLinear", "com.microsoft.QuantizeLinear")
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    zero_point = _or_zero(zero_point, element_type(output_dtype or 2))
    dtype = zero_point.dtype
    ensure(not output_dtype or dtype == element_type(output_dtype), "output_dtype does not fit")
    can_divide = types.is_float(scale.dtype) and not types.is_storage_only(scale.dtype)
    divided = element_type(precision) if precision else scale.dtype if can_divide else types.FLOAT32

    def quantize(x: Value, scale: Value, zero_point: Value) -> Value:
        if types.is_integer(dtype):
            return ops.quantize(x, scale, zero_point, dtype)
        quotient = widened(x / ops.cast(scale, divided))
        offset = ops.cast(zero_point, quotient.dtype)
        return convert(ops.where(Fn.EQ(offset, 0), quotient, quotient + offset), dtype, saturate)

    return _at_granularity(quantize, ops.cast(x, divided), scale, zero_point, axis, block_size)


@operator("DequantizeLinear", "com.microsoft.DequantizeLinear")
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = element_type(output_dtype) if output_dtype else scale.dtype
    zero_point = ops.cast(_or_zero(zero_point, x.dtype), x.dtype)
    return _at_granularity(partial(dequantize, dtype=dtype), x, scale, zero_point, axis, block_size)


@operator("DynamicQuantizeLinear")
def dynamic_quantize_linear(x: Value) -> tuple[Value, Value, Value]:
    low, high = (fn(ops.reduce(x, fn), 0) for fn in (Fn.MIN, Fn.MAX))
    scale = ops.where(Fn.EQ(high, low), 1, (high - low) / 255)
    zero_point = ops.quantize(-low, scale, 0, np.uint8)
    return ops.quantize(x, scale, zero_point, np.uint8), scale, zero_point


def _by_row(parameter: Value) -> Value:
    """A vector for the left operand of a matmul has an element for each row."""
    if parameter.type.size == 1:
        return ops.reshape(parameter, ())
    return parameter[:, None] if parameter.rank == 1 else parameter


def _centered(x: Value, zero_point: Value) -> Value:
    zero_point = ops.reshape(zero_point, ()) if zero_point.type.size == 1 else zero_point
    return ops.centered(x, zero_point, np.int32 if types.is_integer(x.dtype) else np.float32)


@operator("MatMulInteger")
def matmul_integer(
    a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value:
    left = _centered(a, _by_row(_or_zero(a_zero, a.dtype)))
    return ops.matmul(left, _centered(b, _or_zero(b_zero, b.dtype)))


def requantized(total: Value, scale: Value, zero_point: Value) -> Value:
    """A sum of products, in the type of the zero point."""
    scale = ops.reshape(scale, ()) if scale.type.size == 1 else scale
    zero_point = _by_row(zero_point)
    if not (types.is_integer(total.dtype) and types.is_integer(zero_point.dtype)):
        return quantize_linear(
            ops.cast(total, scale.dtype) * scale, ops.constant(1, scale.dtype), zero_point
        )
    rounded = ops.requantize(total, scale, ops.Rounding.FLOAT32_EVEN)
    return ops.saturate(rounded + ops.cast(zero_point, np.int32), zero_point.dtype)


@operator("QLinearMatMul")
def quantized_matmul(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value,
    y_scale: Value,
    y_zero: Value,
) -> Value:
    scale = widened(_by_row(a_scale)) * widened(b_scale) / widened(_by_row(y_scale))
    return requantized(matmul_integer(a, b, a_zero, b_zero), scale, y_zero)


@operator("ConvInteger")
def conv_integer(
    x: Value,
    kernel: Value,
    x_zero: Value | None = None,
    kernel_zero: Value | None = None,
    **attributes: Any,
) -> Value:
    x = _centered(x, ops.reshape(_or_zero(x_zero, x.dtype), ()))
    kernel = _centered(kernel, _by_channel(_or_zero(kernel_zero, kernel.dtype), kernel, 0))
    return delegate(conv, x, kernel, **attributes)


@operator("QLinearConv")
def quantized_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    kernel: Value,
    kernel_scale: Value,
    kernel_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    **attributes: Any,
) -> Value:
    total = with_bias(conv_integer(x, kernel, x_zero, kernel_zero, **attributes), bias)
    return requantized(total, _by_channel(x_scale * kernel_scale / y_scale, total, 1), y_zero)
