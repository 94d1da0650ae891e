"""Errors such as rounding makes. They are seeded, so that a verdict repeats."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import ml_dtypes
import numpy as np

from ..ir import Array, Fn, Op, ops, types
from .report import MASKING

MARGIN = 3  # how many times its noise an error may be
DRAWS = 16
_ROUNDINGS = tuple(map(ops.Elementwise, (Fn.ROUND_EVEN, Fn.ROUND_AWAY)))
_FLIPPED = 1000  # one in so many rounded integers goes the other way
_PERIOD = 4099  # of the random signs; a prime


def rounds(op: Op) -> bool:
    """Whether it rounds real numbers to integers."""
    return isinstance(op, ops.Quantize | ops.Requantize) or op in _ROUNDINGS


def is_quantization(op: Op) -> bool:
    return isinstance(op, ops.Decompress | ops.Dequantize | ops.Quantize)


def is_real(x: Any) -> bool:
    is_array = isinstance(x, np.ndarray)
    return is_array and types.is_float(x.dtype) and not types.is_storage_only(x.dtype)


def largest_so_far(draws: Iterable[Sequence[float]]) -> Iterator[Sequence[float]]:
    """Give each output's largest noise after each draw.

    One draw is too few where a single ill-conditioned element has the largest error, as in Adam's
    step for a gradient near zero. That error exceeds three times one draw in one case of five.
    """
    return accumulate(draws, lambda a, b: [*map(max, a, b)])


class Noise:
    """Each method gives its tensor with an error, or as it is if that error does not apply."""

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def last_place(self, x: Array) -> Array:
        """Whole numbers stay, since they may be counts or indices."""
        if not is_real(x):
            return x
        factors = 1 + np.array([-1, 1], x.dtype) * ml_dtypes.finfo(x.dtype).eps
        moved = np.resize(self._random.choice(factors.astype(x.dtype), _PERIOD), x.shape)
        with np.errstate(invalid="ignore", over="ignore"):
            moved *= x
            np.copyto(moved, x, where=x == np.floor(x))
        return moved

    def eight_bits(self, x: Array) -> Array:
        if not is_real(x):
            return x
        sizes = np.abs(x.astype(np.float32))
        step = sizes.max(initial=0, where=sizes < MASKING) / 127
        return np.asarray(x + (self._random.random(x.shape, np.float32) - 0.5) * step, x.dtype)

    def steps(self, x: Array) -> Array:
        """Move a few integers by a step, choosing some far from the ends of their range."""
        (low, high), moved = types.limits(x.dtype), x.copy()
        margin = (high - low) // 8
        inside = np.flatnonzero((low + margin < x) & (x < high - margin))
        moved.flat[self._random.choice(inside, -(-inside.size // _FLIPPED))] += 1
        return moved
