"""Rounds rows of floats to codes of 4 or 8 bits, with a scale for each block, in NumPy.

A weight is `(code - 2 ** (bits - 1)) * scale`, so a zero stays exact. Scales are bfloat16, which
has the range of float32. Codes are chosen for the rounded scale, so its precision hardly counts.
"""

from __future__ import annotations

from collections.abc import Iterator

import ml_dtypes
import numpy as np

from ..ir import Array

BLOCK = 32
SCALE_TYPE = np.dtype(ml_dtypes.bfloat16)
_CHUNK = 2**16  # elements that are worked on at a time, so that they stay in the cache
_PEAK_CODES = {4: (8.0, 7.0, 7.4, 7.7, 8.3, 8.6, 9.0), 8: (127.5,)}
"""The magnitudes that the search tries for the code of a block's largest weight."""


def best_scales(matrix: Array, bits: int) -> Array:
    """Find each block's scale, as `[rows, blocks]`. It is the tried one with the least error."""
    found = [_searched(np.ascontiguousarray(blocks.T), bits) for blocks in _chunks(matrix)]
    return np.concatenate(found).astype(SCALE_TYPE).reshape(len(matrix), -1)


def packed_codes(matrix: Array, scales: Array, bits: int) -> Array:
    """Round to the nearest codes, and pack them as `ops.Decompress` takes them."""
    divisors = np.where(scales == 0, np.float32(np.inf), scales.astype(np.float32)).reshape(-1, 1)
    data, start = np.empty((scales.size, BLOCK * bits // 8), np.uint8), 0
    for blocks in _chunks(matrix):
        rows = slice(start, start := start + len(blocks))
        codes = (_rounded(blocks / divisors[rows], bits) + 2 ** (bits - 1)).astype(np.uint8)
        if bits == 4:
            pairs = codes.view("<u2")
            codes = (pairs | pairs >> 4).astype(np.uint8)
        data[rows] = codes
    return data.reshape(len(matrix), -1)


def _chunks(matrix: Array) -> Iterator[Array]:
    """Yield a few rows at a time as float32 `[blocks, BLOCK]`, with zeros past each row's end."""
    length = matrix.shape[1]
    step = max(_CHUNK // length, 1)
    for start in range(0, len(matrix), step):
        rows = np.ascontiguousarray(matrix[start : start + step], np.float32)
        padded = np.pad(rows, [(0, 0), (0, -length % BLOCK)]) if length % BLOCK else rows
        yield padded.reshape(-1, BLOCK)


def _rounded(ratios: Array, bits: int) -> Array:
    """Turn the ratios into signed codes, in place."""
    limit = 2 ** (bits - 1)
    np.rint(ratios, out=ratios).clip(-limit, limit - 1, out=ratios)
    return ratios


def _searched(columns: Array, bits: int) -> Array:
    """Each column is a block, since NumPy is slow to reduce short rows.

    The largest weight gets a negative code, of which there is one more. Each squared error counts
    by the weight's own square, which gives a lower perplexity than the plain sum. In that inner
    product, the best scale for codes `q` is `x·q / q·q`, and takes `(x·q)² / q·q` off the error.
    """
    lowest, highest = columns.min(0), columns.max(0)
    peaks = np.where(highest > -lowest, highest, lowest)
    x = columns / np.where(peaks == 0, np.float32(1), peaks)
    squares = x * x
    best, best_gain, codes = np.zeros_like(peaks), np.zeros_like(peaks), np.empty_like(x)
    for magnitude in _PEAK_CODES[bits]:
        _rounded(np.multiply(x, -magnitude, out=codes), bits)
        weighted = squares * codes
        overlap = np.einsum("ij,ij->j", weighted, x)
        scale = overlap / np.maximum(np.einsum("ij,ij->j", weighted, codes), 1)
        gain = scale * overlap
        best, best_gain = np.where(gain > best_gain, scale, best), np.maximum(gain, best_gain)
    scales: Array = best * peaks
    return scales
