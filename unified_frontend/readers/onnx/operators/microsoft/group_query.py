"""GroupQueryAttention, and the layouts of its KV cache.

Positions are int64 `[batch, 1]`. A step's queries lie from `starts` to before `ends`, and any
further queries are padding. The cache has one of three layouts:

- **Full**: row `i` holds position `i`.
- **Shared**: the keys have length 0, and the past is another layer's finished cache.
- **Sliding**: row 0 holds the oldest position that has not been evicted. A cache of capacity `C`
  for a window of `W` evicts `C - W + 1` positions at once, whenever it is full.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .....errors import ensure
from .....ir import Dim, Fn, Value, dims, ops
from ...table import Site, choose, one_size, operator, refuse_any, required, widened, with_rank
from ..attention import Heads, merge_heads, span, split_heads
from .attention import rotated

_MISFIT = "seqlens_k does not fit the cache"


class _Step(NamedTuple):
    starts: Value
    ends: Value
    total: Dim
    """An upper bound of `ends`."""


class _Cache(NamedTuple):
    read: Value
    """The rows that this step attends to."""
    present: Value
    origin: Value | None = None
    """The position that the first row of `read` holds, unless that is 0."""


def _per_sequence(x: Value) -> Value:
    """Reshape `[batch, 1]` so that it broadcasts over heads or over scores."""
    return x[..., None, None]


def _before(x: Value, ends: Value) -> Value:
    """Heads with zeros from each sequence's end on."""
    return ops.where(ops.iota(x.shape[2], rank=2) < _per_sequence(ends), x, 0)


def _full_cache(past: Value, new: Value, step: _Step) -> _Cache:
    stored, count = past.shape[2], new.shape[2]
    if count == 0:
        ops.require_at_least(stored, step.total, _MISFIT)
        return _Cache(ops.slice_axis(past, 2, 0, step.total), _before(past, step.ends))
    length = dims.maximum(step.total, stored)
    ops.check((step.starts <= stored) & (step.starts + count <= length), _MISFIT)
    present = ops.CacheUpdate(2, length)(past, new, _per_sequence(step.starts))
    return _Cache(ops.slice_axis(present, 2, 0, step.total), present)


def _sliding_cache(past: Value, new: Value, step: _Step, window: int) -> _Cache:
    """A dynamic cache may start empty, as it does with `carry=`. It then gets the window's size."""
    (batch, heads, stored, _), count = past.shape, new.shape[2]
    ensure(window > 0, "sliding_window_cache needs a local_window_size")
    capacity = dims.maximum(stored, window)
    ensure(capacity == stored or not dims.is_static(stored), "its cache is shorter than its window")

    def evicted(length: Value) -> Value:
        at_once = capacity - window + 1
        return (Fn.MAX(length - capacity, 0) + (at_once - 1)) / at_once * at_once

    origin, next_origin = evicted(step.starts), evicted(step.ends)
    ops.check(step.starts - origin <= stored, _MISFIT)
    # A long step may evict rows that it has to read, so it reads a longer copy.
    read = ops.CacheUpdate(2, capacity + count)(past, new, _per_sequence(step.starts - origin))
    rows = (next_origin - origin)[..., None] + ops.iota(capacity)
    kept = ops.gather(read, {0: ops.iota(batch, rank=3), 1: ops.iota(heads, rank=2), 2: rows})
    return _Cache(read, _before(kept, step.ends - next_origin), origin)


class _Quantization(NamedTuple):
    """Signed codes without a zero point. 4-bit ones are stored plus 8, low half of a byte first."""

    scale: Value
    bits: int

    @staticmethod
    def of(kind: str, scale: Value | None, bits: int, heads: Value) -> _Quantization | None:
        shapes = {"NONE": None, "PER_TENSOR": (), "PER_CHANNEL": (heads.shape[1], 1, -1)}
        if (shape := choose(shapes, kind, "the cache's quant_type")) is None:
            return None
        scale = ops.reshape(required(scale, "the cache's scale"), shape)
        return _Quantization(scale, choose({4: 4, 8: 8}, bits, "kv_cache_bit_width"))

    def encoded(self, x: Value) -> Value:
        codes = ops.quantize(widened(x), self.scale, 0, np.int8)
        if self.bits == 8:
            return codes
        halves = ops.cast(ops.clamp(codes, -8, 7) + 8, np.uint8)
        pairs = ops.reshape(halves, (*x.shape[:3], x.shape[3] // 2, 2))
        return pairs[..., 0] | pairs[..., 1] << 4

    def decoded(self, cache: Value) -> Value:
        if self.bits == 8:
            return ops.cast(cache, np.float32) * self.scale
        return (ops.cast(ops.bit_fields(cache, 4), np.float32) - 8) * self.scale


def _past_for(new: Value, past: Value | None) -> Value:
    past = ops.slice_axis(new, 2, 0, 0) if past is None else with_rank(past, 4)
    ensure(past.dtype == new.dtype, f"a cache of {past.type} for {new.type}")
    return ops.conform(past, (*new.shape[:2], past.shape[2], new.shape[3]))


def _columns_from(bias: Value, origin: Value, count: Dim) -> Value:
    """The columns of a bias that belong to the rows of a sliding cache."""
    places = {a: ops.iota(n, axis=a, rank=4) for a, n in enumerate(with_rank(bias, 4).shape[:3])}
    return ops.gather(bias, places | {3: _per_sequence(origin) + ops.iota(count)})


@operator("com.microsoft.GroupQueryAttention")
def group_query_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    last_positions: Value | None = None,
    total_length: Value | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    position_ids: Value | None = None,
    bias: Value | None = None,
    head_sink: Value | None = None,
    key_scale: Value | None = None,
    value_scale: Value | None = None,
    query_norm: Value | None = None,
    key_norm: Value | None = None,
    query_counts: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    causal: int = 1,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
    qk_output: int = 0,
    sliding_window_cache: int = 0,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,
    q_norm_epsilon: float = 1e-6,
    k_norm_epsilon: float = 1e-6,
    site: Site,
) -> list[Value]:
    """The epsilons apply only to the norms, which ONNX Runtime refuses on a CPU too."""
    refuse_any(q_norm_weight=query_norm, k_norm_weight=key_norm)
    if key is None or value is None:
        packed = split_heads(with_rank(query, 3), num_heads + 2 * kv_num_heads)
        q, k, v = ops.split(packed, [num_heads, kv_num_heads, kv_num_heads], 1)
    else:
        q = split_heads(query, num_heads)
        k, v = ops.same_shape(*(split_heads(x, kv_num_heads) for x in (key, value)))
    (batch, _, queries, _), count = q.shape, k.shape[2]
    is_shared = ops.sizes(False, bool) if count == queries else Fn.EQ(ops.sizes(count), 0)
    ops.check(is_shared | Fn.EQ(ops.sizes(count), queries), "its keys and queries differ in length")

    total = one_size(required(total_length, "total_sequence_length"))
    ends = ops.reshape(ops.cast(required(last_positions, "seqlens_k"), np.int64), (batch, 1)) + 1
    if query_counts is None:
        is_prompt = Fn.EQ(ops.sizes(total), queries)
        starts = ops.where(is_prompt, 0, ends - queries)
    else:
        valid = ops.reshape(ops.cast(query_counts, np.int64), (batch, 1))
        ops.check((valid >= 0) & (valid <= queries), "query_seqlens does not fit the queries")
        is_prompt, starts = ops.sizes(False, bool), ends - valid
        k, v = _before(k, valid), _before(v, valid)
    ops.check((starts >= 0) & (ends > 0) & (ends <= total), _MISFIT)
    if do_rotary:
        positions = starts + ops.iota(queries)
        if position_ids is not None:  # a prompt counts on from the first of them
            given = ops.cast(with_rank(position_ids, 2), np.int64)
            positions = ops.where(is_prompt, given[0, 0] + ops.iota(queries), given)
        if query_counts is not None:  # padding may lie past the rotary cache
            positions = ops.where(starts + ops.iota(queries) < ends, positions, 0)
        q = rotated(q, positions, cos, sin, rotary_interleaved)
        k = rotated(k, ops.slice_axis(positions, 1, 0, count), cos, sin, rotary_interleaved)

    step = _Step(ops.where(is_shared, ends, starts), ends, total)
    if sliding_window_cache:
        refuse_any(qk_output=qk_output)
        ops.check(~is_shared, "a sliding cache cannot be shared")

    def cached(past: Value | None, new: Value, kind: str, scale: Value | None) -> _Cache:
        codes = _Quantization.of(kind, scale, kv_cache_bit_width, new)
        new = codes.encoded(new) if codes else new
        if sliding_window_cache:
            cache = _sliding_cache(_past_for(new, past), new, step, local_window_size)
        else:
            cache = _full_cache(_past_for(new, past), new, step)
        return cache._replace(read=ops.cast(codes.decoded(cache.read), q.dtype)) if codes else cache

    keys = cached(past_key, k, k_quant_type, key_scale)
    values = cached(past_value, v, v_quant_type, value_scale)
    if keys.origin is not None:
        starts, ends = starts - keys.origin, ends - keys.origin
        bias = None if bias is None else _columns_from(bias, keys.origin, keys.read.shape[2])

    place = _per_sequence(starts) + ops.iota(queries, rank=2)
    firsts = [place - local_window_size + 1] if local_window_size >= 0 else []
    visible = span(firsts, [_per_sequence(ends), *([place + 1] if causal else [])], total)
    zeroed = (
        ops.Zeroed.NO_FINITE_SCORE if firsts else ops.Zeroed.NONE
    )  # a padded query may see no key
    sink = None if head_sink is None else ops.reshape(head_sink, (num_heads, 1, 1))
    sink = ops.constant(0, q.dtype) if sink is None and smooth_softmax == 1 else sink
    heads = Heads(q, keys.read, values.read, scale or None, bias, softcap, sink, visible, zeroed)
    results = [merge_heads(heads.output()), keys.present, values.present]
    if site.output_count > 3:
        is_raw = choose({1: True, 2: False}, qk_output, "qk_output")
        scores = heads.scores() if is_raw else heads.weights()
        results.append(ops.where(Fn.EQ(scores, -np.inf), 0, scores))
    return results
