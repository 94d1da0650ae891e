"""The inner loop of every matrix product: a tile of the result that stays in vector registers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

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
    least,
    ravel,
    shuffle,
    splat,
    vector,
)
from ....codegen.kernel import Kernel, Memory
from ....ir import Array, Dim, DType, dims, ops, types
from ..instructions import DotInstruction
from ..processor import Cpu
from .dots import dot_step, one_word

_LINE_BYTES = 64


@dataclass(frozen=True)
class Arithmetic:
    """How products are summed: `depth` neighbouring terms at a time, into one lane of `dtype`."""

    stored: DType
    """The type of the right operand in the graph."""
    instruction: DotInstruction | None = None
    steps: int = 1
    """The number of steps for which the left operand is loaded at once."""
    copied: int | None = None
    """For a scalar dot instruction, how many terms of the left operand are copied at once."""

    @staticmethod
    def of(cpu: Cpu, op: ops.Conv | ops.Dot, left: DType, right: DType, run: Dim) -> Arithmetic:
        """`run` is how many terms are neighbours in memory."""
        if not op.widens:
            return Arithmetic(right)
        instruction = next(dot for dot in cpu.dots_for(right) if dot.left == left)
        if instruction.lanes == 1:
            return Arithmetic(right, instruction, copied=math.gcd(*dims.as_ints([run]), 16))
        if not instruction.picks_lane:
            return Arithmetic(right, instruction)
        steps = next(n for n in (4, 2, 1) if run % (n * instruction.depth) == 0)
        return Arithmetic(right, instruction, steps)

    @property
    def loaded(self) -> int:
        return self.copied or self.depth * self.steps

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
        """The tile for a product of this size. Its last vector may reach past the columns."""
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
    ) -> None:
        """Sum over `depth`. `left` has the terms of each row, and `panel` a row for each step."""
        write = self._multiply_by_pairs if arithmetic.rows == 2 else self._multiply_by_rows
        with kernel.apart():
            write(kernel, arithmetic, depth, left, panel, into, each_step)

    def _multiply_by_rows(
        self,
        kernel: Kernel,
        arithmetic: Arithmetic,
        depth: Sequence[Int],
        left: Sequence[Callable[[Point], Expr]],
        panel: Memory,
        into: Memory,
        each_step: Callable[[Int], None] | None,
    ) -> None:
        starts = [sum(self.widths[:j]) for j in range(len(self.widths))]
        unit, zero = arithmetic.depth, scalars.number(0, arithmetic.dtype)
        totals = [[kernel.variable(splat(zero, count)) for count in self.widths] for _ in left]
        with kernel.loops(depth) as step:
            first = kernel.let(ravel(step, depth) * arithmetic.steps)
            terms = functools.cache(lambda i: kernel.let(left[i](step)))
            for part in range(arithmetic.steps):
                if each_step:
                    each_step(first + part)
                loads = (
                    panel([first + part, lanes(j * unit, n * unit)])
                    for j, n in zip(starts, self.widths, strict=True)
                )
                vectors = [kernel.let(arithmetic.widened(load)) for load in loads]
                for i, row in enumerate(totals):
                    for total, count, weights in zip(row, self.widths, vectors, strict=True):
                        spread = arithmetic.spread(terms(i), part, count)
                        total.value = arithmetic.step(total.value, spread, weights)
        for i, row in enumerate(totals):
            for total, at in zip(row, self.vectors(0), strict=True):
                into.store([i, at], total.value)

    def _multiply_by_pairs(
        self,
        kernel: Kernel,
        arithmetic: Arithmetic,
        depth: Sequence[Int],
        left: Sequence[Callable[[Point], Expr]],
        panel: Memory,
        into: Memory,
        each_step: Callable[[Int], None] | None,
    ) -> None:
        """Each total is a square of 2 rows by 2 columns. An odd last row pairs with itself."""
        size, zero = 2 * arithmetic.depth, splat(scalars.number(0, arithmetic.dtype), 4)
        pairs = [left[i : i + 2] for i in range(0, len(left), 2)]
        totals = [[kernel.variable(zero) for _ in range(self.columns // 2)] for _ in pairs]
        with kernel.loops(depth) as step:
            number = kernel.let(ravel(step, depth))
            if each_step:
                each_step(number)
            terms = [kernel.let(shuffle([x[0](step), x[-1](step)], range(size))) for x in pairs]
            for j, column in enumerate(zip(*totals, strict=True)):
                weights = kernel.let(panel([number, lanes(j * size, size)]))
                for total, own in zip(column, terms, strict=True):
                    total.value = arithmetic.step(total.value, own, weights)
        for i in range(len(left)):
            squares, at = [total.value for total in totals[i // 2]], 2 * (i % 2)
            for j in range(0, len(squares), 2):
                row = shuffle(squares[j : j + 2], [at, at + 1, at + 4, at + 5])
                into.store([i, lanes(2 * j, 4)], row)


def pack_panels(matrices: Array, columns: int, depth: int) -> Array:
    """`[batch, K, N]` as `[batch, N / columns, K / depth, columns, depth]`, padded with zeros."""
    batch, length, width = matrices.shape
    if width % columns:
        matrices = np.pad(matrices, [(0, 0), (0, 0), (0, -width % columns)])
    return matrices.reshape(batch, length // depth, depth, -1, columns).transpose(0, 3, 1, 4, 2)


def prefetch_share(panel: Memory, block: Int, blocks: Int) -> Callable[[Int], None]:
    """At each step, each block of rows fetches its share of the next panel into the cache."""
    kernel, (steps, stride) = panel.kernel, panel.shape
    line = _LINE_BYTES // np.dtype(dtype_of(panel[0])).itemsize
    share = (stride + blocks - 1) // blocks
    if isinstance(share, int):
        offsets = range(0, share if blocks > 1 else 0, line)
    else:
        share, offsets = kernel.let(least(share, line)), range(1)
    start = kernel.let(steps * stride + block * steps * share)

    def fetch(step: Int) -> None:
        for offset in offsets:
            prefetch(panel, start + step * share + offset, level=2)

    return fetch


def prefetch(memory: Memory, offset: Int, level: int) -> None:
    """Into the cache of this level. Past the end of the memory, it does no harm."""
    options = (tirx.IntImm("int32", n) for n in (0, 4 - level, 1))  # read, locality, data
    address = tirx.address_of(replace(memory, is_boolean=False)[offset])
    call = tirx.call_llvm_intrin("void", "llvm.prefetch", address, *options)
    memory.kernel.emit(tirx.Evaluate(call))
