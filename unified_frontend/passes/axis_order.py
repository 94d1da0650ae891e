"""Follows the axes of a tensor through reshapes and transposes.

The axes `[8, 4, 32]` are still in the order 0, 1, 2 after a reshape to `[8, 128]`, grouped as
`(0,), (1, 2)`. A transpose of that puts them in the order 1, 2, 0. Axes of size 1 do not count.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..ir import Dim, Shape, dims, ops


@dataclass(frozen=True)
class AxisOrder:
    source: Shape
    order: tuple[int, ...]

    @staticmethod
    def of(shape: Shape) -> AxisOrder:
        return AxisOrder(shape, tuple(axis for axis, size in enumerate(shape) if size != 1))

    @property
    def permutation(self) -> tuple[int, ...]:
        """The transpose of the source that has its elements in this order."""
        return *(axis for axis, size in enumerate(self.source) if size == 1), *self.order

    def grouped(self, shape: Sequence[Dim]) -> list[tuple[int, ...]] | None:
        """The source's axes in each axis of `shape`, unless that cuts through one."""
        groups, start = [], 0
        for size in shape:
            runs = (self.order[start:end] for end in range(start, len(self.order) + 1))
            group = next((run for run in runs if self.size(run) == size), None)
            if group is None:
                return None
            groups.append(group)
            start += len(group)
        return groups

    def size(self, axes: Sequence[int]) -> Dim:
        return dims.product(ops.by_role(self.source, axes))

    def transposed(self, shape: Shape, permutation: Sequence[int]) -> AxisOrder | None:
        """Return the order after a transpose of `shape`. Axes that stay neighbours move as one."""
        firsts = [a for i, a in enumerate(permutation) if not i or permutation[i - 1] != a - 1]
        starts = sorted(firsts)
        ends = [*starts[1:], len(shape)]
        groups = self.grouped(
            [dims.product(shape[a:b]) for a, b in zip(starts, ends, strict=False)]
        )
        if groups is None:
            return None
        return replace(
            self, order=tuple(a for first in firsts for a in groups[starts.index(first)])
        )
