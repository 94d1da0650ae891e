"""Finds room for an entry point's intermediate tensors, reusing what is no longer needed."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass

from ..ir import Dim, TensorType, dims
from ..system.memory import ALIGNMENT


@dataclass(frozen=True)
class Span:
    """`count` units from `start` on, in the arena whose unit is this many bytes."""

    unit: Dim
    start: int
    count: int


class Arenas:
    """Tensors whose sizes are multiples of the same symbols share an arena, and so its memory."""

    def __init__(self) -> None:
        self.extents: dict[Dim, int] = defaultdict(int)
        """The number of units of each size that the arena needs."""
        self._taken: dict[Dim, list[tuple[int, int]]] = defaultdict(list)

    def take(self, type: TensorType) -> Span:
        """The lowest gap that fits, which is likely to be in the cache still."""
        fixed = math.prod((n for n in type.shape if isinstance(n, int)), start=type.dtype.itemsize)
        varying = dims.product(n for n in type.shape if not isinstance(n, int))
        grain = ALIGNMENT if varying == 1 else math.gcd(fixed, ALIGNMENT)
        unit = dims.ceil_div(varying * grain, ALIGNMENT) * ALIGNMENT
        start, count = 0, max(-(-fixed // grain), 1)
        for begin, end in self._taken[unit]:
            if start + count <= begin:
                break
            start = end
        bisect.insort(self._taken[unit], (start, start + count))
        self.extents[unit] = max(self.extents[unit], start + count)
        return Span(unit, start, count)

    def release(self, span: Span) -> None:
        self._taken[span.unit].remove((span.start, span.start + span.count))
