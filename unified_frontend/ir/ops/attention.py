"""What decoders are made of: attention, rotary embeddings, and the update of a cache."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from ...errors import ensure
from .. import types
from ..dims import Dim
from ..graph import Composite, Value
from ..types import DType, TensorType
from .contractions import dot
from .elementwise import Fn, where
from .indexing import gather, scatter
from .layers import softmax
from .literals import constant, iota
from .movement import Reshape, broadcast_shapes, concat, conform, expand, stack
from .padding import pad
from .pointwise import broadcastable, cast
from .reductions import reduce
from .slicing import slice_axis


class Bias(Enum):
    NONE = auto()
    ADDS = auto()
    REPLACES = auto()
    """The bias takes the place of the score wherever it is negative."""


class Zeroed(Enum):
    """The queries whose result is zeros, and not NaN."""

    NONE = auto()
    NO_FINITE_SCORE = auto()
    """The rows whose every score is -inf become zeros."""
    MASKED = auto()
    """The rows from which the bias and the span hide every key become zeros, even beside a NaN."""
    ANY_NAN = auto()


class Span(NamedTuple):
    """The keys from `first` to before `end`, for each query: a causal mask, window or length."""

    first: Value
    end: Value

    def hide(self, scores: Value, keys: Dim | None = None, *, adds: bool = False) -> Value:
        """The other keys' scores become -inf. With `adds`, that is added, so a NaN stays."""
        place = iota(scores.shape[-1] if keys is None else keys)
        is_seen = (place >= self.first) & (place < self.end)
        if adds:
            return scores + where(is_seen, constant(0, scores.dtype), -math.inf)
        return where(is_seen, scores, -math.inf)


@dataclass(frozen=True)
class Attention(Composite):
    """`softmax(query @ keyᵀ * scale + bias) @ value`.

    Keys and values are `[batch..., keys, features]`, and queries `[batch..., rows..., features]`:
    heads that share their keys are one more axis of rows. Then come the bias, and the two ends of a
    `Span` in int64, if it has them. Those broadcast over the scores as a pointwise operand does.
    """

    scale: float
    softcap: float = 0.0
    bias: Bias = Bias.NONE
    has_span: bool = False
    zeroed: Zeroed = Zeroed.NONE
    sum_type: DType | None = None
    """A shorter type that a biased score is rounded to, in which a mask then swamps the score."""
    span_adds: bool = False
    """The span stands for a bias of -inf. Otherwise it replaces the scores outside it."""
    hides_finite: bool = False
    """A kernel may assume that the keys and values that a mask hides are finite."""

    is_reduction = True
    reuses_operands = True

    def infer(
        self, query: TensorType, key: TensorType, value: TensorType, *_: TensorType
    ) -> TensorType:
        return TensorType(query.dtype, (*query.shape[:-1], value.shape[-1]))

    def masks(self, operands: Sequence[Value]) -> tuple[Value | None, Span | None]:
        """Pick the bias and the span out of the operands that follow the values."""
        bias = None if self.bias is Bias.NONE else operands[0]
        return bias, Span(*operands[-2:]) if self.has_span else None

    def decompose(self, query: Value, key: Value, value: Value, *masks: Value) -> Value:
        (bias, span), batch = self.masks(masks), (range(key.rank - 2), range(key.rank - 2))
        scores = dot(query, key, ([-1], [-1]), batch) * self.scale
        if self.softcap:
            scores = Fn.TANH(scores / self.softcap) * self.softcap
        if bias is not None:
            scores = where(bias < 0, bias, scores) if self.bias is Bias.REPLACES else scores + bias
            scores = cast(cast(scores, self.sum_type or query.dtype), query.dtype)
        scores = span.hide(scores, adds=self.span_adds) if span else scores
        return dot(attention_weights(scores, self.zeroed, bias, span), value, ([-1], [-2]), batch)


def attention_weights(
    scores: Value, zeroed: Zeroed, bias: Value | None, span: Span | None
) -> Value:
    """The softmax of scores that have been masked by this bias and span, with some rows zeroed."""
    weights = softmax(scores)
    if zeroed is Zeroed.MASKED:
        mask = constant(0, scores.dtype) if bias is None else bias
        scores = span.hide(mask, scores.shape[-1]) if span else mask if mask.rank else mask[None]
    if zeroed in (Zeroed.NO_FINITE_SCORE, Zeroed.MASKED):
        return where(reduce(Fn.EQ(scores, -math.inf), Fn.AND, [-1], keep=True), 0, weights)
    return where(Fn.IS_NAN(weights), 0, weights) if zeroed is Zeroed.ANY_NAN else weights


def in_groups(x: Value, axis: int, count: Dim) -> Value:
    """Split an axis of heads into groups of `count`. A broadcast axis gives two."""
    if not x.rank:
        return x
    split = (1, 1) if x.shape[axis] == 1 else (x.shape[axis] // count, count)
    return Reshape((*x.shape[:axis], *split, *x.shape[axis + 1 :]))(x)


def attention(
    query: Value,
    key: Value,
    value: Value,
    scale: float,
    bias: Value | None = None,
    span: Span | None = None,
    *,
    group: int = 1,
    softcap: float = 0.0,
    zeroed: Zeroed = Zeroed.NONE,
    span_adds: bool = False,
) -> Value:
    """Compute attention on `[..., heads, positions, features]`.

    Each `group` of heads shares keys and values. The leading axes broadcast, and so do the masks.
    Short floats are computed in float32.
    """
    dtype, wide = query.dtype, types.accumulator(query.dtype)
    masks = [*([] if bias is None else [cast(bias, wide)]), *(span or ())]
    ensure(dtype == key.dtype == value.dtype, "attention on different element types")
    ensure(min(query.rank, key.rank, value.rank) >= 2, "attention needs matrices")
    own = -2 if group == 1 else -3
    batch = broadcast_shapes(*(x.shape[:own] for x in (query, key, value, *masks)))
    query, key, value = (expand(cast(x, wide), batch + x.shape[own:]) for x in (query, key, value))
    heads = () if group == 1 else (query.shape[-3] // group,)
    key = conform(key, (*batch, *heads, key.shape[-2], query.shape[-1]))
    value = conform(value, (*key.shape[:-1], value.shape[-1]))
    kind = Bias.NONE if bias is None else Bias.ADDS
    op = Attention(scale, softcap, kind, bool(span), zeroed, span_adds=span_adds and bool(span))
    rows = [query, *(broadcastable(mask, (*query.shape[:-1], key.shape[-2])) for mask in masks)]
    rows = rows if group == 1 else [in_groups(x, len(batch), group) for x in rows]
    result = op(rows[0], key, value, *rows[1:])
    return cast(Reshape((*query.shape[:-1], value.shape[-1]))(result), dtype)


@dataclass(frozen=True)
class Rotary(Composite):
    """Turns pairs of features by angles. A pair is two neighbours, or one from each half.

    The cosines and sines broadcast over the leading axes. They have an element for each pair, or,
    for halves, one for each feature.
    """

    interleaved: bool = False

    def decompose(self, x: Value, cos: Value, sin: Value) -> Value:
        count = x.shape[-1] // 2
        if self.interleaved:
            pairs = Reshape((*x.shape[:-1], count, 2))(x)
            a, b = pairs[..., 0], pairs[..., 1]
            return Reshape(x.shape)(stack([a * cos - b * sin, b * cos + a * sin], -1))

        def halves(y: Value) -> list[Value]:
            return [slice_axis(y, -1, start, count) for start in (0, y.shape[-1] - count)]

        (a, b), (cos_a, cos_b), (sin_a, sin_b) = map(halves, (x, cos, sin))
        return concat([a * cos_a - b * sin_a, b * cos_b + a * sin_b], -1)


@dataclass(frozen=True)
class CacheUpdate(Composite):
    """A cache of `length` positions on `axis`: the past, then the new entries, and then zeros.

    It takes the past, the new entries, and where they start in each sequence, as int64 of the
    cache's rank. Sequences lie along the first axis. The entries must fit.
    """

    axis: int
    length: Dim

    def infer(self, past: TensorType, *_: TensorType) -> TensorType:
        return TensorType(
            past.dtype, (*past.shape[: self.axis], self.length, *past.shape[self.axis + 1 :])
        )

    def decompose(self, past: Value, new: Value, starts: Value) -> Value:
        place = iota(self.length, axis=self.axis, rank=past.rank) - starts
        index = {a: iota(new.shape[a], axis=a, rank=self.axis + 1) for a in range(self.axis)}
        moved = gather(new, index | {self.axis: Reshape(place.shape[: self.axis + 1])(place)})
        is_new = (place >= 0) & (place < new.shape[self.axis])
        return where(is_new, moved, self.lengthened(past, starts))

    def lengthened(self, past: Value, starts: Value) -> Value:
        """The result without the new entries."""
        kept = where(iota(past.shape[self.axis], axis=self.axis, rank=past.rank) < starts, past, 0)
        growth = [self.length - n if a == self.axis else 0 for a, n in enumerate(past.shape)]
        return pad(kept, [0] * past.rank, growth)

    def write(self, cache: Value, new: Value, starts: Value) -> Value:
        """Write the new entries into a cache that is long enough. `starts` may be a scalar."""
        if not starts.rank:
            places = iota(new.shape[self.axis]) + starts
            return scatter(cache, {self.axis: places}, new, is_unique=True)
        rank = self.axis + 1
        index = {a: iota(new.shape[a], axis=a, rank=rank) for a in range(rank)}
        index[self.axis] += Reshape(starts.shape[:rank])(starts)
        return scatter(cache, index, new, is_unique=True)
