"""Estimates of work, by which kernels are chosen where shapes may be dynamic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache

from ...codegen.kernel import Parallel, Work
from ...ir import Dim, Symbolic, dims

_WORTH_THREADS = 2**17  # scalar operations
_TYPICAL_SIZE = 64  # for a symbolic size, where only speed depends on it
_TYPICAL_SAMPLES = 2**14  # for a length, as of audio, that strides would shrink from 64 to nothing


def estimate(*sizes: Dim, unknown: int = _TYPICAL_SIZE) -> int:
    """The product for typical inputs, which are long enough for the model's strides."""
    if any(_guess(size, unknown) <= 0 for size in sizes if not dims.is_static(size)):
        unknown = _TYPICAL_SAMPLES
    return _product(sizes, unknown)


def _product(sizes: Sequence[Dim], unknown: int) -> int:
    return math.prod(n if isinstance(n, int) else max(_guess(n, unknown), 1) for n in sizes)


def _guess(size: Dim, unknown: int) -> int:
    (guess,) = dims.as_ints([_substitution(dims.symbols(size), unknown)(size)])
    return guess


@lru_cache(maxsize=64)
def _substitution(symbols: frozenset[Symbolic], value: int) -> dims.Substitution:
    """A substitution is cached because it remembers abbreviations, and long chains have many."""
    return dims.Substitution(dict.fromkeys(symbols, value))


def fewest(*sizes: Dim) -> int:
    """The product for a batch of one, or a single token."""
    return _product(sizes, 1)


def is_large(*work: Dim) -> bool:
    """Whether typical inputs are worth threads. This is for choices that change a kernel's code."""
    return estimate(*work) >= _WORTH_THREADS


def if_large(*work: Dim) -> Parallel:
    """Share a loop among threads if its work is large. For a dynamic shape, the call decides."""
    return is_large(*work) if dims.is_static(*work) else Work(work, _WORTH_THREADS)
