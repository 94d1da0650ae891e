"""Matmuls of a few rows with a matrix that is read once, where it lies: a cache, or an input.

Packing it would cost more than the matmul. Vectors run along whichever of its axes is contiguous.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from ....codegen import scalars
from ....codegen.expressions import (
    Expr,
    Index,
    Int,
    Lanes,
    Point,
    Position,
    divided,
    is_int,
    lane_count,
    lanes,
    plus,
    shuffle,
    splat,
    width,
)
from ....codegen.kernel import Kernel, Memory
from ....ir import Fn, Value, dims
from ....ir.types import FLOAT32
from .group import Group
from .prefetching import prefetch, prefetch_stream
from .reductions import across_lanes

FEW_ROWS = 8
_STEPS = 8  # rows of the matrix that are read side by side
_AHEAD = 8  # rows between those and the ones that are fetched
_SHORT_ROW = 256  # elements


@dataclass(frozen=True)
class DirectMatmul:
    """`left[rows, depth] @ right[depth, columns]` in float32."""

    group: Group
    rows: Int
    depth: Int
    columns: Int
    left: Memory
    right: Value
    right_index: Callable[[Position, Position], Index]
    """Gives the index into `right` for a step of the depth and a column."""
    depth_axis: int
    """The axis of `right` that is summed over."""

    def _element(self, k: Position, j: Position) -> Expr:
        return self.group.wide(self.right, self.right_index(k, j))

    @property
    def _is_along_depth(self) -> bool:
        return self.group.contiguous_axis(self.right) == self.depth_axis

    def _prefetch(self, k: Int, j: Int) -> None:
        """Long rows lie in several pages as it is. Short ones that are dense form one stream."""
        group, right = self.group, self.right
        fetch: Callable[[Memory, Int], None]
        if group.has_dense_rows(right) and dims.at_least(_SHORT_ROW, right.shape[-1]):
            fetch = functools.partial(prefetch_stream, group.cpu, count=1)
        else:
            k, j = (k, j + _AHEAD) if self._is_along_depth else (k + _AHEAD, j)
            fetch = prefetch
        group.prefetch(right, cast(Point, self.right_index(k, j)), fetch)

    def write(self, into: Memory) -> None:
        (self._along_depth if self._is_along_depth else self._along_columns)(into)

    def _along_columns(self, into: Memory) -> None:
        kernel, zero = self.group.kernel, scalars.number(0, FLOAT32)
        with kernel.loop(self.rows) as i:
            self.group.strips(self.columns, lambda j: into.store([i, j], zero))

        def add(first: Int, count: int) -> None:
            with kernel.loop(self.rows) as i:
                terms = [kernel.let(self.left([i, first + k])) for k in range(count)]

                def strip(j: Position) -> None:
                    total = into([i, j])
                    for k, term in enumerate(terms):
                        if isinstance(j, Lanes):
                            self._prefetch(first + k, j.base)
                        total = splat(term, lane_count(j)) * self._element(first + k, j) + total
                    into.store([i, j], total)

                self.group.strips(self.columns, strip)

        whole, rest = divided(self.depth, _STEPS)
        with kernel.loop(whole) as step:
            add(kernel.let(step * _STEPS), _STEPS)
        if not is_int(rest, 0):
            with kernel.loop(rest, start=whole * _STEPS) as k:
                add(k, 1)

    def _along_depth(self, into: Memory) -> None:
        """Vectorize along the depth, with one vector of sums for each column of a block."""
        kernel, count = self.group.kernel, self.group.lanes
        (steps, left_over), (blocks, rest) = (
            divided(self.depth, count),
            divided(self.columns, count),
        )

        def sums(i: Int, columns: Sequence[Int]) -> list[Expr]:
            totals = [kernel.variable(splat(scalars.number(0, FLOAT32), count)) for _ in columns]
            with kernel.loop(steps) as step:
                k = lanes(step * count, count)
                terms = kernel.let(self.left([i, k]))
                for total, j in zip(totals, columns, strict=True):
                    self._prefetch(step * count, j)
                    total.value = terms * splat(self._element(k, j), count) + total.value
            return [total.value for total in totals]

        with kernel.loops([blocks, self.rows]) as (block, i):
            vectors = sums(i, [block * count + j for j in range(count)])
            into.store([i, lanes(block * count, count)], _sums(kernel, vectors))
        if not is_int(rest, 0):
            with kernel.loop(rest, start=blocks * count) as j, kernel.loop(self.rows) as i:
                into.store([i, j], across_lanes(kernel, Fn.ADD, *sums(i, [j])))
        if not is_int(left_over, 0):
            with kernel.loops([self.rows, self.columns, left_over]) as (i, j, step):
                k = plus(step, steps * count)
                into.store([i, j], self.left([i, k]) * self._element(k, j) + into([i, j]))


def _sums(kernel: Kernel, vectors: Sequence[Expr]) -> Expr:
    """A vector whose lane `j` is the sum of the lanes of vector `j`."""
    count = width(vectors[0])
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        halves = ([shuffle(pair, range(k, 2 * count, 2)) for k in (0, 1)] for pair in pairs)
        vectors = [kernel.let(even + odd) for even, odd in halves]
    return vectors[0]
