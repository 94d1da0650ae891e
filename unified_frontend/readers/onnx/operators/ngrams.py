"""Counting n-grams of integers."""

from __future__ import annotations

import numpy as np

from ....errors import ensure
from ....ir import Array, Fn, Value, dims, ops
from ..table import Floats, Ints, Strings, choose, operator, refuse_any, with_rank


def _occurrences(tokens: Value, grams: Array, max_skip: int) -> Value:
    """Count how often each row of `grams` occurs in each row of tokens, with even gaps."""
    size, length = grams.shape[1], tokens.shape[-1]
    strides = ops.iota(1 if size == 1 else dims.minimum(max_skip, length) + 1, rank=3) + 1
    places = ops.iota(length, axis=1, rank=3) + strides * ops.iota(size)
    is_equal = Fn.EQ(ops.take(tokens, places, -1)[..., None, :], ops.constant(grams))
    is_match = ops.reduce(is_equal & (places < length)[..., None, :], Fn.AND, [-1])
    return ops.reduce(ops.cast(is_match, np.float32), Fn.ADD, [-3, -2])


@operator("TfIdfVectorizer")
def tf_idf(
    tokens: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints = (),
    pool_strings: Strings = (),
    weights: Floats = (),
) -> Value:
    refuse_any(strings=pool_strings)
    tokens, counts = ops.cast(with_rank(tokens, 1, 2), np.int64), []
    for size, pool in enumerate(np.split(np.array(pool_int64s, np.int64), ngram_counts)[1:], 1):
        ensure(len(pool) % size == 0, "ngram_counts does not fit the pool")
        found = _occurrences(tokens, pool.reshape(-1, size), max_skip_count)
        counts.append(found * (min_gram_length <= size <= max_gram_length))
    ensure(ngram_indexes and min(ngram_indexes) >= 0, "ngram_indexes is empty or negative")
    count, weight = ops.concat(counts, -1), ops.constant(weights or 1, np.float32)
    scores = {"TF": count, "IDF": Fn.MIN(count, 1) * weight, "TFIDF": count * weight}
    zeros = ops.full((*tokens.shape[:-1], max(ngram_indexes) + 1), 0, np.float32)
    return ops.scatter(zeros, {-1: ops.sizes(ngram_indexes)}, choose(scores, mode, "mode"), Fn.ADD)
