"""ONNX Runtime's attention operators."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from .....errors import UnsupportedError, ensure
from .....ir import Dim, Fn, Value, ops
from .....library.rules import delegate
from ...table import Ints, Site, choose, one_size, operator, plus, refuse_any, required, with_rank
from ..attention import Heads, after_past, masking, merge_heads, rotate, span, split_heads
from .quantized import matmul_to_float


def _visible(mask: Value, batch: Dim, keys: Dim) -> Value:
    """Find the visible keys, from flags or from where they end and perhaps where they start."""
    if with_rank(mask, 1, 2, 3, 4).rank == 4:
        raise UnsupportedError(f"a mask of {mask.type}")
    if mask.rank > 1:
        return (mask[:, None, None] if mask.rank == 2 else mask[:, None]) > 0
    if mask.shape == (3 * batch + 2,):  # the rest tells a GPU where packed sequences start
        mask = ops.slice_axis(mask, 0, 0, batch)
    bounds, place = ops.cast(mask, np.int64)[:, None, None, None], ops.iota(keys)
    if mask.shape[0] != 2 * batch:
        return place < ops.conform(bounds, (batch, 1, 1, 1))
    ends, starts = ops.split(bounds, 2, 0)
    return (place < ends) & (place >= starts)


def _masked(
    heads: Heads,
    mask: Value | None = None,
    past: Value | None = None,
    *,
    scale: float = 0.0,
    unidirectional: int = 0,
    mask_filter_value: float = -10000.0,
) -> Heads:
    (batch, _, queries, _), keys = heads.query.shape, heads.key.shape[2]
    bias, dtype = heads.bias, heads.query.dtype
    if mask is not None:
        bias = plus(masking(_visible(mask, batch, keys), dtype, mask_filter_value), bias)
    end = ops.iota(queries, rank=2) + (1 if past is None else past.shape[2] + 1)
    causal = span(
        [], [ops.where(ops.sizes(queries) <= 1, keys, end)] if unidirectional else [], keys
    )
    return replace(heads, scale=scale or None, bias=bias, span=causal, span_adds=True)


def _self_attention(
    projected: Value,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Ints = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **attributes: Any,
) -> list[Value]:
    refuse_any(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    ensure(len(qkv_hidden_sizes) in (0, 3), "qkv_hidden_sizes needs three sizes")
    parts = ops.split(with_rank(projected, 3), qkv_hidden_sizes or 3, 2)
    q, k, v = (split_heads(part, num_heads) for part in parts)
    past_key, past_value = (None, None) if past is None else (with_rank(past, 5)[0], past[1])
    k, v = after_past(past_key, k), after_past(past_value, v)
    heads = delegate(_masked, Heads(q, k, v, bias=attention_bias), mask, past_key, **attributes)
    present = [ops.stack([k, v], 0)] if k.shape == v.shape else []
    return [merge_heads(heads.output()), *present]


@operator("com.microsoft.Attention")
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_length: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    """`past_length` goes with a shared buffer, which is refused."""
    projected = plus(ops.matmul(x, weights), bias)
    return delegate(_self_attention, projected, mask, past, attention_bias, **attributes)


@operator("com.microsoft.QAttention")
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    projected = matmul_to_float(x, weights, x_scale, weight_scale, x_zero, weight_zero, bias)
    return delegate(_self_attention, projected, mask, past, **attributes)


def _unpacked(x: Value, count: int) -> list[Value]:
    """Split `[batch, position, head, count, feature]` into `count` tensors."""
    parts = ops.split(ops.conform(x, (*x.shape[:3], count, x.shape[-1])), count, 3)
    return [ops.reshape(part, (*x.shape[:2], x.shape[2] * x.shape[4])) for part in parts]


@operator("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    beams: Value | None = None,
    *,
    num_heads: int,
    site: Site,
    **attributes: Any,
) -> list[Value]:
    if key is None:
        parts = _unpacked(query, 3)
    else:
        parts = [query, *(_unpacked(key, 2) if value is None else [key, value])]
    q, k, v = (split_heads(part, num_heads) for part in parts)
    if bias is not None:
        shares = ops.split(with_rank(bias, 1), [x.shape[1] * x.shape[3] for x in (q, k, v)], 0)
        q, k, v = (  # keys and values that come as heads are from a cache, and have their bias
            x if part.rank == 4 else x + split_heads(share[None, None], num_heads)
            for x, part, share in zip((q, k, v), parts, shares, strict=True)
        )
    if past_length is None or past_key is None:
        refuse_any(cache_indirection=past_key is not None and beams is not None)
        k, v = presents = [after_past(past_key, k), after_past(past_value, v)]
    else:  # the past is a buffer, of which only this much is filled
        buffers = [with_rank(required(x, "a past"), 4) for x in (past_key, past_value)]
        length = one_size(past_length)
        presents = [_written(*pair, length) for pair in zip(buffers, (k, v), strict=True)]
        pasts = (ops.slice_axis(x, 2, 0, length) for x in buffers)
        past_key, past_value = (_of_beams(x, beams, q.shape[2]) for x in pasts)
        k, v = after_past(past_key, k), after_past(past_value, v)
    heads = delegate(_masked, Heads(q, k, v, bias=attention_bias), mask, past_key, **attributes)
    scores = [heads.scores()] if site.output_count > 3 else []
    return [merge_heads(heads.output()), *presents, *scores]


def _written(buffer: Value, new: Value, start: Dim) -> Value:
    ops.require_at_least(buffer.shape[2], start + new.shape[2], "the past has no room")
    return ops.scatter(buffer, {2: ops.iota(new.shape[2]) + start}, new, is_unique=True)


def _of_beams(past: Value, beams: Value | None, queries: Dim) -> Value:
    """`beams[sample, beam, position]` is the beam of that sample whose row holds the position.

    It applies only to a step of one token.
    """
    if beams is None:
        return past
    (samples, width, _), (batch, heads, length, _) = with_rank(beams, 3).shape, past.shape
    own = ops.as_index(ops.slice_axis(beams, 2, 0, length), width, ops.Bounds.STRICT)
    own = ops.where(Fn.EQ(ops.sizes(queries), 1), own, ops.iota(width, rank=2))
    rows = ops.reshape(own + ops.iota(samples, rank=3) * width, (batch, 1, length))
    return ops.gather(past, {0: rows, 1: ops.iota(heads, rank=2), 2: ops.iota(length)})


def rotated(
    x: Value, positions: Value, cos: Value | None, sin: Value | None, interleaved: int
) -> Value:
    tables = (with_rank(required(table, "a rotary cache"), 2) for table in (cos, sin))
    cos, sin = (ops.take(table, positions, 0, ops.Bounds.STRICT) for table in tables)
    return rotate(x, cos, sin, interleaved)


@operator("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    num_heads: int = 0,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """`is_packed_batching` only lifts a check of ONNX Runtime's on the length."""
    refuse_any(scale=scale != 1)
    width = 2 * with_rank(cos, 2).shape[1]
    count = num_heads or ops.as_ints(ops.sizes(with_rank(x, 3, 4).shape[-1] // width), "heads")[0]
    heads = split_heads(x, count)
    if positions.rank < 2:  # only the first position
        positions = ops.as_scalar(positions, np.int64) + ops.iota(heads.shape[2], axis=1, rank=2)
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    cos, sin = (ops.slice_axis(table, -1, 0, pairs) for table in (cos, sin))
    y = rotated(heads, positions, cos, sin, interleaved)
    return merge_heads(y) if x.rank == 3 else y


@operator("com.microsoft.MRotaryEmbedding")
def multimodal_rotary_embedding(
    x: Value,
    positions: Value,
    cos: Value,
    sin: Value,
    *,
    mrope_section: Ints,
    mrope_layout: int = 0,
    num_heads: int = 0,
    interleaved: int = 0,
    rotary_embedding_dim: int = 0,
    is_packed_batching: int = 0,
    scale: float = 1.0,
) -> Value:
    """Each pair of features takes its angle from one of three positions: time, row or column."""
    pairs = sum(mrope_section)
    ensure(len(mrope_section) == 3 and min(mrope_section) >= 0, "it needs three sections")
    cos, sin = (ops.slice_axis(with_rank(table, 2), 1, 0, pairs) for table in (cos, sin))
    ensure(rotary_embedding_dim in (0, 2 * pairs), "its sections do not add up")
    if choose({0: False, 1: True}, mrope_layout, "mrope_layout"):
        turn, stream = np.divmod(np.arange(pairs), 3)
        streams = np.where(turn < np.take(mrope_section, stream), stream, 0)
    else:
        streams = np.repeat(np.arange(3), mrope_section)
    rows = ops.move_axis(
        ops.take(with_rank(positions, 3), ops.constant(streams), 0, ops.Bounds.STRICT), 0, -1
    )
    cos, sin = (
        ops.gather(t, {0: rows, 1: ops.iota(pairs)}, ops.Bounds.STRICT) * scale for t in (cos, sin)
    )
    count = (
        num_heads or ops.as_ints(ops.sizes(with_rank(x, 3, 4).shape[-1] // (2 * pairs)), "heads")[0]
    )
    y = rotate(split_heads(x, count), cos, sin, interleaved)
    return merge_heads(y) if x.rank == 3 else y
