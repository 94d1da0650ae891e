"""Locality-sensitive hashing, on FarmHash's 64-bit fingerprint."""

from __future__ import annotations

import numpy as np

from ....errors import UnsupportedError, ensure
from ....ir import Fn, Value, dims, ops, types
from ..table import operator

_K1, _K2 = 0xB492B66FBE98F273, 0x9AE16A3B2F90404F


@operator("LSH_PROJECTION")
def lsh_projection(seeds: Value, items: Value, weights: Value | None = None, *, type: str) -> Value:
    """Each seed gives a bit: the sign of the weighted sum of its fingerprints with each item."""
    ensure(seeds.rank == 2 and items.rank and type != "UNKNOWN", "invalid seeds, items or type")
    (functions, width), count = seeds.shape, items.shape[0]
    rows = ops.reshape(ops.bitcast(items, np.uint8), [count, -1])
    prefixes = ops.bitcast(seeds, np.uint8)[:, :, None]
    parts = [
        ops.expand(part, (functions, width, count, part.shape[-1])) for part in (prefixes, rows)
    ]
    votes = ops.cast(ops.bitcast(_fingerprint(ops.concat(parts, -1)), types.INT64), types.FLOAT64)
    votes = votes if weights is None else votes * ops.cast(weights, types.FLOAT64)
    bits = ops.cast(ops.reduce(votes, Fn.ADD, [2]) > 0, types.INT64)
    if type == "SPARSE":
        numbers = ops.reduce(bits << ops.reverse(ops.iota(width), [0]), Fn.ADD, [1])
        bits = numbers + (ops.iota(functions) << width)
    return ops.cast(ops.reshape(bits, [bits.type.size]), types.INT32)


def _fingerprint(data: Value) -> Value:
    """Fingerprint the bytes on the last axis."""
    length = data.shape[-1]
    if not (dims.is_static(length) and length in range(8, 33)):
        raise UnsupportedError("items of fewer than 4 bytes, or more than 28")
    (length,) = dims.as_ints([length])
    factor = _K2 + 2 * length

    def word(start: int) -> Value:
        return ops.bitcast(data[..., start : start + 8], np.uint64)

    def rotated(x: Value, places: int) -> Value:
        return x >> places | x << (64 - places)

    if length <= 16:
        a, b = word(0) + _K2, word(length - 8)
        u, v = rotated(b, 37) * factor + a, (rotated(a, 25) + b) * factor
    else:
        a, b, c, d = word(0) * _K1, word(8), word(length - 8) * factor, word(length - 16) * _K2
        u, v = rotated(a + b, 43) + rotated(c, 30) + d, a + rotated(b + _K2, 18) + c
    for _ in range(2):
        u = (u ^ v) * factor
        u ^= u >> 47
    return u * factor
