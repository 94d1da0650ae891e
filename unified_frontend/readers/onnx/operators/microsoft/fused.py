"""Normalizations, activations and matmuls that ONNX Runtime has fused."""

from __future__ import annotations

from typing import Any

import numpy as np

from .....ir import Fn, Value, ops
from .....library.rules import delegate
from ...table import Floats, choose, operator, plus, required, widened, with_rank
from .. import activations
from ..matmul import gemm
from ..normalization import layer_normalization, rms_normalization
from ..windows import conv


@operator("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.gelu(plus(x, bias))


@operator("com.microsoft.FastGelu")
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return ops.gelu(plus(x, bias), approximate=True)


@operator("com.microsoft.QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return activations.swish(x, alpha=alpha)


@operator("com.microsoft.ScaledSiLU")
def scaled_silu(x: Value, scale: Value | None = None, *, alpha: float = 1.0) -> Value:
    factor = ops.as_scalar(alpha if scale is None else scale, widened(x).dtype)
    scaled = ops.cast(widened(x) * factor, x.dtype)
    return scaled * Fn.SIGMOID(scaled)


@operator("com.microsoft.BiasSplitGelu")
def split_gelu(x: Value, bias: Value) -> Value:
    linear, gate = ops.split(x + bias, 2, -1)
    return linear * ops.gelu(gate)


def _skip_sum(x: Value, skip: Value, bias: Value | None) -> Value:
    return plus(widened(x) + widened(skip), None if bias is None else widened(bias))


@operator("com.microsoft.SkipLayerNormalization")
def skip_layer_normalization(
    x: Value,
    skip: Value,
    scale: Value,
    offset: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total, offset = _skip_sum(x, skip, bias), None if offset is None else widened(offset)
    y, mean, inverse = layer_normalization(total, widened(scale), offset, epsilon=epsilon)
    return [ops.cast(y, x.dtype), mean, inverse, ops.cast(total, x.dtype)]


@operator("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = _skip_sum(x, skip, bias)
    y, inverse = rms_normalization(total, widened(scale), epsilon=epsilon)
    mean = ops.full(inverse.shape, 0, inverse.dtype)
    return [ops.cast(y, x.dtype), mean, inverse, ops.cast(total, x.dtype)]


@operator("com.microsoft.EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Value,
    segment_ids: Value | None = None,
    words: Value | None = None,
    positions: Value | None = None,
    segments: Value | None = None,
    scale: Value | None = None,
    offset: Value | None = None,
    mask: Value | None = None,
    position_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    """`mask_index_type` only says whether the second output is used."""

    def embedded(table: Value | None, indices: Value) -> Value:
        return ops.take(required(table, "an embedding"), indices, 0, ops.Bounds.STRICT)

    batch, length = with_rank(ids, 2).shape
    total = embedded(words, ids)
    total += embedded(positions, ops.iota(length) if position_ids is None else position_ids)
    total = total if segment_ids is None else total + embedded(segments, segment_ids)
    y, *_ = layer_normalization(total, required(scale, "gamma"), offset, epsilon=epsilon)
    mask = ops.full((batch, length), 0, np.int32) if mask is None else mask
    return [y, ops.reduce(ops.cast(Fn.EQ(mask, 1), np.int32), Fn.ADD, [1]), total]


@operator("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, rows_first: int, transposed: int) -> Value:
        x = ops.move_axis(x, 0, -2) if rows_first else x
        return ops.move_axis(x, -1, -2) if transposed and x.rank > 1 else x

    return ops.matmul(arranged(a, transBatchA, transA), arranged(b, transBatchB, transB)) * alpha


@operator("com.microsoft.FusedConv")
def fused_conv(
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    residual: Value | None = None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    **attributes: Any,
) -> Value:
    y = plus(delegate(conv, x, kernel, bias, **attributes), residual)
    alpha, beta = list(activation_params[:1]), list(activation_params[1:])
    return activations.named(activation, alpha, beta)(y) if activation else y


@operator("com.microsoft.FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Value:
    second = activation_gamma if activation == "Selu" else activation_beta
    alpha, beta = ([] if x is None else [x] for x in (activation_alpha, second))
    y = delegate(gemm, a, b, c, **attributes)
    return activations.named(activation, alpha, beta)(y) if activation else y


@operator("com.microsoft.CDist")
def distances(a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    b = ops.conform(with_rank(b, 2), (b.shape[0], with_rank(a, 2).shape[1]))
    gaps = a[:, None] - b
    squares = ops.reduce(gaps * gaps, Fn.ADD, [2])
    is_root = choose({"euclidean": True, "sqeuclidean": False}, metric, "metric")
    return Fn.SQRT(squares) if is_root else squares
