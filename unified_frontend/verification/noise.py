"""Errors such as rounding makes, to add to a tensor. They are seeded, so that a verdict repeats."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

from ..ir import Array, types
from .report import MASKING

_FLIPPED = 1000  # one in so many rounded integers goes the other way
_PERIOD = 4099  # of the random signs; a prime


def is_real(x: Any) -> bool:
    is_array = isinstance(x, np.ndarray)
    return is_array and types.is_float(x.dtype) and not types.is_storage_only(x.dtype)


class Noise:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def last_place(self, x: Array) -> Array:
        """None for a whole number, which may be a count or an index."""
        factors = np.array([-1, 1], x.dtype) * ml_dtypes.finfo(x.dtype).eps
        error = np.resize(self._random.choice(factors, _PERIOD), x.shape)
        with np.errstate(invalid="ignore"):
            return np.where(x - np.floor(x) > 0, x * error, np.zeros((), x.dtype))

    def eight_bits(self, x: Array) -> Array:
        sizes = np.abs(x.astype(np.float32))
        step = sizes.max(initial=0, where=sizes < MASKING) / 127
        return np.asarray((self._random.random(x.shape, np.float32) - 0.5) * step, x.dtype)

    def steps(self, x: Array) -> Array:
        """For a few integers, which are far from the ends of their range."""
        (low, high), error = types.limits(x.dtype), np.zeros(x.shape, x.dtype)
        margin = (high - low) // 8
        inside = np.flatnonzero((low + margin < x) & (x < high - margin))
        error.flat[self._random.choice(inside, -(-inside.size // _FLIPPED))] = 1
        return error
