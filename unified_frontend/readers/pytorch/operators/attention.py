"""Scaled dot-product attention."""

from __future__ import annotations

import math

from ....errors import UnsupportedError, ensure
from ....ir import Fn, Value, ops
from ....library.rules import widened
from ..table import Site, aten, length


@aten("scaled_dot_product_attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    *,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    site: Site,
) -> Value:
    """A query that sees no key gives zeros. A causal mask starts at the first key."""
    if dropout_p:
        raise UnsupportedError("dropout in attention: export the model after `eval()`")
    query, key, value = map(site.promoted, (query, key, value))
    features, bias, span, group = length(query, -1), attn_mask, None, 1
    if scale is None and isinstance(features, int):
        scale = 1 / math.sqrt(max(features, 1))
    elif scale is None:
        factor = Fn.RSQRT(ops.as_value(features, widened(query).dtype))
        query, key, value, scale = widened(query) * factor, widened(key), widened(value), 1.0
    if bias is not None and bias.dtype == bool:
        bias = ops.where(bias, ops.constant(0, widened(query).dtype), -math.inf)
    if is_causal:
        span = ops.Span(ops.sizes(0), ops.iota(length(query, -2), rank=2) + 1)
    if enable_gqa:
        heads, shared = ops.as_ints(
            ops.sizes([length(query, -3), length(key, -3)]), "a number of heads"
        )
        ensure(shared and heads % shared == 0, f"{heads} heads share {shared} keys")
        group = heads // shared
    return ops.attention(
        query, key, value, scale, bias, span, group=group, zeroed=ops.Zeroed.NO_FINITE_SCORE
    )
