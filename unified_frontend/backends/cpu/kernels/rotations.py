"""The Jacobi rotations of `library/spectral.py`, in place.

A round finds the inner products of all its pairs of rows, then all their angles in vectors, and
then turns the pairs. So no pair waits for its own square roots.
"""

from __future__ import annotations

from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import Expr, Int, ceil_divided, greatest, int64, lanes, splat
from ....codegen.kernel import Memory
from ....ir import Fn
from ....ir.types import FLOAT64
from ....library import spectral
from .algorithm_writer import AlgorithmWriter
from .reductions import across_lanes


def _number(value: float) -> Expr:
    return scalars.number(value, FLOAT64)


def write_rotations(writer: AlgorithmWriter, op: spectral.Orthogonalize) -> None:
    with writer.matrices(2, 2) as (source, target):
        _Rotations(writer, op, source).write(target)


class _Rotations:
    """Jacobi's rotations. A row has its measured part and then the rest, each in whole vectors."""

    def __init__(self, writer: AlgorithmWriter, op: spectral.Orthogonalize, source: Memory) -> None:
        self.writer, self.kernel, self.source = writer, writer.kernel, source
        kernel, self.lanes = writer.kernel, writer.cpu.lanes(8)
        self.length, (self.count, total) = kernel.size(op.length), source.shape
        self.rest, self.pairs = total - self.length, kernel.let(ceil_divided(self.count, 2))
        self.measured = kernel.let(ceil_divided(self.length, self.lanes))
        self.vectors = kernel.let(self.measured + ceil_divided(self.rest, self.lanes))
        self.rounds = kernel.let(greatest(2 * self.pairs - 1, 1))
        root = tirx.sqrt(scalars.cast(int64(self.length), "float64"))
        self.tolerance = kernel.let(root * _number(op.epsilon))
        self.rows = self._zeros(2 * self.pairs, self.vectors)
        self.numbers = self._zeros(5, ceil_divided(self.pairs, self.lanes))
        """For each pair: both squared lengths, the inner product, the cosine and the sine."""

    def _zeros(self, rows: Int, vectors: Int) -> Memory:
        memory = self.kernel.scratch(FLOAT64, rows, vectors * self.lanes)
        with self.kernel.loop(rows * vectors) as i:
            memory[lanes(i * self.lanes, self.lanes)] = _number(0)
        return memory

    def write(self, target: Memory) -> None:
        kernel, copy, gap = self.kernel, self.writer.copy, self.measured * self.lanes
        with kernel.loop(self.count) as i:
            copy(self.source.row(i), self.rows.row(i), self.length)
            copy(self.source.row(i).shifted(self.length), self.rows.row(i).shifted(gap), self.rest)
        sweeps_left = kernel.variable(spectral.MOST_SWEEPS)
        with kernel.repeat_while(sweeps_left.value > 0):
            turns = kernel.variable(0)
            with kernel.loop(self.rounds) as round:
                with kernel.loop(self.pairs) as pair:
                    self._measure(pair, *self._seated(round, pair))
                with kernel.loop(ceil_divided(self.pairs, self.lanes)) as i:
                    self._find_angles(i)
                with kernel.loop(self.pairs) as pair:
                    is_still = kernel.let(tirx.EQ(self.numbers([4, pair]), _number(0)))
                    with kernel.when(tirx.Not(is_still)):
                        turns.value += 1
                        self._turn(pair, *self._seated(round, pair))
            sweeps_left.value = tirx.Select(turns.value > 0, sweeps_left.value - 1, int64(0))
        with kernel.loop(self.count) as i:
            copy(self.rows.row(i), target.row(i), self.length)
            copy(self.rows.row(i).shifted(gap), target.row(i).shifted(self.length), self.rest)

    def _seated(self, round: Int, pair: Int) -> list[Memory]:
        """All rows but the first move on by one seat in each round."""

        def row(seat: Expr) -> Memory:
            moved = self.kernel.let(seat + round)
            wrapped = tirx.Select(moved > self.rounds, moved - self.rounds, moved)
            return self.rows.row(tirx.Select(seat > 0, wrapped, int64(0)))

        return [row(int64(pair)), row(int64(2 * self.pairs - 1 - pair))]

    def _measure(self, pair: Int, x: Memory, y: Memory) -> None:
        kernel = self.kernel
        totals = [kernel.variable(splat(_number(0), self.lanes)) for _ in range(3)]
        with kernel.loop(self.measured) as i:
            a, b = (kernel.let(row[lanes(i * self.lanes, self.lanes)]) for row in (x, y))
            for total, term in zip(totals, (a * a, b * b, a * b), strict=True):
                total.value = term + total.value
        for position, total in enumerate(totals):
            self.numbers.store([position, pair], across_lanes(kernel, Fn.ADD, total.value))

    def _find_angles(self, number: Int) -> None:
        let, at = self.kernel.let, lanes(number * self.lanes, self.lanes)
        first, second, overlap = (let(self.numbers([n, at])) for n in range(3))
        zero, one, size = scalars.like(first, 0), scalars.like(first, 1), let(tirx.abs(overlap))
        turns = size > tirx.sqrt(first * second) * self.tolerance + _number(spectral.NEGLIGIBLE)
        gap = let((second - first) * _number(0.5))
        steep = let(overlap / (tirx.abs(gap) + tirx.sqrt(gap * gap + size * size)))
        steep = let(tirx.Max(tirx.Min(steep, one), zero - one))
        tangent = let(scalars.select(turns, scalars.select(gap < zero, zero - steep, steep), zero))
        cosine = let(one / tirx.sqrt(tangent * tangent + one))
        self.numbers.store([3, at], cosine)
        self.numbers.store([4, at], tangent * cosine)

    def _turn(self, pair: Int, x: Memory, y: Memory) -> None:
        cosine, sine = (self.kernel.let(self.numbers([n, pair])) for n in (3, 4))
        with self.kernel.loop(self.vectors) as i:
            at = lanes(i * self.lanes, self.lanes)
            a, b = self.kernel.let(x[at]), self.kernel.let(y[at])
            x[at], y[at] = a * cosine - b * sine, a * sine + b * cosine
