"""Operators on token ids: hashes, searches for n-grams, and embeddings of characters."""

from __future__ import annotations

import numpy as np

from .....errors import ensure
from .....ir import Fn, Value, Window, ops, types
from ...table import one_size, operator, plus, with_rank


@operator("com.microsoft.MurmurHash3")
def murmur_hash(x: Value, *, seed: int = 0, positive: int = 1) -> Value:
    """The 32-bit hash of each element's bytes."""
    ensure(x.dtype.itemsize in (4, 8), f"a hash of {x.type}")

    def rotated(word: Value, places: int) -> Value:
        return word << places | word >> (32 - places)

    count, state = x.dtype.itemsize // 4, ops.constant(seed % 2**32, np.uint32)
    words = ops.reshape(ops.bitcast(x, np.uint32), (*x.shape, count))
    for i in range(count):
        state = rotated(state ^ rotated(words[..., i] * 0xCC9E2D51, 15) * 0x1B873593, 13)
        state = state * 5 + 0xE6546B64
    state ^= 4 * count
    state = (state ^ state >> 16) * 0x85EBCA6B
    state = (state ^ state >> 13) * 0xC2B2AE35
    return ops.bitcast(state ^ state >> 16, np.uint32 if positive else np.int32)


def _occurrences(tokens: Value, ending: Value, size: int) -> Value:
    """Tell at each position of `tokens` if the last `size` tokens of `ending` start there."""
    length, offsets = tokens.shape[-1], ops.iota(size)
    places = ops.iota(length, rank=2) + offsets
    wanted = ops.take(ending, offsets + (ending.shape[-1] - size), -1)[..., None, :]
    matches = Fn.EQ(ops.take(tokens, places, -1), wanted) & (places < length)
    return ops.reduce(matches, Fn.AND, [-1])


@operator("com.microsoft.NGramRepeatBlock")
def block_repeats(ids: Value, scores: Value, *, ngram_size: int) -> Value:
    """Each token that would complete an n-gram for the second time gets the score -inf."""
    ensure(ngram_size > 0, "ngram_size must be positive")
    batch, length = with_rank(ids, 2).shape
    scores = ops.conform(with_rank(scores, 2), (batch, scores.shape[1]))
    last = ops.iota(length) + (ngram_size - 1)
    is_repeat = _occurrences(ids, ids, ngram_size - 1) & (last < length)
    banned = ops.take(ids, last, 1)
    ops.as_index(ops.where(is_repeat, banned, 0), scores.shape[1], ops.Bounds.STRICT)
    places = {0: ops.iota(batch, rank=2), 1: ops.where(is_repeat, banned, -1)}  # -1 is dropped
    return ops.scatter(scores, places, ops.constant(-np.inf, scores.dtype))


@operator("com.microsoft.BifurcationDetector")
def detect_bifurcation(
    source: Value,
    tokens: Value,
    previous: Value,
    predicted: Value | None = None,
    *,
    min_ngram_size: int = 1,
    max_ngram_size: int = 3,
) -> list[Value]:
    """Accept predictions up to the first that leaves the source.

    Also give the position in the source after the tokens' last n-gram, or -1 if that n-gram does
    not occur exactly once.
    """
    ensure(0 < min_ngram_size <= max_ngram_size <= 64, "its n-gram sizes must be from 1 to 64")
    (length,), tokens = with_rank(source, 1).shape, with_rank(tokens, 1)
    if predicted is not None:
        (count,), start = with_rank(predicted, 1).shape, ops.as_scalar(previous, np.int64)
        ops.check((start >= 0) & Fn.EQ(start + count, length + 1), "the predictions do not fit")
        differs = Fn.NE(predicted, ops.take(source, ops.iota(count) + start, 0))
        first = ops.reduce(ops.where(differs, ops.iota(count), count - 1), Fn.MIN)
        tokens = ops.concat([tokens, ops.slice_axis(predicted, 0, 0, one_size(first + 1))], 0)
    found, goes_on = ops.sizes(-1), ops.constant(True)
    for size in range(min_ngram_size, max_ngram_size + 1):
        hits = _occurrences(source, tokens, size) & (ops.sizes(tokens.shape[0]) >= size)
        end = ops.reduce(ops.where(hits, ops.iota(length), length), Fn.MIN) + size
        hit_count = ops.reduce(ops.cast(hits, np.int64), Fn.ADD)
        goes_on &= hit_count > 0
        found = ops.where(goes_on, ops.where(hit_count > 1, -1, end), found)
        goes_on &= end < length
    return [tokens, ops.expand(found, previous.shape)]


@operator("com.microsoft.NGramHashMapping")
def hash_ngrams(
    ids: Value,
    multipliers: Value,
    vocabulary_sizes: Value,
    past: Value | None = None,
    head_offsets: Value | None = None,
    end_token: Value | None = None,
    segments: Value | None = None,
    *,
    max_ngram_size: int,
    n_head_per_ngram: int,
    pad_id: int,
    reset_on_eos: int = 0,
) -> list[Value]:
    """Hash the n-gram that ends at each token, for each head and each size from 2 on."""
    ensure(max_ngram_size > 1 and n_head_per_ngram > 0, "it needs bigrams and a head")
    (batch, length), reach = with_rank(ids, 2).shape, max_ngram_size - 1
    filler = ops.as_scalar(pad_id if end_token is None else end_token, ids.dtype)
    past = ops.expand(filler, (batch, reach)) if past is None else ops.conform(past, (batch, reach))
    history = ops.concat([past, ids], 1)
    places = ops.iota(length, rank=2) - ops.iota(reach) - 1  # of the tokens before, nearest first
    before = ops.take(history, places + reach, 1)
    is_cut = ops.full(before.shape, False, bool)
    if reset_on_eos and end_token is not None:
        is_cut = Fn.EQ(before, filler)
    if segments is not None:
        segments = ops.conform(segments, ids.shape)
        is_cut |= Fn.NE(ops.take(segments, places, 1), segments[..., None])
    before = ops.where(ops.cumulative(is_cut, Fn.OR, 2), filler, before)
    mixes = [ids * with_rank(multipliers, 1)[0]]
    ops.require_at_least(multipliers.shape[0], max_ngram_size, "it has too few multipliers")
    for i in range(reach):
        mixes.append(mixes[-1] ^ before[..., i] * multipliers[i + 1])
    ops.check(vocabulary_sizes > 0, "a vocabulary is empty")
    hashes = ops.floor_mod(
        ops.repeat(ops.stack(mixes[1:], 2), n_head_per_ngram, 2), vocabulary_sizes
    )
    return [plus(hashes, head_offsets), ops.slice_axis(history, 1, length, reach)]


@operator("com.microsoft.WordConvEmbedding")
def embed_words(
    words: Value,
    kernel: Value,
    bias: Value,
    table: Value,
    *,
    embedding_size: int = -1,
    conv_window_size: int = -1,
    char_embedding_size: int = -1,
) -> Value:
    """A convolution over each word's characters, then tanh and the maximum. 0 is padding."""
    ensure(types.is_float(table.dtype), f"expected floats, not {table.type}")
    features, _, width, depth = with_rank(kernel, 4).shape
    given = (embedding_size, features), (conv_window_size, width), (char_embedding_size, depth)
    ensure(all(a in (-1, b) for a, b in given), f"its sizes do not fit {kernel.type}")
    lengths = ops.reduce(ops.cast(with_rank(words, 2) > 0, np.int64), Fn.ADD, [1], keep=True)
    characters = ops.take(with_rank(table, 2), words, 0, ops.Bounds.STRICT)[:, None]
    layout = ops.ConvLayout.channels_first(4)
    y = ops.conv(characters, kernel, Window.of([width, depth]), layout)[..., 0]
    is_inside = ops.iota(y.shape[2]) <= Fn.MAX(lengths - width, 0)[..., None]
    y = ops.reduce(ops.where(is_inside, y, -np.inf), Fn.MAX, [2])
    return ops.where(words[:, :1] > 0, Fn.TANH(y + bias), 0)
