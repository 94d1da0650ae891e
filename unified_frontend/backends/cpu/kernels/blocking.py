"""The loops around the tiles of a matmul, which keep its operands in the second-level cache.

The right operand is read as panels, each as wide as a tile. A constant is packed into panels once,
and anything else at the call. Small weights stay in the cache while all rows pass. Otherwise:

    for each band of rows                  It stays in the cache, if the depth is short.
      for each panel
        for each slab of the depth         The panel's slab stays, while the next is prefetched.
          for each block of the band       One tile adds to the band's totals.
            after the last slab, run the epilogue
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from ....codegen import expressions, scalars
from ....codegen.expressions import (
    Expr,
    Index,
    Int,
    P,
    Point,
    Position,
    ceil_divided,
    greatest,
    int64,
    is_int,
    lanes,
    least,
    plus,
    ravel,
    unravel,
)
from ....codegen.kernel import Kernel, Memory
from ....ir import Array, Dim, DType, Shape, TensorType, Value, dims, ops
from ....plan import Packed
from ..work import estimate, fewest, if_large
from .group import Group, flat_index
from .packing import pack_panel
from .prefetching import FEW_TILES, READING, prefetch_share
from .tiles import Arithmetic, Tile, pack_panels

_FEWEST_IN_BAND = 128  # rows, which repay reading the weights from memory


@dataclass(frozen=True)
class Contraction:
    """`batch` matmuls of `[rows..., depth...]` by `[depth..., columns]`."""

    arithmetic: Arithmetic
    batch: Shape
    rows: Shape
    depth: Shape
    columns: Dim
    left: Callable[[Point, Int], Callable[[Point], Expr]]
    """Takes the batch index and a row's number, and gives its term at each step of the depth."""
    right: Value
    right_index: Callable[[Point, Index, Position], Index]
    as_matrices: Callable[[Array], Array]
    row_index: Callable[[Int], Point]
    write: Callable[[Point, Point, Position, Expr], None]
    """Takes the batch index, the row's index, the columns and their totals."""
    chosen: Int | None = None
    """If `right` is a stack of matrices and there is no batch, the one that is multiplied."""


def write_by_tiles(group: Group, contraction: Contraction) -> None:
    _Loops(group, contraction).write()


def row_indexer(group: Group, first: int, rows: Shape) -> Callable[[Int], Point]:
    if group.is_flat(first, -1):
        return lambda row: flat_index(row, rows)
    return lambda row: unravel(row, group.kernel.shape(rows))


class Bands:
    """Splits blocks of rows evenly into bands of about `typical` blocks. `None` gives one band."""

    def __init__(self, kernel: Kernel, blocks: Int, typical: int | None) -> None:
        self._kernel, self._blocks = kernel, blocks
        wanted = kernel.let(greatest((blocks + typical // 2) // typical, 1)) if typical else 1
        self._height = kernel.let(greatest(ceil_divided(blocks, wanted), 1))
        # Rounding the height up can leave the last bands empty, which would idle their threads.
        self.count = 1 if is_int(wanted, 1) else kernel.let(ceil_divided(blocks, self._height))

    def blocks_of(self, band: Int) -> tuple[Int, Int]:
        """Return a band's first block, and how many it has."""
        if is_int(self.count, 1):
            return 0, self._blocks
        top = self._kernel.let(band * self._height)
        return top, self._kernel.let(least(self._blocks - top, self._height))


@dataclass(frozen=True)
class _Panels:
    """A run of panels that take the same tile. `columns` is how many each has, if that is fixed."""

    first: int
    count: Int
    tile: Tile
    columns: int | None


@dataclass(frozen=True)
class _Slab:
    """A part of the depth, whose steps are neighbours in a panel."""

    start: Point
    shape: Sequence[Int]
    is_last: Expr | None = None
    """Whether this slab is the last one, or `None` if it is the whole depth."""

    def step(self, inner: Sequence[P]) -> list[P]:
        return [cast(P, plus(i, start)) for i, start in zip(inner, self.start, strict=True)]


class _Loops:
    def __init__(self, group: Group, contraction: Contraction) -> None:
        self.group, self.contraction, self.kernel = group, contraction, group.kernel
        self.batch, self.depth = map(self.kernel.shape, (contraction.batch, contraction.depth))
        self.rows, self.columns = self.kernel.shape(
            [dims.product(contraction.rows), contraction.columns]
        )
        self.full = Tile.choose(group.cpu, contraction.arithmetic, self.rows, self.columns)
        self.whole = _Slab([0] * len(self.depth), self.depth)
        self.blocks = (self.rows + self.full.rows - 1) // self.full.rows
        rows = dims.product(contraction.rows) + READING * group.streams
        sizes = *contraction.batch, rows, *contraction.depth
        self.parallel = if_large(*sizes, contraction.columns // 8 + 1)
        self.packed = self._packed() if contraction.right.made_by(ops.Constant) else None

    def write(self) -> None:
        if self.packed is None:
            return self._by_panels(Bands(self.kernel, self.blocks, None))
        if self._are_weights_cached():
            return self._by_blocks()
        row_bytes = 4 * estimate(*self.contraction.depth)
        most = max(self.group.cpu.cache_bytes // 4 // row_bytes, _FEWEST_IN_BAND) // self.full.rows
        return self._by_panels(Bands(self.kernel, self.blocks, most))

    def _are_weights_cached(self) -> bool:
        """Whether they fit, and so many rows read them that it is no matter how they got there."""
        assert self.packed is not None
        size = cast(int, expressions.product(self.packed.shape[1:])) * self._itemsize
        if size <= self.group.cpu.cache_bytes // 16 or self.group.cpu.is_microcontroller:
            return True
        is_reused = fewest(*self.contraction.rows) > _FEWEST_IN_BAND or not self.group.streams
        return is_reused and size <= self.group.cpu.cache_bytes // 4

    @property
    def _itemsize(self) -> int:
        return self.contraction.right.dtype.itemsize

    def _by_blocks(self) -> None:
        kernel = self.kernel
        with kernel.loops([*self.batch, self.blocks], parallel=self.parallel) as (*batch, block):
            for run in self._runs():
                with kernel.loop(run.count, start=run.first) as panel:
                    totals = self._totals(run.tile, 1)
                    weights = self._weights(batch, panel, self.whole)
                    self._multiply(batch, run.tile, block, self.whole, weights, totals)
                    self._finish(batch, run, panel, block, totals)

    def _by_panels(self, bands: Bands) -> None:
        kernel = self.kernel
        for run in self._runs():
            tasks = [*self.batch, bands.count, run.count]
            with kernel.loops(tasks, parallel=self.parallel) as (*batch, band, number):
                self._band(batch, run, run.first + number, *bands.blocks_of(band))

    def _band(self, batch: Point, run: _Panels, panel: Int, top: Int, count: Int) -> None:
        """Multiply `count` blocks of rows, from the block `top` on, by one panel."""
        kernel, tile, is_split = self.kernel, run.tile, self._slab_steps() is not None
        totals = self._totals(tile, count if is_split else 1)
        if is_split:
            with kernel.loop(totals.shape[0]) as row:
                zero = scalars.number(0, self.contraction.arithmetic.dtype)
                totals.store([row, lanes(0, tile.columns)], zero)
        with self._slabs() as slab:
            weights = self._weights(batch, panel, slab)
            with kernel.loop(count) as i:
                own = totals.shifted(i * tile.rows * tile.columns) if is_split else totals
                self._multiply(batch, tile, top + i, slab, weights, own, (i, count))
                with (
                    contextlib.nullcontext() if slab.is_last is None else kernel.when(slab.is_last)
                ):
                    self._finish(batch, run, panel, top + i, own)

    def _totals(self, tile: Tile, blocks: Int) -> Memory:
        return self.kernel.scratch(
            self.contraction.arithmetic.dtype, blocks * tile.rows, tile.columns
        )

    def _runs(self) -> list[_Panels]:
        full, columns = self.full, self.columns
        if not isinstance(columns, int):
            return [_Panels(0, (columns + full.columns - 1) // full.columns, full, None)]
        whole, rest = divmod(columns, full.columns)
        runs = [_Panels(0, whole, full, full.columns)] if whole else []
        if rest:
            widths = Tile.choose(self.group.cpu, self.contraction.arithmetic, 1, rest).widths
            runs.append(_Panels(whole, 1, Tile(full.rows, widths), rest))
        return runs

    def _slab_steps(self) -> int | None:
        """The most steps in a slab, or `None` if the depth needs no splitting."""
        if not dims.is_static(*self.contraction.depth) or is_int(self.blocks, 1):
            return None
        step_bytes = self.full.columns * self.contraction.arithmetic.loaded * self._itemsize
        most = max(self.group.cpu.cache_bytes // 5 // step_bytes, 1)
        return most if math.prod(dims.as_ints(self.contraction.depth)) > most else None

    @contextlib.contextmanager
    def _slabs(self) -> Iterator[_Slab]:
        """One axis of the depth is cut into pieces. A slab has one position on those before it."""
        if (most := self._slab_steps()) is None:
            yield self.whole
            return
        depth = dims.as_ints(self.contraction.depth)
        axis = next(a for a in range(len(depth)) if math.prod(depth[a + 1 :]) <= most)
        outer, length, inner = depth[:axis], depth[axis], depth[axis + 1 :]
        pieces = -(-length // (most // math.prod(inner)))
        size, count = -(-length // pieces), math.prod(outer) * pieces
        with self.kernel.loop(count) as number:
            *position, piece = map(self.kernel.let, unravel(number, [*outer, pieces]))
            present = self.kernel.let(least(length - piece * size, size)) if length % size else size
            start = [*position, piece * size, *[0] * len(inner)]
            yield _Slab(start, [*[1] * axis, present, *inner], int64(number) >= count - 1)

    def _packed(self) -> Memory:
        """The constant as `[matrices, panels, steps, elements of a step]`."""
        contraction, tile, arithmetic = self.contraction, self.full, self.contraction.arithmetic
        right, unit = contraction.right, arithmetic.depth
        matrices = dims.product(contraction.batch) if contraction.chosen is None else right.shape[0]
        panels = dims.ceil_div(contraction.columns, tile.columns)
        shape = (matrices, panels, dims.product(contraction.depth) * arithmetic.steps)
        dtype, is_reused = right.dtype, fewest(*contraction.rows) > 2 * tile.rows
        if arithmetic.instruction and is_reused and not self.group.cpu.keeps_weights_small:
            dtype = arithmetic.instruction.right  # They are widened only once.
        pack = functools.partial(_as_panels, contraction.as_matrices, tile.columns, unit, dtype)
        packed = Packed(right, TensorType(dtype, (*shape, tile.columns, unit)), "panels", pack)
        return self.kernel.input(packed).reshaped([*dims.as_ints(shape), tile.columns * unit])

    def _weights(self, batch: Point, panel: Int, slab: _Slab) -> Memory:
        """A slab of a panel, with a row for each step."""
        if self.packed is None:
            return self._pack_at_call(batch, panel * self.full.columns, slab)
        chosen, per_step = self.contraction.chosen, self.contraction.arithmetic.steps
        matrix, stride = (
            ravel(batch, self.batch) if chosen is None else chosen,
            self.packed.shape[3],
        )
        start = ravel(
            [matrix, panel, ravel(slab.start, self.depth) * per_step, 0], self.packed.shape
        )
        return self.packed.shifted(start).reshaped(
            [expressions.product(slab.shape) * per_step, stride]
        )

    def _pack_at_call(self, batch: Point, first: Int, slab: _Slab) -> Memory:
        kernel, right, width = self.kernel, self.contraction.right, self.full.columns
        *outer, depth = slab.shape
        panel = kernel.scratch(right.dtype, expressions.product(outer), depth, width)
        present = kernel.let(least(self.columns - first, width))
        is_transposed = not outer and self.group.contiguous_axis(right) == right.rank - 2
        with kernel.loops(outer) as tap:

            def element(k: Position, j: Position) -> Expr:
                index = self.contraction.right_index(batch, slab.step([*tap, k]), plus(j, first))
                return self.group.element(right, index)

            rows = panel.row(ravel(tap, outer))
            pack_panel(self.group, rows, element, present, is_transposed=is_transposed)
        return panel.reshaped([expressions.product(slab.shape), width])

    def _multiply(
        self,
        batch: Point,
        tile: Tile,
        block: Int,
        slab: _Slab,
        weights: Memory,
        totals: Memory,
        turn: tuple[Int, Int] | None = None,
    ) -> None:
        """Compute one tile. `turn` has its number among those that share the slab, and theirs."""
        kernel, contraction, rows = self.kernel, self.contraction, self.rows
        top, is_whole = kernel.let(block * tile.rows), is_int(rows % tile.rows, 0)
        numbers = [top + i if is_whole else least(top + i, rows - 1) for i in range(tile.rows)]
        terms = [contraction.left(batch, number) for number in numbers]
        lefts = [lambda step, row=row: row(slab.step(step)) for row in terms]

        turn = turn if self.packed and self.group.streams else None

        def multiply(height: int, are_few: bool) -> None:
            cpu = self.group.cpu
            fetch = prefetch_share(cpu, weights, *turn, are_few=are_few) if turn else None
            arithmetic, adds = contraction.arithmetic, slab is not self.whole
            tile.multiply(
                kernel, arithmetic, slab.shape, lefts[:height], weights, totals, fetch, adds=adds
            )

        if isinstance(rows, int) or fewest(*contraction.rows) >= tile.rows:
            return multiply(tile.rows, estimate(*contraction.rows) <= FEW_TILES * tile.rows)
        # The call decides between one row, a few, and many.
        with kernel.when(int64(rows - top) <= 1):
            multiply(1, are_few=True)
        with kernel.otherwise():
            with kernel.when(int64(turn[1]) <= FEW_TILES if turn else rows - top <= tile.rows // 2):
                multiply(tile.rows if turn else tile.rows // 2, are_few=True)
            with kernel.otherwise():
                return multiply(tile.rows, are_few=False)

    def _finish(self, batch: Point, run: _Panels, panel: Int, block: Int, totals: Memory) -> None:
        """Run the epilogue on one tile."""
        kernel, contraction, tile, rows = self.kernel, self.contraction, run.tile, self.rows
        top, column = kernel.let(block * tile.rows), kernel.let(panel * self.full.columns)
        height = tile.rows if is_int(rows % tile.rows, 0) else least(rows - top, tile.rows)

        def write(j: Index) -> None:
            """Rows run inside, so that what belongs to the columns stays in registers."""
            with kernel.loop(height) as i:
                row = [kernel.let(position) for position in contraction.row_index(top + i)]
                contraction.write(batch, row, plus(j[0], column), totals([i, *j]))

        width = run.columns or kernel.let(least(self.columns - column, tile.columns))
        self.group.sweep([width], write)


def _as_panels(
    as_matrices: Callable[[Array], Array], columns: int, unit: int, dtype: DType, array: Array
) -> Array:
    return pack_panels(as_matrices(array), columns, unit).astype(dtype, copy=False)
