"""The quantize and dequantize operators of PT2E, and fake quantization."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....ir import DType, Fn, Value, ops, types
from ....ir.types import FLOAT32, INT32
from ....library import quantization
from ....library.rules import R, widened
from ..table import Operand, Site, aten, converted, operator


def _decomposed(name: str) -> Callable[[R], R]:
    return operator(f"quantized_decomposed.{name}")


def _numbers(x: Operand | None, dtype: DType) -> Value:
    value = converted(0 if x is None else x, dtype)
    return ops.reshape(value, ()) if value.type.size == 1 else value


def _quantized(x: Value, scale: Value, zero_point: Value, low: Operand, high: Operand) -> Value:
    """PyTorch multiplies by the inverse of the scale, which rounds some ties another way."""
    steps = Fn.ROUND_EVEN(widened(x) * ops.cast(1 / scale, widened(x).dtype))
    return ops.clamp(
        steps + ops.cast(zero_point, steps.dtype), *(converted(n, steps.dtype) for n in (low, high))
    )


@_decomposed("quantize_per_tensor")
def quantize(
    x: Value, scale: Operand, zero_point: Operand, low: Operand, high: Operand, dtype: DType
) -> Value:
    return _quantized(x, _numbers(scale, types.FLOAT64), _numbers(zero_point, INT32), low, high)


@_decomposed("dequantize_per_tensor")
def dequantize(
    x: Value,
    scale: Operand,
    zero_point: Operand | None,
    low: Operand,
    high: Operand,
    dtype: DType,
    *,
    out_dtype: DType | None = None,
    site: Site,
) -> Value:
    return quantization.dequantize(
        x, _numbers(scale, FLOAT32), _numbers(zero_point, x.dtype), site.dtype
    )


def _by_channel(x: Value, axis: int, *numbers: Value | None) -> list[Value]:
    return [ops.per_channel(ops.constant(0, INT32) if n is None else n, x, axis) for n in numbers]


@_decomposed("quantize_per_channel")
def quantize_channels(
    x: Value, scales: Value, zero_points: Value, axis: int, low: int, high: int, dtype: DType
) -> Value:
    scales, zero_points = _by_channel(x, axis, scales, zero_points)
    return _quantized(x, scales, zero_points, low, high)


@_decomposed("dequantize_per_channel")
def dequantize_channels(
    x: Value,
    scales: Value,
    zero_points: Value | None,
    axis: int,
    low: int,
    high: int,
    dtype: DType,
    *,
    out_dtype: DType | None = None,
    site: Site,
) -> Value:
    scales, zero_points = _by_channel(x, axis, scales, zero_points)
    return dequantize(x, scales, zero_points, low, high, dtype, site=site)


@_decomposed("quantize_per_token")
def quantize_tokens(
    x: Value, scales: Value, zero_points: Value, low: int, high: int, dtype: DType
) -> Value:
    """Unlike the others, it rounds after it has added the zero point."""
    x = widened(x)
    steps = x * ops.cast(1 / scales, x.dtype) + ops.cast(zero_points, x.dtype)
    return ops.clamp(Fn.ROUND_EVEN(steps), low, high)


@_decomposed("dequantize_per_token")
def dequantize_tokens(
    x: Value,
    scales: Value,
    zero_points: Value,
    low: int,
    high: int,
    dtype: DType,
    *,
    output_dtype: DType | None = None,
    site: Site,
) -> Value:
    return dequantize(x, scales, zero_points, low, high, dtype, site=site)


@_decomposed("dequantize_per_channel_group")
def dequantize_groups(
    x: Value,
    scales: Value,
    zero_points: Value | None,
    low: int,
    high: int,
    dtype: DType,
    *,
    group_size: int = 128,
    output_dtype: DType | None = None,
    site: Site,
) -> Value:
    blocks = {x.rank - 1: group_size}
    return quantization.dequantize_blocks(
        x, scales, _numbers(zero_points, x.dtype), blocks, site.dtype
    )


@_decomposed("choose_qparams")
def choose_parameters(x: Value, low: int, high: int, eps: float, dtype: DType) -> Sequence[Value]:
    """The scale and the zero point of dynamic quantization, for a range that includes zero."""
    least, most = (fn(ops.reduce(widened(x), fn), 0)[None] for fn in (Fn.MIN, Fn.MAX))
    scale = Fn.MAX((most - least) / (high - low), eps)
    return scale, ops.clamp(low - Fn.ROUND_EVEN(least / scale), low, high)


@aten("fake_quantize_per_tensor_affine")
def fake_quantize(x: Value, scale: Operand, zero_point: Operand, low: int, high: int) -> Value:
    scale, zero_point = _numbers(scale, FLOAT32), _numbers(zero_point, FLOAT32)
    steps = _quantized(x, scale, zero_point, low, high)
    return (steps - ops.cast(zero_point, steps.dtype)) * ops.cast(scale, steps.dtype)


@aten("fake_quantize_per_channel_affine")
def fake_quantize_channels(
    x: Value, scales: Value, zero_points: Value, axis: int, low: int, high: int
) -> Value:
    scales, zero_points = _by_channel(x, axis, scales, zero_points)
    return fake_quantize(x, scales, zero_points, low, high)
