"""Products of a few rows with a matrix that is read once, where it lies: a cache, or an input.

Packing it would cost more than the product. Vectors run along whichever of its axes is contiguous.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ....codegen import scalars
from ....codegen.expressions import (
    Expr,
    Int,
    Position,
    divided,
    is_int,
    lane_count,
    lanes,
    least,
    plus,
    shuffle,
    splat,
    width,
)
from ....codegen.kernel import Kernel, Memory
from ....ir.types import FLOAT32
from .group import Group

FEW_ROWS = 8
_STEPS = 8  # rows of the matrix that are read side by side


@dataclass(frozen=True)
class DirectProduct:
    """`left[rows, depth] @ right[depth, columns]` in float32."""

    group: Group
    rows: Int
    depth: Int
    columns: Int
    left: Memory
    right: Callable[[Position, Position], Expr]
    is_along_depth: bool
    """Whether neighbours in the depth of `right` are neighbours in memory."""

    def write(self, into: Memory) -> None:
        """Each row of `into` has room for one more vector."""
        (self._along_depth if self.is_along_depth else self._along_columns)(into)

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
                        total = splat(term, lane_count(j)) * self.right(first + k, j) + total
                    into.store([i, j], total)

                self.group.strips(self.columns, strip)

        whole, rest = divided(self.depth, _STEPS)
        with kernel.loop(whole) as step:
            add(kernel.let(step * _STEPS), _STEPS)
        if not is_int(rest, 0):
            with kernel.loop(rest, start=whole * _STEPS) as k:
                add(k, 1)

    def _along_depth(self, into: Memory) -> None:
        """One vector of sums for each of a vector's worth of columns."""
        kernel, count = self.group.kernel, self.group.lanes
        whole, rest = divided(self.depth, count)
        with kernel.loops([(self.columns + count - 1) // count, self.rows]) as (block, i):
            first = kernel.let(block * count)
            columns = [kernel.let(least(first + j, self.columns - 1)) for j in range(count)]
            totals = [kernel.variable(splat(scalars.number(0, FLOAT32), count)) for _ in columns]
            if not is_int(whole, 0):
                with kernel.loop(whole) as step:
                    k = lanes(step * count, count)
                    terms = kernel.let(self.left([i, k]))
                    for total, j in zip(totals, columns, strict=True):
                        total.value = terms * splat(self.right(k, j), count) + total.value
            into.store([i, lanes(first, count)], _sums(kernel, [total.value for total in totals]))
        if not is_int(rest, 0):
            with kernel.loops([self.rows, self.columns, rest]) as (i, j, step):
                k = plus(step, whole * count)
                into.store([i, j], self.left([i, k]) * self.right(k, j) + into([i, j]))


def _sums(kernel: Kernel, vectors: Sequence[Expr]) -> Expr:
    """A vector whose lane `j` is the sum of the lanes of vector `j`."""
    count = width(vectors[0])
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        halves = ([shuffle(pair, range(k, 2 * count, 2)) for k in (0, 1)] for pair in pairs)
        vectors = [kernel.let(even + odd) for even, odd in halves]
    return vectors[0]
