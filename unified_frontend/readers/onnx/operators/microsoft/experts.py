"""Mixtures of experts. Each token reads only the weights of the experts that it is routed to."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from .....errors import ensure
from .....ir import Fn, Value, dims, ops
from .....ir.types import FLOAT32, UINT8
from .....library.quantization import dequantize_blocks
from .....library.rules import delegate
from ...table import choose, operator, refuse_any, required, widened, with_rank
from .quantized import unpacked

Layer: TypeAlias = Callable[[Value, Value], Value]
"""Takes an expert's number for each row, and the rows."""

_ACTIVATIONS: dict[str, Callable[[Value], Value] | None] = {
    "relu": ops.relu,
    "gelu": partial(ops.gelu, approximate=True),
    "silu": ops.silu,
    "identity": lambda x: x,
    "swiglu": None,
}


def _layer(matrices: Value, bias: Value | None) -> Layer:
    def apply(experts: Value, rows: Value) -> Value:
        y = ops.expert_dot(rows, ops.cast(matrices, FLOAT32), experts)
        return y if bias is None else y + ops.cast(ops.take(bias, experts, 0), FLOAT32)

    return apply


def _mixture(
    x: Value,
    logits: Value,
    layers: Sequence[Layer],
    shares: Value | None,
    *,
    k: int = 1,
    normalize_routing_weights: int = 0,
    activation_type: str = "relu",
    activation_alpha: float = 1.0,
    activation_beta: float = 0.0,
    swiglu_fusion: int = 0,
    swiglu_limit: float = math.inf,
    swiglu_limit_after_activation: int = 0,
    use_sparse_mixer: int = 0,
) -> Value:
    """`layers` has the first, the second, and perhaps a third whose result the first one gates."""
    refuse_any(use_sparse_mixer=use_sparse_mixer)
    first, second, *third = layers
    activation = choose(_ACTIVATIONS, activation_type, "activation_type")
    tokens = ops.cast(ops.reshape(with_rank(x, 2, 3), (-1, x.shape[-1])), FLOAT32)
    logits = ops.cast(with_rank(logits, 2), FLOAT32)
    _, experts = ops.top_k(logits, k, 1)
    shares = ops.take_along(ops.softmax(logits) if shares is None else shares, experts, 1)
    shares = ops.cast(shares, FLOAT32)
    if normalize_routing_weights:
        total = ops.reduce(shares, Fn.ADD, [1], keep=True)
        shares = shares / ops.where(Fn.EQ(total, 0), 1, total)

    def swiglu(gate: Value, linear: Value) -> Value:
        gate = gate if swiglu_limit_after_activation else Fn.MIN(gate, swiglu_limit)
        gate = gate * Fn.SIGMOID(gate * activation_alpha)
        gate = Fn.MIN(gate, swiglu_limit) if swiglu_limit_after_activation else gate
        return gate * (ops.clamp(linear, -swiglu_limit, swiglu_limit) + activation_beta)

    def hidden(experts: Value, rows: Value) -> Value:
        y, others = first(experts, rows), [layer(experts, rows) for layer in third]
        if activation:
            return math.prod(others, start=activation(y))
        if others:
            return swiglu(y, *others)
        is_split = choose({0: False, 1: False, 2: True}, swiglu_fusion, "swiglu_fusion")
        return swiglu(*ops.split(y, 2, 1)) if is_split else swiglu(y[:, ::2], y[:, 1::2])

    count, width = ops.unify(tokens.shape[0], logits.shape[0]), tokens.shape[1]
    rows = ops.expand(ops.conform(tokens, (count, width))[:, None], (count, k, width))
    experts = ops.reshape(ops.conform(experts, (count, k)), [count * k])
    y = second(experts, hidden(experts, ops.reshape(rows, (count * k, width))))
    y = ops.reduce(ops.reshape(y, (count, k, y.shape[1])) * shares[..., None], Fn.ADD, [1])
    return ops.cast(ops.reshape(y, x.shape), x.dtype)


@operator("com.microsoft.MoE")
def mixture(
    x: Value,
    logits: Value,
    first: Value,
    first_bias: Value | None,
    second: Value,
    second_bias: Value | None = None,
    third: Value | None = None,
    third_bias: Value | None = None,
    **attributes: Any,
) -> Value:
    pairs = (first, first_bias), (second, second_bias), (third, third_bias)
    layers = [_layer(_per_expert(w, logits), b) for w, b in pairs if w is not None]
    return delegate(_mixture, x, logits, layers, None, **attributes)


def _per_expert(weights: Value, logits: Value) -> Value:
    return ops.conform(with_rank(weights, 3), (with_rank(logits, 2).shape[1], *weights.shape[1:]))


@operator("com.microsoft.QMoE")
def quantized_mixture(
    x: Value,
    logits: Value,
    *inputs: Value | None,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    block_size: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
    **attributes: Any,
) -> Value:
    """Weights, scales and a bias for each of three layers, their zero points, and the shares.

    A CPU reads the weights as they are, unless `weights_prepacked` is 1.
    """
    refuse_any(quant_type=quant_type != "int", weights_prepacked=weights_prepacked == 1)
    refuse_any(global_scales=len(inputs) > 13)
    given = [*inputs, *[None] * (13 - len(inputs))]
    widths = fc1_expert_weight_bits, fc2_expert_weight_bits, fc3_expert_weight_bits
    layers = []
    for i, width in enumerate(widths[: 2 if given[6] is None else 3]):
        codes, scales = (required(v, "a weight or its scale") for v in given[3 * i : 3 * i + 2])
        stored = _per_expert(codes, logits), scales, given[9 + i]
        layers.append(_layer(_dequantized(*stored, width or expert_weight_bits), given[3 * i + 2]))
    if given[12] is None:  # unlike the float operator, it then takes the softmax of the best alone
        attributes["normalize_routing_weights"] = 1
    return delegate(_mixture, x, logits, layers, given[12], **attributes)


def _dequantized(codes: Value, scales: Value, zero_points: Value | None, bits: int) -> Value:
    """The scales' shape gives the block size. Zero points are packed along their last axis."""
    ensure(bits > 0, f"weights of {bits} bits")
    codes = unpacked(codes, bits, codes.shape[2] * (8 // bits))
    scales = with_rank(scales, 2, 3)
    if zero_points is None:
        zero_points = ops.full(scales.shape, 2 ** (bits - 1), UINT8)
    else:
        zero_points = unpacked(zero_points, bits, scales.shape[-1])
    if scales.rank == 2:
        scales, zero_points = scales[..., None], zero_points[..., None]
    ensure(scales.shape[2] != 0, "it has no scales")
    block = {2: codes.shape[2] // scales.shape[2]}
    return dequantize_blocks(codes, scales, zero_points, block, FLOAT32)


@operator("com.microsoft.MoEGroupRouter")
def route_by_groups(
    logits: Value,
    bias: Value,
    projection: Value | None = None,
    *,
    top_k: int,
    n_group: int = 1,
    topk_group: int = 1,
    group_topk: int = 2,
    router_sentinel: float = -10000.0,
) -> list[Value]:
    """DeepSeek-V3's router: the best experts of the best groups get their log scores.

    The other two outputs are all the scores, with and without the bias.
    """
    ensure(logits.rank and min(top_k, n_group, topk_group, group_topk) > 0, "a count is below 1")
    rows = widened(ops.reshape(logits, (dims.product(logits.shape[:-1]), logits.shape[-1])))
    if projection is not None:
        rows = ops.dot(rows, widened(with_rank(projection, 2)), ([1], [1]))
    scores, (tokens, experts) = Fn.SIGMOID(rows), rows.shape
    biased = scores + ops.conform(bias, [experts])

    def is_among_best(x: Value, count: int) -> Value:
        best = ops.top_k(x, dims.minimum(count, x.shape[1]), 1)[1]
        flags = ops.full(x.shape, False, bool)
        return ops.scatter(flags, ops.along_axis(x, best, 1), ops.constant(True), is_unique=True)

    groups = ops.reshape(biased, (tokens, n_group, experts // n_group))
    leaders, _ = ops.top_k(groups, dims.minimum(group_topk, groups.shape[2]), 2)
    is_active = is_among_best(ops.reduce(leaders, Fn.ADD, [2]), topk_group)
    candidates = ops.reshape(ops.where(is_active[..., None], groups, -np.inf), rows.shape)
    logs = ops.where(
        is_among_best(candidates, top_k), Fn.LOG(Fn.MAX(scores, 1e-20)), router_sentinel
    )
    return [ops.cast(logs, logits.dtype), biased, scores]
