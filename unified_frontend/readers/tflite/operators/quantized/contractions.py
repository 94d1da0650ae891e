"""Quantized convolutions and matmuls: the float rule on centered integers, rescaled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .....errors import ensure
from .....ir import Array, DType, Value, ops, types
from .....ir.ops import Rounding
from ...quantized import Quantized, rescaled, widened
from ...subgraphs import Site
from ...table import quantized
from ...tensors import Tensor
from .. import layers


def _accumulator(x: Quantized, bias: Quantized | None, bias_type: str = "") -> DType:
    has_int32_bias = bias.value.dtype == types.INT32 if bias else bias_type == "INT32"
    return types.INT32 if has_int32_bias or x.value.dtype.itemsize == 1 else types.INT64


def _scale(out: Tensor, x: Quantized, weights: Quantized) -> Array:
    """The factor from sums to outputs: one number, or one for each output channel."""
    scales = weights.tensor.scales
    ensure(scales.size, f"the weights {weights.tensor.name!r} have no scale")
    return x.scale * np.asarray(scales if scales.size > 1 else scales[0], np.float64) / out.scale


def _rounding(sums: Value) -> Rounding:
    return Rounding.ONCE_SHORT if sums.dtype == types.INT64 else Rounding.TWICE


def _convolution(rule: Callable[..., Value]) -> Callable[..., Value]:
    def convolve(
        x: Quantized,
        kernel: Quantized,
        bias: Quantized | None = None,
        *,
        fused_activation_function: str,
        quantized_bias_type: str = "",
        site: Site,
        **geometry: Any,
    ) -> Value:
        out = site.output
        wide = _accumulator(x, bias, quantized_bias_type)
        sums = rule(x.centered(wide), kernel.centered(wide), widened(bias, wide), **geometry)
        scale = _scale(out, x, kernel)
        return rescaled(out, sums, scale, fused_activation_function, _rounding(sums))

    return convolve


quantized("CONV_2D")(_convolution(layers.conv_2d))
quantized("DEPTHWISE_CONV_2D")(_convolution(layers.depthwise_conv_2d))


@quantized("TRANSPOSE_CONV")
def transpose_conv(
    shape: Quantized,
    kernel: Quantized,
    x: Quantized,
    bias: Quantized | None = None,
    *,
    quantized_bias_type: str,
    site: Site,
    **geometry: Any,
) -> Value:
    def rule(x: Value, kernel: Value, bias: Value | None, **geometry: Any) -> Value:
        return layers.transpose_conv(shape.value, kernel, x, bias, **geometry)

    return _convolution(rule)(
        x, kernel, bias, quantized_bias_type=quantized_bias_type, site=site, **geometry
    )


@quantized("FULLY_CONNECTED")
def fully_connected(
    x: Quantized,
    weights: Quantized,
    bias: Quantized | None = None,
    *,
    keep_num_dims: bool,
    weights_format: str,
    fused_activation_function: str,
    quantized_bias_type: str,
    site: Site,
) -> list[Value]:
    """Apply a quantized dense layer. With shuffled weights, a second output is scratch space."""
    out = site.output
    wide = _accumulator(x, bias, quantized_bias_type)
    x = x.holding(layers.as_rows(x.value, weights.value, keep_num_dims))
    if weights_format != "DEFAULT":
        weights = weights.holding(_unshuffled(weights.value))
    offsets = widened(bias, wide)
    sums = layers.fully_connected(
        x.centered(wide), weights.centered(wide), offsets, keep_num_dims=True, site=site
    )
    scale = _scale(out, x, weights)
    is_fixed = weights_format != "DEFAULT" or weights.value.dtype == np.int16
    rounding = _rounding(sums) if is_fixed else Rounding.FLOAT64_AWAY
    return [rescaled(out, sums, scale, fused_activation_function, rounding), x.value]


def _unshuffled(weights: Value) -> Value:
    """Restore weights that are stored in blocks of 4 by 16, with their sign bits flipped."""
    ensure(weights.dtype == np.uint8, "only uint8 weights can be shuffled")
    blocks = ops.reshape(weights ^ 0x80, (-1, weights.shape[1] // 16, 4, 16))
    return ops.reshape(ops.move_axis(blocks, 2, 1), weights.shape)


@quantized("BATCH_MATMUL")
def batch_matmul(a: Quantized, b: Quantized, *, adj_x: bool, adj_y: bool, site: Site) -> Value:
    out = site.output
    if out.dtype == types.INT32:  # the plain sums, without zero points or scales
        left, right = ops.cast(a.value, out.dtype), ops.cast(b.value, out.dtype)
        return layers.matmul(left, right, adj_x=adj_x, adj_y=adj_y)
    wide = _accumulator(a, None)
    sums = layers.matmul(a.centered(wide), b.centered(wide), adj_x=adj_x, adj_y=adj_y)
    return rescaled(out, sums, _scale(out, a, b), rounding=_rounding(sums))
