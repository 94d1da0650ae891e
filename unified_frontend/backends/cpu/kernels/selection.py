"""Sorting, the least few of a row, and non-maximum suppression.

Each keeps a list of the elements that can still matter. Vectors in which none does are skipped.
"""

from __future__ import annotations

from collections.abc import Callable

from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import (
    Expr,
    Int,
    ceil_divided,
    int64,
    lanes,
    least,
    splat,
    widest,
)
from ....codegen.kernel import Kernel, Memory
from ....ir import Fn, dims, types
from ....ir.types import FLOAT32, INT32
from ....library import boxes
from ..rewrites.selection import Least
from ..work import if_large
from .algorithm_writer import AlgorithmWriter
from .shuffles import in_any_lane

_FEW = 32  # up to so many are kept in order. Of more, twice as many are gathered and then sorted
_FEWEST_PER_BYTE = 16  # keys for each of their bytes, from which a radix sort is faster


class _Candidates:
    """Integer keys with their positions. Each array has two halves, between which they merge."""

    def __init__(self, writer: AlgorithmWriter, dtype: types.DType, room: Int) -> None:
        kernel = self.kernel = writer.kernel
        self.room, self.lanes = kernel.let(room), writer.cpu.lanes(dtype.itemsize)
        self.keys, self.positions = (kernel.scratch(t, 2 * self.room + 1) for t in (dtype, INT32))
        self._most, self._key_bytes = room, dtype.itemsize
        self.count, self.start = kernel.variable(0), kernel.variable(0)

    def gather(
        self, row: Memory, matters: Callable[[Expr], Expr], add: Callable[[Int], None]
    ) -> None:
        kernel, count = self.kernel, 2 * self.lanes
        with kernel.loop(ceil_divided(row.shape[0], count)) as number:
            first = kernel.let(number * count)
            present = kernel.let(least(row.shape[0] - first, count))
            is_wanted = kernel.variable(int64(present) < count)
            with kernel.when(int64(present) >= count):
                is_wanted.value = in_any_lane(matters(row[lanes(first, count)]))
            with (
                kernel.when(is_wanted.value),
                kernel.loop(present, start=first) as i,
                kernel.when(matters(row[i])),
            ):
                add(i)

    def add(self, key: Expr, position: Int) -> None:
        at = self.start.value + self.count.value
        self.keys[at], self.positions[at] = key, scalars.cast(int64(position), "int32")
        self.count.value += 1

    def insert(self, key: Expr, position: Int) -> None:
        """Into the sorted list, whose last one drops out."""
        kernel, start, key = self.kernel, self.start.value, self.kernel.let(key)
        at = kernel.variable(start + self.count.value - 1)
        is_less = key < self.keys[at.value - 1]
        is_before = tirx.if_then_else(at.value > start, is_less, tirx.const(False))
        with kernel.repeat_while(is_before):
            for items in (self.keys, self.positions):
                items[at.value] = items[at.value - 1]
            at.value -= 1
        self.keys[at.value], self.positions[at.value] = key, scalars.cast(int64(position), "int32")

    def position(self, rank: Int) -> Expr:
        return scalars.cast(self.positions[self.start.value + rank], "int64")

    def sort(self) -> None:
        """Sort stably: many keys by their digits, and a few by merging."""
        fewest = _FEWEST_PER_BYTE * self._key_bytes
        if isinstance(self._most, int) and self._most < fewest:
            return self._merge_sort()
        with self.kernel.when(self.count.value < fewest):
            self._merge_sort()
        with self.kernel.otherwise(), self.kernel.loop(self._key_bytes) as place:
            return self._sort_by_byte(place)

    def _sort_by_byte(self, place: Int) -> None:
        """One pass of a radix sort, which goes from the lowest byte up."""
        kernel, start, count = self.kernel, self.start.value, self.count.value
        sign = kernel.let(tirx.Select(int64(place) < self._key_bytes - 1, int64(0), int64(128)))
        ranks, zero = kernel.scratch(INT32, 256), scalars.number(0, INT32)

        def digit(i: Int) -> Expr:
            shifted = scalars.cast(self.keys[i], "int64") >> int64(place * 8)
            return kernel.let(tirx.bitwise_xor(shifted & int64(255), sign))

        with kernel.loop(256) as i:
            ranks[i] = zero
        with kernel.loop(count, start=start) as i:
            ranks[digit(i)] += 1
        with kernel.when(scalars.cast(ranks[digit(start)], "int64") < count):  # or all are alike
            total = kernel.variable(zero)
            with kernel.loop(256) as i:
                size = kernel.let(ranks[i])
                ranks[i], total.value = total.value, total.value + size
            with kernel.loop(count, start=start) as i:
                own = digit(i)
                rank = kernel.let(ranks[own])
                ranks[own], at = rank + 1, self.room - start + scalars.cast(rank, "int64")
                self.keys[at], self.positions[at] = self.keys[i], self.positions[i]
            self.start.value = self.room - start

    def _merge_sort(self) -> None:
        """Merge from the bottom up."""
        kernel, run = self.kernel, self.kernel.variable(1)
        with kernel.repeat_while(run.value < self.count.value):
            with kernel.loop(ceil_divided(self.count.value, 2 * run.value)) as pair:
                self._merge(kernel.let(pair * 2 * run.value), run.value)
            run.value, self.start.value = 2 * run.value, self.room - self.start.value

    def _merge(self, first: Int, run: Int) -> None:
        """Merge two sorted runs without a branch, which would be mispredicted half the time."""
        kernel, start = self.kernel, self.start.value
        middle, end = (kernel.let(start + least(first + n * run, self.count.value)) for n in (1, 2))
        left, right = kernel.variable(start + first), kernel.variable(middle)
        with kernel.loop(end - start - first, start=self.room - start + first) as i:
            is_less = scalars.cast(self.keys[right.value] < self.keys[left.value], "int64")
            has_left = scalars.cast(left.value < middle, "int64")
            has_right = scalars.cast(right.value < end, "int64")
            step = kernel.let(has_right & (is_less | (1 - has_left)))
            taken = kernel.let(left.value + ((right.value - left.value) & (0 - step)))
            self.keys[i], self.positions[i] = self.keys[taken], self.positions[taken]
            left.value, right.value = left.value + 1 - step, right.value + step


def write_least(writer: AlgorithmWriter, op: Least) -> None:
    kernel, dtype = writer.kernel, writer.node.inputs[0].dtype
    with writer.matrices(1, 1) as (row, result):
        (length,), (wanted,) = row.shape, result.shape
        is_few = dims.at_least(_FEW, op.count)
        found = _Candidates(writer, dtype, wanted if is_few else least(2 * wanted, length))
        with kernel.loop(found.room) as i:
            found.add(row[i], i)
        found.sort()
        if op.count != writer.node.inputs[0].shape[-1]:
            with kernel.when(tirx.And(int64(wanted) > 0, int64(length) > found.room)):
                _take_in_the_rest(found, row, wanted, is_few)
        with kernel.loop(wanted) as i:
            result[i] = found.position(i)


def _take_in_the_rest(found: _Candidates, row: Memory, wanted: Int, is_few: bool) -> None:
    kernel = found.kernel
    found.count.value = int64(wanted)
    bound = kernel.variable(found.keys[found.start.value + wanted - 1])

    def insert(i: Int) -> None:
        found.insert(row[found.room + i], found.room + i)
        bound.value = found.keys[found.start.value + wanted - 1]

    def add(i: Int) -> None:
        found.add(row[found.room + i], found.room + i)
        with kernel.when(found.count.value >= found.room):
            found.sort()
            found.count.value = int64(wanted)
            bound.value = found.keys[found.start.value + wanted - 1]

    rest = row.shifted(found.room).reshaped([row.shape[0] - found.room])
    found.gather(rest, lambda keys: tirx.LT(*widest(keys, bound.value)), insert if is_few else add)
    if not is_few:
        found.sort()


def write_suppression(writer: AlgorithmWriter, _: boxes.Suppress) -> None:
    kernel, count = writer.kernel, writer.cpu.lanes()
    (scores, corners, most, least_score), (indices, best) = writer.inputs, kernel.outputs
    limit, zero = indices.shape[2], scalars.number(0, FLOAT32)
    parallel = if_large(writer.node.inputs[0].type.size)
    with kernel.loops(scores.shape[:2], parallel=parallel) as (image, kind):
        row, own_indices, own_scores = (x.row(image).row(kind) for x in (scores, indices, best))
        with kernel.loop(limit) as i:
            own_indices[i], own_scores[i] = int64(-1), zero
        found = _Candidates(writer, INT32, row.shape[0])
        found.gather(
            row,
            lambda x: tirx.LT(*widest(least_score[0], x)),
            lambda i: found.add(_falling_key(row[i]), i),
        )
        found.sort()
        kept = _KeptBoxes(kernel, limit, count)
        rank = kernel.variable(0)
        goes_on = tirx.And(rank.value < found.count.value, kept.count.value < limit)
        with kernel.repeat_while(goes_on):
            position = kernel.let(found.position(rank.value))
            box = kept.as_kept(corners.row(image).row(position))
            with kernel.when(tirx.Not(kept.overlaps(box, most[0]))):
                own_indices[kept.count.value] = position
                own_scores[kept.count.value] = row[position]
                kept.add(box)
            rank.value += 1


def _falling_key(score: Expr) -> Expr:
    bits = scalars.reinterpret(score, "int32")
    magnitude = bits & scalars.like(bits, 2**31 - 1)
    zero = scalars.like(bits, 0)
    return scalars.select(bits < zero, magnitude, zero - magnitude)


class _KeptBoxes:
    """Five rows: the low and the high edge on each axis, and the area."""

    def __init__(self, kernel: Kernel, limit: Int, count: int) -> None:
        self.kernel, self.lanes, self.count = kernel, count, kernel.variable(0)
        self.rows = kernel.scratch(FLOAT32, 5, limit + count)

    def as_kept(self, box: Memory) -> list[Expr]:
        kernel = self.kernel
        edges = [
            kernel.let(scalars.combine(kernel, fn, box[axis], box[axis + 2]))
            for axis in (0, 1)
            for fn in (Fn.MIN, Fn.MAX)
        ]
        return [*edges, kernel.let((edges[1] - edges[0]) * (edges[3] - edges[2]))]

    def add(self, box: list[Expr]) -> None:
        """Into all the lanes from its own on, so that a whole vector can be compared."""
        for row, number in enumerate(box):
            self.rows.store([row, lanes(self.count.value, self.lanes)], number)
        self.count.value += 1

    def overlaps(self, box: list[Expr], most: Expr) -> Expr:
        kernel, own = self.kernel, [splat(x, self.lanes) for x in box]
        first, is_found = kernel.variable(0), kernel.variable(tirx.const(False))
        goes_on = tirx.And(first.value < self.count.value, tirx.Not(is_found.value))
        with kernel.repeat_while(goes_on):
            other = [self.rows([row, lanes(first.value, self.lanes)]) for row in range(5)]
            zero = scalars.like(own[0], 0)
            sides = (
                tirx.Min(own[i + 1], other[i + 1]) - tirx.Max(own[i], other[i]) for i in (0, 2)
            )
            shared = kernel.let(tirx.Mul(*(tirx.Max(side, zero) for side in sides)))
            overlap = scalars.select(shared > zero, shared / (other[4] + own[4] - shared), zero)
            is_found.value = in_any_lane(overlap > splat(most, self.lanes))
            first.value += self.lanes
        return is_found.value
