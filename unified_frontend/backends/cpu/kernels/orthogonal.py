"""Householder reflections and Givens rotations of the rows of a square matrix, in float64.

Both treat each column alone. So the matrix is held as strips of 16 columns, each of which takes
many of them while it is in the cache, and threads share out the strips.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import (
    Expr,
    Int,
    Position,
    ceil_divided,
    greatest,
    int64,
    lanes,
    least,
    splat,
)
from ....codegen.kernel import Kernel, Memory
from ....ir import Fn
from ....ir.types import FLOAT64
from ....library.spectral import NEGLIGIBLE
from .algorithm_writer import AlgorithmWriter
from .reductions import across_lanes

WIDTH = 16
"""The columns of a strip. That is two or more registers, whose latencies overlap."""

LOGGED_SWEEPS = 32
"""So many sweeps of rotations are applied to a strip at once."""

_ROW = lanes(0, WIDTH)


def number(value: float) -> Expr:
    return scalars.number(value, FLOAT64)


def zeros(kernel: Kernel, *shape: Int) -> Memory:
    """Scratch memory of zeros, whose last axis is rounded up to whole strips."""
    *outer, length = shape
    strips = ceil_divided(length, WIDTH)
    memory = kernel.scratch(FLOAT64, *outer, strips * WIDTH)
    with kernel.loops([*outer, strips]) as (*index, strip):
        memory.store([*index, lanes(strip * WIDTH, WIDTH)], number(0))
    return memory


class Basis:
    """The matrix that is being reduced, and afterwards the orthogonal factor on its left."""

    def __init__(
        self, writer: AlgorithmWriter, size: Int, element: Callable[[Int, Int], Expr]
    ) -> None:
        self._writer, self.kernel, self.size = writer, writer.kernel, size
        kernel, self._count = writer.kernel, ceil_divided(size, WIDTH)
        self._is_threaded = writer.splits_matrix(writer.node.inputs[0].type.size, 4)
        self._are_steps_threaded = writer.splits_matrix(writer.node.inputs[0].type.size)
        self._strips = zeros(kernel, self._count, size, WIDTH)
        with (
            kernel.loops([self._count, size]) as (strip, i),
            kernel.loop(least(size - strip * WIDTH, WIDTH)) as j,
        ):
            self._strips.store([strip, i, j], element(i, strip * WIDTH + j))
        self._reflections = zeros(kernel, size + 1, size)
        self._rotations = kernel.scratch(FLOAT64, LOGGED_SWEEPS, size, 2)

    def reflection(self, step: Int) -> Memory:
        """The vector `v` of the reflection `I - v vᵀ`. It is zero for step -1."""
        return self._reflections.row(step + 1)

    @contextmanager
    def columns(self, first: Int, *, parallel: bool = False) -> Iterator[tuple[Memory, Position]]:
        """Loop over the strips from the one with this column on, giving each and its columns."""
        start = self.kernel.let(first // WIDTH)
        with self.kernel.loop(self._count - start, start=start, parallel=parallel) as strip:
            yield self._strips.row(strip), lanes(strip * WIDTH, WIDTH)

    def find_reflection(self, step: Int, first: Int, vector: Memory) -> Expr:
        """Store the reflection that clears a vector after `first`. Give what it leaves there."""
        kernel, let, found = self.kernel, self.kernel.let, self.reflection(step)
        squares = kernel.variable(splat(number(0), WIDTH))
        with self.columns(first) as (_, at):
            is_later = int64(at) > splat(int64(first), WIDTH)
            found[at] = later = let(scalars.select(is_later, vector[at], number(0)))
            squares.value = later * later + squares.value
        head, tail = let(vector[first]), across_lanes(kernel, Fn.ADD, squares.value)
        is_clear, norm = let(tail < number(NEGLIGIBLE)), let(tirx.sqrt(head * head + tail))
        top = let(scalars.select(head < number(0), norm, number(0) - norm))
        scale = number(1) / tirx.sqrt(norm * (norm + tirx.abs(head)))
        scale = let(scalars.select(is_clear, number(0), scale))
        with self.columns(first) as (_, at):
            found[at] = found[at] * scale
        found[first] = (head - top) * scale
        return scalars.select(is_clear, head, top)

    def read_row(self, row: Int, updates: Sequence[Sequence[Memory]], into: Memory) -> None:
        """Give a row from the diagonal on, less the outer product of each pair of vectors."""
        with self.columns(row) as (strip, at):
            into[at] = _updated(strip, row, [(left, right[at]) for left, right in updates])

    def update_and_project(
        self, step: Int, first: Int, updates: Sequence[Sequence[Memory]], into: Memory
    ) -> None:
        """Subtract outer products from the trailing matrix, and multiply a reflection by that.

        A step's update waits for the next step, so that the two share one pass over the memory.
        """
        vector = self.reflection(step)
        with self.columns(first, parallel=self._are_steps_threaded) as (strip, at):
            shares = [(left, self.kernel.let(right[at])) for left, right in updates]
            into[at] = self._update_and_project(strip, first, shares, vector)

    def _update_and_project(
        self, strip: Memory, first: Int, updates: Sequence[tuple[Memory, Expr]], vector: Memory
    ) -> Expr:
        total = self.kernel.variable(splat(number(0), WIDTH))
        with self.kernel.loop(self.size - first, start=first) as i:
            row = self.kernel.let(_updated(strip, i, updates))
            strip.store([i, _ROW], row)
            total.value = row * vector[i] + total.value
        return total.value

    def multiply_reflections(self) -> None:
        """Replace the matrix by the product of the reflections, the last one on the left."""
        kernel = self.kernel
        with self.columns(0, parallel=self._is_threaded) as (strip, at):
            with kernel.loop(self.size) as i:
                is_diagonal = tirx.EQ(int64(at), splat(int64(i), WIDTH))
                strip.store([i, _ROW], scalars.select(is_diagonal, number(1), number(0)))
            share = kernel.variable(splat(number(0), WIDTH))
            with kernel.loop(self.size) as step:  # The last reflection is always zero.
                earlier, own = self.reflection(step - 1), self.reflection(step)
                updates, first = [(earlier, share.value)], greatest(step - 1, 0)
                share.value = self._update_and_project(strip, first, updates, own)

    def find_rotation(self, sweep: Int, row: Int, x: Expr, y: Expr) -> tuple[Expr, Expr, Expr]:
        """Log the rotation of this row and the next that clears `y`.

        It gives the cosine, the sine, and what `x` becomes.
        """
        kernel, x, y = self.kernel, self.kernel.let(x), self.kernel.let(y)
        squares = kernel.let(x * x + y * y)
        cosine, sine, length = map(kernel.variable, (number(1), number(0), x))
        with kernel.when(squares > number(NEGLIGIBLE)):
            length.value = tirx.sqrt(squares)
            cosine.value, sine.value = x / length.value, y / length.value
        self._rotations.store([sweep, row, 0], cosine.value)
        self._rotations.store([sweep, row, 1], sine.value)
        return cosine.value, sine.value, length.value

    def rotate(self, sweeps: Int, bounds: Memory) -> None:
        """Apply the logged sweeps, each from the first to the last row that `bounds` gives."""
        kernel, parallel = self.kernel, self._is_threaded
        with self.columns(0, parallel=parallel) as (strip, _), kernel.loop(sweeps) as sweep:
            first, last = (kernel.let(bounds([sweep, end])) for end in (0, 1))
            upper, log = kernel.variable(strip([first, _ROW])), self._rotations.row(sweep)
            with kernel.loop(last - first, start=first) as i:
                cosine, sine = (kernel.let(log([i, part])) for part in (0, 1))
                lower = kernel.let(strip([i + 1, _ROW]))
                strip.store([i, _ROW], upper.value * cosine + kernel.let(lower * sine))
                upper.value = upper.value * kernel.let(sine * number(-1)) + lower * cosine
            strip.store([last, _ROW], upper.value)

    def write_row(self, row: Int, factor: Expr, target: Memory) -> None:
        """Copy a row of the orthogonal factor out, times a number."""
        padded = self.reflection(-1)  # The reflections are no longer needed.
        with self.columns(0) as (strip, at):
            padded[at] = strip([row, _ROW]) * factor
        self._writer.copy(padded, target, self.size)


def _updated(strip: Memory, row: Int, updates: Sequence[tuple[Memory, Expr]]) -> Expr:
    elements = strip([row, _ROW])
    for left, right in updates:
        elements = elements - right * left[row]
    return elements
