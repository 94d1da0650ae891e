"""Estimates of work, by which kernels are chosen where sizes may be open."""

from __future__ import annotations

from ...ir import Dim, dims

_WORTH_THREADS = 2**17  # scalar operations
_TYPICAL_SIZE = 64  # for a symbolic size, where only speed depends on it
_TYPICAL_SAMPLES = 2**14  # for a length, as of audio, that strides would shrink from 64 to nothing


def estimate(*sizes: Dim, unknown: int = _TYPICAL_SIZE) -> int:
    total = dims.product(sizes)
    (guess,) = dims.as_ints([dims.substitute(total, dict.fromkeys(dims.symbols(total), unknown))])
    return guess


def fewest(*sizes: Dim) -> int:
    """The product for a batch of one, or a single token."""
    return estimate(*sizes, unknown=1)


def is_large(*work: Dim) -> bool:
    vanishes = any(estimate(size) <= 0 for size in work)
    unknown = _TYPICAL_SAMPLES if vanishes else _TYPICAL_SIZE
    return estimate(*work, unknown=unknown) >= _WORTH_THREADS
