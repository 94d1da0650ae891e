"""Attention and rotary embeddings. Heads are `[batch, head, position, feature]`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....errors import ensure
from ....ir import Dim, Fn, Operand, Value, dims, ops, types
from ..table import Site, choose, operator, plus, widened, with_rank
from ..tensors import element_type


def split_heads(x: Value, count: int) -> Value:
    """Split `[batch, position, all features]` into heads, unless it is split already."""
    if with_rank(x, 3, 4).rank == 4:
        return x
    ensure(count > 0, "it needs the number of heads")
    return ops.move_axis(ops.reshape(x, (*x.shape[:2], count, x.shape[2] // count)), 2, 1)


def merge_heads(x: Value) -> Value:
    batch, heads, length, width = x.shape
    return ops.reshape(ops.move_axis(x, 1, 2), (batch, length, heads * width))


def after_past(past: Value | None, x: Value) -> Value:
    return x if past is None else ops.concat([past, x], 2)


def masking(is_visible: Value, dtype: types.DType, hidden: Operand = -math.inf) -> Value:
    """A mask as a bias."""
    return ops.where(is_visible, ops.constant(0, dtype), hidden)


@dataclass(frozen=True)
class Heads:
    """One attention, stage by stage. Keys and values may have fewer heads than queries."""

    query: Value
    key: Value
    value: Value
    scale: float | None = None
    bias: Value | None = None
    softcap: float = 0.0
    sink: Value | None = None
    """The score of an extra key that has no value."""
    span: ops.Span | None = None
    zeroed: ops.Zeroed = ops.Zeroed.NONE
    span_adds: bool = False

    def _shared(self, x: Value) -> Value:
        ops.require_at_least(x.shape[1], 1, "it has no heads")
        repeated = ops.repeat(x, self.query.shape[1] // x.shape[1], 1)
        return ops.conform(repeated, (*self.query.shape[:2], *x.shape[2:]))

    @cached_property
    def _scaled_query(self) -> tuple[Value, float]:
        width = self.query.shape[3]
        if self.scale is not None:
            return self.query, self.scale
        if isinstance(width, int):
            return self.query, 1 / math.sqrt(max(width, 1))
        return self.query * Fn.RSQRT(ops.as_value(width, self.query.dtype)), 1.0

    def products(self) -> Value:
        query, scale = self._scaled_query
        return ops.matmul(query, ops.move_axis(self._shared(self.key), 2, 3)) * scale

    def capped(self) -> Value:
        products = self.products()
        return Fn.TANH(products / self.softcap) * self.softcap if self.softcap else products

    def scores(self) -> Value:
        scores = plus(self.capped(), self.bias)
        return self.span.hide(scores, adds=self.span_adds) if self.span else scores

    def weights(self) -> Value:
        scores = self.scores()
        if self.sink is None:
            return ops.attention_weights(scores, self.zeroed, self.bias, self.span)
        sink = ops.expand(self.sink, (*scores.shape[:3], 1))
        return ops.slice_axis(ops.softmax(ops.concat([scores, sink], 3)), 3, 0, scores.shape[3])

    def output(self) -> Value:
        if self.sink is not None:
            return ops.matmul(self.weights(), self._shared(self.value))
        (query, scale), key, value, group = self._scaled_query, self.key, self.value, 1
        heads, shared = query.shape[1], key.shape[1]
        if isinstance(heads, int) and isinstance(shared, int) and 0 < shared < heads:
            ensure(heads % shared == 0, f"{heads} heads cannot share {shared} heads of keys")
            group = heads // shared
            key, value = (ops.conform(x, (query.shape[0], *x.shape[1:])) for x in (key, value))
        else:
            key, value = self._shared(key), self._shared(value)
        return ops.attention(
            query,
            key,
            value,
            scale,
            self.bias,
            self.span,
            group=group,
            softcap=self.softcap,
            zeroed=self.zeroed,
            span_adds=self.span_adds,
        )


def span(firsts: Sequence[Value], ends: Sequence[Value], keys: Dim) -> ops.Span | None:
    """The keys that lie within all of these bounds."""
    if not firsts and not ends:
        return None
    first = functools.reduce(Fn.MAX, firsts) if firsts else ops.sizes(0)
    return ops.Span(first, functools.reduce(Fn.MIN, ends) if ends else ops.sizes(keys))


@operator("Attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    key_counts: Value | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    is_causal: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    qk_matmul_output_mode: int = 0,
    site: Site,
) -> list[Value]:
    ensure(types.is_float(query.dtype), f"attention on {query.type}")
    q = split_heads(query, q_num_heads)
    k = after_past(past_key, split_heads(key, kv_num_heads))
    v = after_past(past_value, split_heads(value, kv_num_heads))
    is_double = element_type(softmax_precision) == types.FLOAT64
    wide = types.FLOAT64 if is_double else types.accumulator(q.dtype)
    queries, keys = q.shape[2], k.shape[2]

    ends, offset = [], ops.sizes(0 if past_key is None else past_key.shape[2])
    if key_counts is not None:
        ends.append(ops.cast(with_rank(key_counts, 1), np.int64)[:, None, None, None])
        offset = ends[0] - queries if past_key is None else offset
    place = ops.iota(queries, rank=2) + offset
    if is_causal or right_window_size >= 0:
        ends.append(place + (1 if is_causal else min(right_window_size, dims.UNBOUNDED) + 1))
    visible = span([place - left_window_size] if left_window_size >= 0 else [], ends, keys)
    bias = None if mask is None else _mask_as_bias(mask, keys, wide)

    zeroed = ops.Zeroed.NONE if bias is None and visible is None else ops.Zeroed.MASKED
    heads = Heads(ops.cast(q, wide), ops.cast(k, wide), ops.cast(v, wide), scale, bias, softcap)
    heads = replace(heads, span=visible, zeroed=zeroed, span_adds=True)
    y = ops.cast(heads.output(), q.dtype)
    results = [merge_heads(y) if query.rank == 3 else y, k, v]
    if site.output_count > 3:
        stages = (heads.products, heads.capped, heads.scores, heads.weights)
        stage = choose(dict(enumerate(stages)), qk_matmul_output_mode, "qk_matmul_output_mode")
        results.append(ops.cast(stage(), q.dtype))
    return results


def _mask_as_bias(mask: Value, keys: Dim, dtype: types.DType) -> Value:
    """Keys past the end of the mask are hidden."""
    bias = masking(mask, dtype) if mask.dtype == bool else ops.cast(mask, dtype)
    if not bias.rank:
        return ops.expand(bias, [keys])
    ops.require_at_least(keys, bias.shape[-1], "the mask is longer than the keys")
    return ops.pad(
        bias, [0] * bias.rank, [*[0] * (bias.rank - 1), keys - bias.shape[-1]], -math.inf
    )


def rotate(x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """Turn pairs of the first features of heads, by angles `[batch, position, pair]`."""
    pairs = with_rank(cos, 3).shape[2]
    turned = widened(ops.slice_axis(x, 3, 0, 2 * pairs))
    shape = (*turned.shape[:3], pairs)
    cos, sin = (ops.broadcastable(widened(with_rank(y, 3))[:, None], shape) for y in (cos, sin))
    turned = ops.Rotary(bool(interleaved))(turned, cos, ops.conform(sin, cos.shape))
    return ops.concat(
        [ops.cast(turned, x.dtype), ops.slice_axis(x, 3, 2 * pairs, x.shape[3] - 2 * pairs)], 3
    )


@operator("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    num_heads: int = 0,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
) -> Value:
    heads = split_heads(x, num_heads)
    if positions is not None:
        cos, sin = (ops.take(table, positions, 0, ops.Bounds.STRICT) for table in (cos, sin))
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    y = rotate(
        heads, ops.slice_axis(cos, -1, 0, pairs), ops.slice_axis(sin, -1, 0, pairs), interleaved
    )
    return merge_heads(y) if x.rank == 3 else y
