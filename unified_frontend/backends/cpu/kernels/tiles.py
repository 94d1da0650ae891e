"""The inner loop of every matmul: a tile of the result that stays in vector registers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import (
    Expr,
    Int,
    Point,
    Position,
    dtype_of,
    lanes,
    ravel,
    shuffle,
    splat,
    vector,
)
from ....codegen.kernel import Kernel, Memory
from ....ir import Array, Dim, DType, Fn, dims, ops, types
from ..instructions import DotInstruction
from ..processor import Cpu
from .dots import dot_step, one_word


@dataclass(frozen=True)
class Arithmetic:
    """How products are summed: `depth` neighbouring terms at a time, into one lane of `dtype`."""

    stored: DType
    """The type of the right operand in the graph."""
    instruction: DotInstruction | None = None
    steps: int = 1
    """The number of steps for which the left operand is loaded at once."""
    along_depth: int | None = None
    """Where no tile is used, and vectors run along the depth, how many terms each has."""

    @staticmethod
    def of(cpu: Cpu, op: ops.Conv | ops.Dot, left: DType, right: DType, run: Dim) -> Arithmetic:
        """`run` is how many terms are neighbours in memory."""
        if not op.widens:
            return Arithmetic(right)
        instruction = next(dot for dot in cpu.dots_for(right) if dot.left == left)
        if instruction.lanes == 1:
            return Arithmetic(right, instruction, along_depth=math.gcd(*dims.as_ints([run]), 16))
        if not instruction.picks_lane:
            return Arithmetic(right, instruction)
        steps = next(n for n in (4, 2, 1) if run % (n * instruction.depth) == 0)
        return Arithmetic(right, instruction, steps)

    @property
    def loaded(self) -> int:
        return self.along_depth or self.depth * self.steps

    @property
    def rows(self) -> int:
        return self.instruction.rows if self.instruction else 1

    @property
    def temporaries(self) -> int:
        """The registers for a left term and a product, and for the ones that widen a short sum."""
        return 3 if self.instruction and self.instruction.largest_weight else 2

    @property
    def dtype(self) -> DType:
        return types.INT32 if self.instruction else types.accumulator(self.stored)

    @property
    def depth(self) -> int:
        return self.instruction.depth if self.instruction else 1

    def widened(self, right: Expr) -> Expr:
        if self.instruction:
            return scalars.cast(right, self.instruction.right.name)
        return scalars.widen(right, self.stored)

    def spread(self, terms: Expr, step: int, count: int) -> Expr:
        """The left operand's `depth` terms of one step, repeated for `count` lanes."""
        if self.depth == 1:
            return splat(terms, count)
        words = one_word(terms, step, count)
        return tirx.reinterpret(vector(dtype_of(terms), count * self.depth), words)

    def step(self, total: Expr, left: Expr, right: Expr) -> Expr:
        if not self.instruction:
            return left * right + total
        operands = (right, left) if self.instruction.picks_lane else (left, right)
        return dot_step(self.instruction, total, *operands)


@dataclass(frozen=True)
class Tile:
    rows: int
    widths: tuple[int, ...]
    """The lanes of each vector across it."""

    @property
    def columns(self) -> int:
        return sum(self.widths)

    def vectors(self, first: Int) -> list[Position]:
        """The lanes of each, for a tile that starts at this column."""
        return [lanes(first + sum(self.widths[:j]), n) for j, n in enumerate(self.widths)]

    @staticmethod
    def choose(cpu: Cpu, arithmetic: Arithmetic, rows: Int, columns: Int) -> Tile:
        """The tile for a matmul of this size. Its last vector may reach past the columns."""
        full, most = cpu.lanes(arithmetic.dtype.itemsize), 4 if cpu.registers >= 32 else 2
        widths = [full] * most
        if isinstance(columns, int) and columns:
            vectors = -(-columns // full)
            fitting = [n for n in range(most, 1, -1) if vectors % n == 0 and columns % full == 0]
            widths = [full] * min(vectors, fitting[0] if fitting else most)
            if vectors <= most:
                rest = columns - full * (vectors - 1)
                widths[-1] = max(1 << (rest - 1).bit_length(), min(4, full))
        height = min((cpu.registers - arithmetic.temporaries) // len(widths) - 1, 8)
        if arithmetic.steps > 1:  # each row keeps its terms in a register
            height = min((cpu.registers - 1 - len(widths)) // (len(widths) + 1), height)
        # The last tile is computed whole, so take one that wastes little.
        if isinstance(rows, int) and rows:
            heights = range(min(height, rows), max(min(height, rows) - 3, 0), -1)
            paired = arithmetic.rows
            height = min(heights, key=lambda n: -(-rows // n) * (n + n % paired + 0.5))
        return Tile(height, tuple(widths))

    def multiply(
        self,
        kernel: Kernel,
        arithmetic: Arithmetic,
        depth: Sequence[Int],
        left: Sequence[Callable[[Point], Expr]],
        panel: Memory,
        into: Memory,
        each_step: Callable[[Int], None] | None = None,
        *,
        adds: bool = False,
    ) -> None:
        """Store the `sums` in `into`, or with `adds`, add them to what is there."""
        with kernel.apart():
            for i, row in enumerate(self.sums(kernel, arithmetic, depth, left, panel, each_step)):
                for at, total in zip(self.vectors(0), row, strict=True):
                    if adds:
                        total = scalars.combine(kernel, Fn.ADD, into([i, at]), total)
                    into.store([i, at], total)

    def sums(
        self,
        kernel: Kernel,
        arithmetic: Arithmetic,
        depth: Sequence[Int],
        left: Sequence[Callable[[Point], Expr]],
        panel: Memory,
        each_step: Callable[[Int], None] | None = None,
        *,
        is_unrolled: bool = False,
    ) -> list[list[Expr]]:
        """Sum over `depth`. `left` has the terms of each row, and `panel` a row for each step."""
        kind = _PairSums if arithmetic.rows == 2 else _RowSums
        sums = kind(kernel, arithmetic, self, left, panel)

        def add(step: Point) -> None:
            first = kernel.let(ravel(step, depth) * arithmetic.steps)
            if each_step:
                for part in range(arithmetic.steps):
                    each_step(first + part)
            sums.add(step, first)

        if is_unrolled:
            for fixed in np.ndindex(*cast(Sequence[int], depth)):
                add(fixed)
        else:
            with kernel.loops(depth) as step:
                add(step)
        return sums.rows()


class _RowSums:
    """Each total is one vector of one row."""

    def __init__(
        self,
        kernel: Kernel,
        arithmetic: Arithmetic,
        tile: Tile,
        left: Sequence[Callable[[Point], Expr]],
        panel: Memory,
    ) -> None:
        self.kernel, self.arithmetic, self.tile = kernel, arithmetic, tile
        self.left, self.panel = left, panel
        zero = scalars.number(0, arithmetic.dtype)
        self.totals = [[kernel.variable(splat(zero, n)) for n in row] for row in self._widths()]

    def _widths(self) -> list[Sequence[int]]:
        return [self.tile.widths] * len(self.left)

    def add(self, step: Point, first: Int) -> None:
        """Add the terms of one step, whose weights start at this row of the panel."""
        kernel, arithmetic, widths = self.kernel, self.arithmetic, self.tile.widths
        terms, unit = functools.cache(lambda i: kernel.let(self.left[i](step))), arithmetic.depth
        for part in range(arithmetic.steps):
            places = (lanes(sum(widths[:j]) * unit, n * unit) for j, n in enumerate(widths))
            loads = (self.panel([first + part, place]) for place in places)
            vectors = [kernel.let(arithmetic.widened(load)) for load in loads]
            for i, row in enumerate(self.totals):
                for total, count, weights in zip(row, widths, vectors, strict=True):
                    spread = arithmetic.spread(terms(i), part, count)
                    total.value = arithmetic.step(total.value, spread, weights)

    def rows(self) -> list[list[Expr]]:
        return [[total.value for total in row] for row in self.totals]


class _PairSums(_RowSums):
    """Each total is a square of 2 rows by 2 columns. An odd last row pairs with itself."""

    def _widths(self) -> list[Sequence[int]]:
        return [[4] * (self.tile.columns // 2)] * -(-len(self.left) // 2)

    def add(self, step: Point, first: Int) -> None:
        kernel, size = self.kernel, 2 * self.arithmetic.depth
        pairs = (self.left[i : i + 2] for i in range(0, len(self.left), 2))
        terms = [kernel.let(shuffle([x[0](step), x[-1](step)], range(size))) for x in pairs]
        for j, column in enumerate(zip(*self.totals, strict=True)):
            weights = kernel.let(self.panel([first, lanes(j * size, size)]))
            for total, own in zip(column, terms, strict=True):
                total.value = self.arithmetic.step(total.value, own, weights)

    def rows(self) -> list[list[Expr]]:
        def row(squares: Sequence[Expr], at: int) -> list[Expr]:
            order = [at, at + 1, at + 4, at + 5]
            return [shuffle(squares[j : j + 2], order) for j in range(0, len(squares), 2)]

        squares = super().rows()
        return [row(squares[i // 2], 2 * (i % 2)) for i in range(len(self.left))]


def pack_panels(matrices: Array, columns: int, depth: int) -> Array:
    """`[batch, K, N]` as `[batch, N / columns, K / depth, columns, depth]`, padded with zeros."""
    batch, length, width = matrices.shape
    if width % columns:
        matrices = np.pad(matrices, [(0, 0), (0, 0), (0, -width % columns)])
    return matrices.reshape(batch, length // depth, depth, -1, columns).transpose(0, 3, 1, 4, 2)
