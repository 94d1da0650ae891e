"""Matmuls, convolutions and batch normalization."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...ir import DType, Fn, Value, ops, types
from .. import einsum as library_einsum
from .reductions import Padding, window_of
from .table import Ints, Site, operator


def factors(result: DType, *operands: Value) -> list[Value]:
    """The operands of a matmul in one type: that of the result, unless that would round them."""
    dtype = result
    for x in operands:
        is_exact = types.is_integer(x.dtype) or x.dtype in (dtype, types.BOOL)
        if not is_exact and (types.is_integer(dtype) or types.bits(x.dtype) >= types.bits(dtype)):
            dtype = np.result_type(types.accumulator(x.dtype), types.accumulator(dtype))
    return [ops.cast(x, dtype) for x in operands]


@dataclass(frozen=True)
class DotAlgorithm:
    """The types that a matmul computes in. `None` is one that NumPy lacks, such as tf32."""

    left: DType | None
    right: DType | None
    accumulation: DType | None
    passes: int
    """The number of passes. Each takes other bits of the operands."""


@operator("stablehlo.dot_general")
def dot_general(
    a: Value,
    b: Value,
    *,
    lhs_batching_dimensions: Ints,
    rhs_batching_dimensions: Ints,
    lhs_contracting_dimensions: Ints,
    rhs_contracting_dimensions: Ints,
    precision_config: Sequence[str] = (),
    algorithm: DotAlgorithm | None = None,
    site: Site,
) -> Value:
    """Every matmul has full precision, except where an algorithm names one type to round to."""
    dtype = site.result.dtype
    if algorithm is not None and not types.is_complex(dtype):
        if algorithm.passes == 1:
            a = a if algorithm.left is None else ops.cast(a, algorithm.left)
            b = b if algorithm.right is None else ops.cast(b, algorithm.right)
        dtype = dtype if algorithm.accumulation is None else algorithm.accumulation
    a, b = factors(dtype, a, b)
    contracting = lhs_contracting_dimensions, rhs_contracting_dimensions
    return ops.dot(a, b, contracting, (lhs_batching_dimensions, rhs_batching_dimensions))


@operator("stablehlo.dot")
def dot(a: Value, b: Value, *, precision_config: Sequence[str] = (), site: Site) -> Value:
    return ops.matmul(*factors(site.result.dtype, a, b))


@operator("stablehlo.einsum", "stablehlo.unary_einsum")
def einsum(*operands: Value, einsum_config: str, site: Site) -> Value:
    return library_einsum.einsum(einsum_config, factors(site.result.dtype, *operands))


@operator("stablehlo.convolution", "stablehlo.dynamic_conv")
def convolution(
    x: Value,
    kernel: Value,
    dynamic_padding: Value | None = None,
    *,
    input_batch_dimension: int,
    input_feature_dimension: int,
    input_spatial_dimensions: Ints,
    kernel_input_feature_dimension: int,
    kernel_output_feature_dimension: int,
    kernel_spatial_dimensions: Ints,
    output_batch_dimension: int,
    output_feature_dimension: int,
    output_spatial_dimensions: Ints,
    feature_group_count: int,
    batch_group_count: int,
    window_strides: Ints = (),
    padding: Padding = (),
    lhs_dilation: Ints = (),
    rhs_dilation: Ints = (),
    window_reversal: Sequence[bool] = (),
    precision_config: Sequence[str] = (),
    site: Site,
) -> Value:
    spatial = ops.normalize_axes(kernel_spatial_dimensions, kernel.rank)
    layout = ops.ConvLayout(
        (input_batch_dimension, input_feature_dimension, *input_spatial_dimensions),
        (kernel_output_feature_dimension, kernel_input_feature_dimension, *spatial),
        (output_batch_dimension, output_feature_dimension, *output_spatial_dimensions),
    )
    if dynamic_padding is not None:
        padding = ops.as_dims(dynamic_padding, signed=True)
    x, kernel = factors(site.result.dtype, x, kernel)
    kernel = ops.reverse(kernel, list(itertools.compress(spatial, window_reversal)))
    sizes = ops.by_role(kernel.shape, spatial)
    window = window_of(sizes, window_strides, padding, rhs_dilation, lhs_dilation)
    return ops.conv(x, kernel, window, layout, feature_group_count, batch_groups=batch_group_count)


@operator("stablehlo.batch_norm_inference")
def batch_norm_inference(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float,
    feature_index: int,
) -> Value:
    return ops.batch_norm(x, scale, offset, mean, variance, epsilon, feature_index)


def _by_feature(x: Value, axis: int, *vectors: Value) -> tuple[list[int], list[Value]]:
    """The other axes, and the operands ready to compute with."""
    aligned = [x, *(ops.per_channel(v, x, axis) for v in vectors)]
    others = [a for a in range(x.rank) if a != axis]
    return others, [ops.cast(v, types.accumulator(x.dtype)) for v in aligned]


@operator("stablehlo.batch_norm_training")
def batch_norm_training(
    x: Value, scale: Value, offset: Value, *, epsilon: float, feature_index: int
) -> list[Value]:
    axes, (x, scale, offset) = _by_feature(x, feature_index, scale, offset)
    mean = ops.mean(x, axes, keep=True)
    variance = ops.mean((x - mean) ** 2, axes, keep=True)
    normalized = (x - mean) * Fn.RSQRT(variance + epsilon)
    return [normalized * scale + offset, ops.squeeze(mean, axes), ops.squeeze(variance, axes)]


@operator("stablehlo.batch_norm_grad")
def batch_norm_grad(
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    gradient: Value,
    *,
    epsilon: float,
    feature_index: int,
) -> list[Value]:
    x, gradient = ops.same_shape(x, gradient)
    axes, (x, scale, mean, variance) = _by_feature(x, feature_index, scale, mean, variance)
    gradient, factor = ops.cast(gradient, x.dtype), Fn.RSQRT(variance + epsilon)
    normalized = (x - mean) * factor
    along = normalized * ops.mean(gradient * normalized, axes, keep=True)
    return [
        (gradient - ops.mean(gradient, axes, keep=True) - along) * (scale * factor),
        ops.reduce(gradient * normalized, Fn.ADD, axes),
        ops.reduce(gradient, Fn.ADD, axes),
    ]
