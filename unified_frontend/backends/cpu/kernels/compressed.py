"""Matmuls with weights of 2, 4 or 8 bits, which are unpacked in registers.

Each lane of a vector holds a word of one column's codes. With 4 bits, that is 8 of them:

    byte      0      1      2      3
    codes   1 | 0  3 | 2  5 | 4  7 | 6

One mask leaves the codes 0, 2, 4 and 6 as the four bytes that a dot instruction takes, and a shift
leaves the others. So the rounded activations are stored in that order too.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
from tvm import tirx

from ....codegen import scalars
from ....codegen.expressions import (
    Expr,
    Index,
    Int,
    Point,
    divided,
    int64,
    is_int,
    lanes,
    least,
    plus,
    shuffle,
    splat,
    unravel,
)
from ....codegen.kernel import Memory, Variable
from ....ir import Fn, Value, dims, ops, uniform
from ....ir.ops.compressed import WORD
from ....ir.types import FLOAT32, INT8, INT16, INT32, UINT8
from ..instructions import DotInstruction, ShortDotInstruction
from ..work import if_large
from .blocking import Bands, row_indexer
from .dots import as_bytes, as_words, dot_step, one_word, short_step, widened_pairs
from .group import Group
from .prefetching import LINE, prefetch, prefetch_stream
from .reductions import across_lanes
from .tiles import Arithmetic, Tile

_AHEAD = 2048  # bytes between the weights that are read and those that are fetched
_SCALES_AHEAD = 8  # blocks
_ROWS_IN_BAND = 32


def write_panel_dot(group: Group, op: ops.PanelDot, x: Value, *weights: Value) -> None:
    kernel = group.kernel
    instruction = group.cpu.byte_instruction
    is_signed = isinstance(instruction, DotInstruction) and instruction.picks_lane
    kind = _Exact if not op.rounded_run else _Unpacked if is_signed else _Rounded
    matmul = kind(group, op, x, *weights)
    rows, width, row_index = matmul.rows, matmul.width, row_indexer(group, 0, x.shape[:-1])
    tall = min(rows, matmul.height) if isinstance(rows, int) else matmul.height
    whole, rest = divided(rows, tall)
    parallel = matmul.is_streamed or if_large(x.type.size, op.columns // 8 + 1)
    # Where weights are cheap to read again, threads split the rows, so that each core multiplies
    # those that it has rounded. Arm would have to unpack the weights for each band.
    are_cached = op.columns * matmul.length * matmul.bits // 8 <= group.cpu.cache_bytes // 4
    splits_rows = kind is _Rounded and are_cached and group.cpu.threaded
    bands = Bands(kernel, whole + rest, _ROWS_IN_BAND // matmul.height if splits_rows else None)

    with kernel.loops([bands.count, matmul.panels], parallel=parallel) as (band, panel):
        totals = kernel.scratch(FLOAT32, tall, width)
        matmul.enter(panel, whole if tall > 1 else 0)
        first, count = bands.blocks_of(band)
        with kernel.loop(count, start=first) as block:
            is_tall = int64(block) < whole
            top = kernel.let(least(block * tall, block + whole * (tall - 1)))
            with contextlib.nullcontext() if is_int(rest, 0) else kernel.when(is_tall):
                matmul.multiply(panel, top, tall, totals)
            if not is_int(rest, 0):
                with kernel.otherwise():
                    matmul.multiply(panel, top, 1, totals)
            height = tall if is_int(rest, 0) else tirx.Select(is_tall, int64(tall), int64(1))

            def finish(j: Index) -> None:
                with kernel.loop(height) as i:
                    row = map(kernel.let, row_index(top + i))
                    group.write([*row, plus(j[0], panel * width)], totals([i, *j]))

            present = least(op.columns - panel * width, width) if op.columns % width else width
            group.sweep([kernel.let(present)], finish)


class _Matmul:
    """Tiles of `height` rows, or of one, by one panel."""

    height: int

    def __init__(
        self,
        group: Group,
        op: ops.PanelDot,
        x: Value,
        data: Value,
        scales: Value,
        zeros: Value,
        first: Value | None = None,
    ) -> None:
        self.group, self.kernel, self.op, self.x = group, group.kernel, op, x
        self.bits, self.block, self.length = op.weights.bits, op.weights.block, op.weights.length
        self.scales, self.zero_points, self.lanes = scales, zeros, group.cpu.lanes()
        stored, self.blocks, self.width = dims.as_ints(scales.shape)
        self.panels = -(-op.columns // self.width)
        self.first = 0 if first is None else group.element(first, [])
        self.starts = range(0, self.width, self.lanes)
        self.is_streamed = not data.type.at_most(2**16)
        memory = group.memory(data)
        assert memory is not None
        self.data = memory.reshaped([stored, memory.shape[1], self.width * WORD])
        self.rows = self.kernel.size(dims.product(x.shape[:-1]))

    def enter(self, panel: Int, tall_tiles: Int) -> None:
        """What is done once for a panel."""

    def multiply(self, panel: Int, top: Int, height: int, totals: Memory) -> None:
        raise NotImplementedError

    def words(self, panel: Int, first: Int, count: int = 1, rows: int = 1) -> list[list[Expr]]:
        """For each of `count` words, that word of each column, as vectors of int32.

        Many `rows` wait for arithmetic and not for memory, so they prefetch in the simplest way.
        """
        data, size = self.data.row(self.first + panel).row(first), self.width * WORD
        if self.group.streams and rows == 1:
            prefetch_stream(self.group.cpu, data, 0, count * size)
        elif self.group.streams:
            prefetch(data, _AHEAD)
        return [
            [as_words(data[lanes(i * size + j * WORD, self.lanes * WORD)]) for j in self.starts]
            for i in range(count)
        ]

    def prefetch_scales(self, panel: Int, block: Int) -> None:
        """Fetch the scales of a later block. They can be a fifth of a matrix's bytes."""
        memory = self.group.memory(self.scales)
        if memory and self.group.streams and self.blocks > 1:
            later = memory.row(self.first + panel).row(block + _SCALES_AHEAD)
            for column in range(0, self.width, LINE // self.scales.dtype.itemsize):
                prefetch(later, column)

    def of_block(self, numbers: Value, panel: Int, block: Int) -> list[Expr]:
        indices = (
            [self.first + panel, block, lanes(j, self.lanes)][: numbers.rank] for j in self.starts
        )
        floats = (scalars.cast(self.group.wide(numbers, i), "float32") for i in indices)
        return [self.kernel.let(splat(each, self.lanes)) for each in floats]

    def copy_row(self, row: Int, into: Memory) -> None:
        """Copy a row of activations as floats, with zeros past its end."""
        index = [*map(self.kernel.let, unravel(row, self.kernel.shape(self.x.shape[:-1])))]
        self.group.sweep(
            [self.length], lambda k: into.store(k, self.group.wide(self.x, [*index, *k]))
        )
        with self.kernel.loop(self.blocks * self.block - self.length, start=self.length) as k:
            into[k] = scalars.number(0, FLOAT32)

    def zeros(self, height: int) -> list[list[Variable]]:
        zero = splat(scalars.number(0, FLOAT32), self.lanes)
        return [[self.kernel.variable(zero) for _ in self.starts] for _ in range(height)]


class _Exact(_Matmul):
    """A matmul that computes in floats. For many rows, it unpacks a panel once."""

    def __init__(self, group: Group, op: ops.PanelDot, *operands: Value) -> None:
        super().__init__(group, op, *operands)
        self.height = 12 if group.cpu.registers >= 32 else 6
        self.depth, self.per_word = self.blocks * self.block, 8 * WORD // self.bits
        self.floats = self.kernel.scratch(FLOAT32, self.rows, self.depth)
        with self.kernel.loop(self.rows) as row:
            self.copy_row(row, self.floats.row(row))
        self.unpacked: Memory

    def _each_code(self, panel: Int, block: Int, use: Callable[[Int, list[Expr]], None]) -> None:
        """Call `use` with each position in a block, and the centered codes there."""
        zero_points, count = (
            self.of_block(self.zero_points, panel, block),
            self.block // self.per_word,
        )
        with self.kernel.loop(count, start=block * count) as number:
            words = [*map(self.kernel.let, *self.words(panel, number))]
            for field in range(self.per_word):
                codes = (_fields(word, field * self.bits, 2**self.bits - 1) for word in words)
                pairs = zip(codes, zero_points, strict=True)
                use(
                    number * self.per_word + field,
                    [scalars.cast(c, "float32") - z for c, z in pairs],
                )

    def enter(self, panel: Int, tall_tiles: Int) -> None:
        if is_int(tall_tiles, 0):
            return
        self.unpacked = self.kernel.scratch(FLOAT32, self.depth, self.width)
        with self.kernel.when(int64(tall_tiles) > 0), self.kernel.loop(self.blocks) as block:
            scales = self.of_block(self.scales, panel, block)

            def store(k: Int, codes: list[Expr]) -> None:
                for start, code, scale in zip(self.starts, codes, scales, strict=True):
                    self.unpacked.store([k, lanes(start, self.lanes)], code * scale)

            self._each_code(panel, block, store)

    def multiply(self, panel: Int, top: Int, height: int, totals: Memory) -> None:
        rows = [self.floats.row(top + i) for i in range(height)]
        if height > 1:
            tile, arithmetic = Tile(height, (self.lanes,) * len(self.starts)), Arithmetic(FLOAT32)
            return tile.multiply(
                self.kernel, arithmetic, [self.length], rows, self.unpacked, totals
            )
        (whole,) = self.zeros(1)
        with self.kernel.loop(self.blocks) as block:
            parts = self.zeros(2)  # two chains of sums, which hide each other's latency
            self.prefetch_scales(panel, block)

            def add(k: Int, codes: list[Expr]) -> None:
                for part, code in zip(parts[0], codes, strict=True):
                    part.value = splat(rows[0][k], self.lanes) * code + part.value
                parts.reverse()

            self._each_code(panel, block, add)
            scales = self.of_block(self.scales, panel, block)
            for total, scale, even, odd in zip(whole, scales, *parts, strict=True):
                total.value = (even.value + odd.value) * scale + total.value
        for start, total in zip(self.starts, whole, strict=True):
            totals[lanes(start, self.lanes)] = total.value
        return None


class _Rounded(_Matmul):
    """A matmul in integers. Each run of activations is rounded to int8 by a scale of its own."""

    def __init__(self, group: Group, op: ops.PanelDot, *operands: Value) -> None:
        super().__init__(group, op, *operands)
        instruction, kernel = group.cpu.byte_instruction, self.kernel
        assert op.rounded_run is not None and instruction is not None
        self.run, self.instruction = op.rounded_run, instruction
        self.picks_lane = isinstance(instruction, DotInstruction) and instruction.picks_lane
        self.height = 8 if group.cpu.registers >= 32 and not self.picks_lane else 4
        self.runs, self.fields = -(-self.length // self.run), 8 // self.bits
        self.is_flipped = (
            self.bits == 8 and isinstance(instruction, DotInstruction) and instruction.left == INT8
        )
        """Whether the instruction takes the codes as signed, so that 128 is taken off them."""
        shared = uniform(self.zero_points)
        self.zero_point = int(shared) if shared is not None and shared.dtype == UINT8 else None
        self.codes = kernel.scratch(INT32, self.rows, self.runs, self.run // WORD)
        self.steps, self.sums = (kernel.scratch(t, self.rows, self.runs) for t in (FLOAT32, INT32))
        """Each run's scale, and the sum of its codes, times minus a shared zero point."""
        with kernel.loop(self.rows, parallel=if_large(self.x.type.size, 4)) as row:
            floats = self._row(row)
            with kernel.loop(self.runs) as run:
                self._round(floats.shifted(run * self.run), [row, run])

    def _row(self, row: Int) -> Memory:
        """A row of activations as floats in whole runs, where it lies if it has that form."""
        memory = self.group.memory(self.x)
        if memory and self.x.dtype == FLOAT32 and self.length % self.run == 0:
            return memory.shifted(row * self.length)
        floats = self.kernel.scratch(FLOAT32, self.blocks * self.block)
        self.copy_row(row, floats)
        return floats

    def _round(self, floats: Memory, at: Point) -> None:
        kernel, most, count = self.kernel, scalars.number(127, FLOAT32), math.gcd(self.run, 32)
        magnitudes, total = (kernel.variable(splat(scalars.number(0, INT32), count)) for _ in "ab")
        with kernel.loop(self.run // count) as i:
            # As integers, they are ordered like the floats, with NaN last.
            sizes = scalars.reinterpret(tirx.abs(floats[lanes(i * count, count)]), "int32")
            magnitudes.value = tirx.Max(sizes, magnitudes.value)
        peak = across_lanes(kernel, Fn.MAX, magnitudes.value)
        peak = kernel.let(scalars.reinterpret(peak, "float32"))
        factor = kernel.let(most / peak)  # A run of zeros gets any codes, since its scale is 0.
        order = np.arange(count).reshape(-1, WORD, self.fields).swapaxes(1, 2).ravel().tolist()
        with kernel.loop(self.run // count) as i:
            nearest = tirx.nearbyint(floats[lanes(i * count, count)] * splat(factor, count))
            # This sum has the code in its lowest byte. It needs no clamp, as a conversion would.
            bits = scalars.reinterpret(
                kernel.let(nearest) + scalars.like(nearest, 1.5 * 2**23), "int32"
            )
            codes = kernel.let(scalars.cast(bits, "int8"))
            total.value += scalars.cast(codes, "int32")
            words = lanes(i * (count // WORD), count // WORD)
            self.codes.store([*at, words], as_words(shuffle([codes], order)))
        weight = 1 if self.zero_point is None else 128 * self.is_flipped - self.zero_point
        self.steps.store(at, peak / most)
        self.sums.store(
            at, across_lanes(kernel, Fn.ADD, total.value) * scalars.number(weight, INT32)
        )

    def multiply(self, panel: Int, top: Int, height: int, totals: Memory) -> None:
        with self.kernel.apart():
            self._multiply_runs(panel, top, height, totals)

    def _multiply_runs(self, panel: Int, top: Int, height: int, totals: Memory) -> None:
        kernel, rows = self.kernel, [top + i for i in range(height)]
        floats = self.zeros(height)
        with kernel.loop(self.runs) as run:
            block = kernel.let(divided(run, self.block // self.run)[0]) if self.blocks > 1 else 0
            sums = [kernel.let(splat(self.sums([row, run]), self.lanes)) for row in rows]
            starts = [scalars.like(x, 0) for x in sums] if self.zero_point is None else sums
            if height == 1:
                self.prefetch_scales(panel, block)
            exact = self._integer_sums(panel, run, rows, starts)
            scales = self.of_block(self.scales, panel, block) if self.blocks > 1 else None
            zero_points = self.of_block(self.zero_points, panel, block)
            for i, row in enumerate(rows):
                step = kernel.let(splat(self.steps([row, run]), self.lanes))
                for j, total in enumerate(floats[i]):
                    part = scalars.cast(exact[i][j], "float32")
                    if self.zero_point is None:
                        offset = zero_points[j] - scalars.like(part, 128 * self.is_flipped)
                        part -= offset * scalars.cast(sums[i], "float32")
                    total.value = part * (step * scales[j] if scales else step) + total.value
        scales = None if self.blocks > 1 else self.of_block(self.scales, panel, 0)
        for i, line in enumerate(floats):
            for j, (start, total) in enumerate(zip(self.starts, line, strict=True)):
                result = total.value * scales[j] if scales else total.value
                totals.store([i, lanes(start, self.lanes)], result)

    def _integer_sums(
        self, panel: Int, run: Int, rows: Sequence[Int], starts: Sequence[Expr]
    ) -> list[list[Expr]]:
        """The products of one run of each row with each vector of columns, added to `starts`."""
        instruction, mask = self.instruction, 2**self.bits - 1
        if not isinstance(instruction, ShortDotInstruction):

            def step(total: Expr, codes: Expr, activations: Expr) -> Expr:
                if self.is_flipped:
                    codes = tirx.bitwise_xor(codes, scalars.like(codes, 0x80808080 - 2**32))
                return dot_step(instruction, total, as_bytes(codes), as_bytes(activations))

            return self._sum(panel, run, rows, starts, step, 0, mask)

        def add_shorts(total: Expr, codes: Expr, activations: Expr) -> Expr:
            return short_step(instruction, total, as_bytes(codes), as_bytes(activations))

        zeros = [splat(scalars.number(0, INT16), 2 * self.lanes)] * len(rows)
        totals = [[start] * len(self.starts) for start in starts]
        for shift in range(0, self.bits, 4):  # whole bytes would saturate, so a nibble at a time
            shorts = self._sum(panel, run, rows, zeros, add_shorts, shift, mask & 15)
            for line, parts in zip(totals, shorts, strict=True):
                for j, part in enumerate(parts):
                    line[j] = self.kernel.let(line[j] + widened_pairs(instruction, part, 2**shift))
        return totals

    def _sum(
        self,
        panel: Int,
        run: Int,
        rows: Sequence[Int],
        starts: Sequence[Expr],
        step: Callable[[Expr, Expr, Expr], Expr],
        shift: int,
        mask: int,
    ) -> list[list[Expr]]:
        """A step takes one word of the weights, or as many as a vector of activations needs.

        For one row it takes more, since the loop would otherwise cost as much as the arithmetic.
        """
        loaded = self.lanes if self.picks_lane else 1
        kernel, short_run = self.kernel, math.gcd(self.run, 32) // WORD
        per_step = short_run if len(rows) == 1 else max(loaded, self.fields)
        count = self.run // WORD // per_step
        totals = [[kernel.variable(start) for _ in self.starts] for start in starts]
        with kernel.loop(count) as number:
            first = (run * count + number) * (per_step // self.fields)
            words = self.words(panel, first, per_step // self.fields, len(rows))

            @functools.cache
            def terms(row: int, load: int) -> Expr:
                at = lanes(number * per_step + load * loaded, loaded)
                return kernel.let(self.codes([rows[row], run, at]))

            for term in range(per_step):
                (word, field), (load, lane) = divmod(term, self.fields), divmod(term, loaded)
                place = field * self.bits + shift
                vectors = [kernel.let(_byte_fields(x, place, mask)) for x in words[word]]
                for i, line in enumerate(totals):
                    spread = kernel.let(one_word(terms(i, load), lane, self.lanes))
                    for total, codes in zip(line, vectors, strict=True):
                        total.value = step(total.value, codes, spread)
        return [[total.value for total in line] for line in totals]


class _Unpacked(_Rounded):
    """For many rows on Arm, where unpacking would take half of the vector units' time.

    A panel is unpacked once, into signed bytes in the layout of the CPU's best dot instruction.
    """

    def __init__(self, group: Group, op: ops.PanelDot, *operands: Value) -> None:
        super().__init__(group, op, *operands)
        dot = group.cpu.dot_instruction(INT8)
        self.arithmetic = Arithmetic(INT8, dot, steps=self.lanes if dot.picks_lane else 1)
        fits = self.zero_point is not None and 2**self.bits - 128 <= self.zero_point <= 128
        self.center = self.zero_point if fits else None
        """A zero point that unpacking takes off the codes, which spares correcting their sums."""
        self.unpacked: Memory

    def enter(self, panel: Int, tall_tiles: Int) -> None:
        if is_int(tall_tiles, 0):
            return
        kernel, depth = self.kernel, self.arithmetic.depth
        terms, per_step = self.runs * self.run // WORD, depth // WORD
        self.unpacked = kernel.scratch(INT8, terms // per_step, self.width * depth)
        offset = 128 * self.is_flipped if self.center is None else self.center
        words = max(per_step // self.fields, 1)  # that give whole steps
        steps = words * self.fields // per_step
        with kernel.when(int64(tall_tiles) > 0), kernel.loop(terms // per_step // steps) as i:
            loaded = self.words(panel, i * words, words)
            for start, *column in zip(self.starts, *loaded, strict=True):
                places = range(0, 8, self.bits)
                fields = [_byte_fields(x, at, 2**self.bits - 1) for x in column for at in places]
                order = np.arange(per_step * self.lanes).reshape(per_step, -1).T.ravel().tolist()
                for step, half in itertools.product(range(steps), range(per_step)):
                    own = fields[step * per_step : (step + 1) * per_step]
                    codes = as_bytes(shuffle(own, order[half * self.lanes :][: self.lanes]))
                    at = lanes(start * depth + half * WORD * self.lanes, WORD * self.lanes)
                    centered = codes - scalars.like(codes, (offset + 128) % 256 - 128)
                    self.unpacked.store([i * steps + step, at], centered)

    def _integer_sums(
        self, panel: Int, run: Int, rows: Sequence[Int], starts: Sequence[Expr]
    ) -> list[list[Expr]]:
        if len(rows) == 1:
            return super()._integer_sums(panel, run, rows, starts)
        arithmetic, tile = self.arithmetic, Tile(len(rows), (self.lanes,) * len(self.starts))
        count = arithmetic.loaded // WORD

        def left(row: Int, step: Point) -> Expr:
            return as_bytes(self.codes([row, run, lanes(step[0] * count, count)]))

        lefts = [functools.partial(left, row) for row in rows]
        weights = self.unpacked.shifted(run * self.run * self.width)
        steps = [self.run // arithmetic.loaded]
        sums = tile.sums(self.kernel, arithmetic, steps, lefts, weights, is_unrolled=self.run <= 32)
        if self.center is not None:
            return sums
        return [[x + start for x in line] for line, start in zip(sums, starts, strict=True)]


def _fields(words: Expr, place: int, mask: int) -> Expr:
    shifted = words >> scalars.like(words, place) if place else words
    return shifted & scalars.like(words, mask)


def _byte_fields(words: Expr, place: int, mask: int) -> Expr:
    """The same field of each byte. The highest takes no mask, on a CPU that can shift bytes."""
    return as_words(_fields(scalars.reinterpret(as_bytes(words), "uint8"), place, mask))
