"""Matrix products and dense convolutions, in the forms that `standard_products` gives them.

The right operand is read as panels, each as wide as a tile. A constant is packed into panels once,
and anything else panel by panel at the call. A convolution is a product whose rows are positions.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ....codegen import expressions, scalars
from ....codegen.expressions import (
    Expr,
    Index,
    Int,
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
from ....codegen.kernel import Memory
from ....ir import Array, Dim, DType, Shape, TensorType, Value, dims, ops, types
from ....ir.types import FLOAT32
from ....plan import Packed
from ..work import estimate, fewest, is_large
from .direct import FEW_ROWS, DirectProduct
from .group import Group, flat_index
from .row_sums import RowSums
from .tiles import Arithmetic, Tile, pack_panels, prefetch_share

_CACHED_BYTES = 300_000  # weights that stay in the second-level cache beside the activations
_BAND_BYTES = 250_000
_FEWEST_IN_BAND = 128  # rows, which repay reading the weights from memory
_DIRECT_COLUMNS = 2048  # whose sums stay in the first-level cache


@dataclass(frozen=True)
class _Product:
    """`batch` products of `[rows..., depth...]` by `[depth..., columns]`."""

    arithmetic: Arithmetic
    batch: Shape
    rows: Shape
    depth: Shape
    columns: Dim
    left: Callable[[Point, Int], Callable[[Point], Expr]]
    """Takes the batch index and a row's number, and gives its term at each step of the depth."""
    right: Value
    right_index: Callable[[Point, Point, Position], Index]
    as_matrices: Callable[[Array], Array]
    row_index: Callable[[Int], Point]
    write: Callable[[Point, Point, Position, Expr], None]
    """Takes the batch index, the row's index, the columns and their totals."""


def write_dot(group: Group, op: ops.Dot, a: Value, b: Value) -> None:
    kernel, first = group.kernel, len(op.left.batch)
    b = _as_stored(b)
    arithmetic = Arithmetic.of(group.cpu, op, a.dtype, b.dtype, b.shape[-2])
    rows, (depth, columns), unit = a.shape[first:-1], b.shape[-2:], arithmetic.loaded

    def left(batch: Point, row: Int) -> Callable[[Point], Expr]:
        if group.memory(a):
            index = [*batch, *flat_index(row, rows)]
        else:
            index = [*batch, *map(kernel.let, unravel(row, kernel.shape(rows)))]
        return lambda step: group.wide(a, [*index, lanes(step[0] * unit, unit)])

    product = _Product(
        arithmetic,
        a.shape[:first],
        rows,
        (depth // unit,),
        columns,
        left,
        right=b,
        right_index=lambda batch, step, column: [*batch, *step, column],
        as_matrices=_by_batch,
        row_index=row_indexer(group, first, rows),
        write=lambda batch, row, column, total: group.write([*batch, *row, column], total),
    )
    count = kernel.size(dims.product(rows))
    may_be_few = fewest(*rows) <= FEW_ROWS and arithmetic.dtype == FLOAT32
    if b.made_by(ops.Constant) or not may_be_few:
        return _multiply(group, product)
    if isinstance(count, int):
        return _multiply_directly(group, product, a)
    with kernel.when(count <= FEW_ROWS):
        _multiply_directly(group, product, a)
    with kernel.otherwise():
        return _Multiplication(group, product).write()


def _as_stored(b: Value) -> Value:
    """A tile widens 16-bit floats itself."""
    x = b.operands[0] if b.made_by(ops.Cast) and b.dtype == FLOAT32 else b
    return x if x.made_by(ops.Constant) and types.accumulator(x.dtype) == FLOAT32 else b


def _multiply_directly(group: Group, product: _Product, a: Value) -> None:
    kernel, right = group.kernel, product.right
    rows, depth, columns = kernel.shape([dims.product(product.rows), *right.shape[-2:]])
    parallel = group.cpu.threaded and is_large(right.type.size)
    tasks = -(-estimate(right.shape[-1]) // _DIRECT_COLUMNS)
    tasks += tasks % 2 if parallel and fewest(*product.batch) == 1 else 0
    share = kernel.let((columns + 16 * tasks - 1) // (16 * tasks) * 16)
    with kernel.loops([*kernel.shape(product.batch), tasks], parallel=parallel) as (*batch, task):
        left = kernel.scratch(FLOAT32, rows, depth)
        totals = kernel.scratch(FLOAT32, rows, share)
        with kernel.loop(rows) as i:
            row = [*batch, *map(kernel.let, unravel(i, kernel.shape(product.rows)))]
            group.sweep([depth], lambda k: left.store([i, *k], group.wide(a, [*row, *k])))
        first = kernel.let(task * share)
        present = kernel.let(greatest(least(columns - first, share), 0))

        def index(k: Position, j: Position) -> Index:
            return [*batch, k, plus(j, first)]

        DirectProduct(group, rows, depth, present, left, right, index, len(batch)).write(totals)
        with kernel.loop(rows) as i:
            at = [*map(kernel.let, product.row_index(i))]
            group.strips(
                present, lambda j: product.write(batch, at, plus(j, first), totals([i, j]))
            )


def write_conv(group: Group, op: ops.Conv, x: Value, weights: Value) -> None:
    assert group.anchor is not None
    kernel, memory = group.kernel, group.memory(x)
    assert memory is not None
    rows, (*sizes, inputs, outputs) = group.anchor.outputs[0].shape[:-1], weights.shape
    is_run = ops.has_contiguous_taps(op)
    depth = (*sizes[:-1], 1, sizes[-1] * inputs) if is_run else (*sizes, inputs)
    arithmetic = Arithmetic.of(group.cpu, op, x.dtype, weights.dtype, depth[-1])
    columns, unit = outputs // op.groups, arithmetic.loaded

    def left(batch: Point, row: Int) -> Callable[[Point], Expr]:
        if rows == x.shape[:-1] and all(axis.stride == 1 for axis in op.window):
            origin = flat_index(row, rows)
        else:
            n, *position = unravel(row, kernel.shape(rows))
            origin = [n, *(i * axis.stride for i, axis in zip(position, op.window, strict=True))]
        start = kernel.let(ravel([*origin, batch[0] * kernel.size(inputs)], memory.shape))

        def terms(step: Point) -> Expr:
            tap = [0, *(j * axis.dilation for j, axis in zip(step, op.window, strict=False))]
            offset = ravel([*tap, lanes(step[-1] * unit, unit)], memory.shape)
            return scalars.widen(memory[plus(offset, start)], x.dtype)

        return terms

    def right_index(batch: Point, step: Point, column: Position) -> Index:
        tap = unravel(ravel(step, kernel.shape(depth)), kernel.shape(weights.shape[:-1]))
        return [*tap, plus(column, batch[0] * kernel.size(columns))]

    def write(batch: Point, row: Point, column: Position, total: Expr) -> None:
        group.write([*row, plus(column, batch[0] * kernel.size(columns))], total)

    steps = (*depth[:-1], depth[-1] // unit)
    product = _Product(
        arithmetic,
        (op.groups,),
        rows,
        steps,
        columns,
        left,
        weights,
        right_index,
        functools.partial(_by_group, groups=op.groups),
        row_indexer(group, 0, rows),
        write,
    )
    _multiply(group, product)


def _multiply(group: Group, product: _Product) -> None:
    if product.arithmetic.copied:
        return _multiply_row_by_row(group, product)
    return _Multiplication(group, product).write()


def _multiply_row_by_row(group: Group, product: _Product) -> None:
    """Use a microcontroller's dot instruction, which needs the terms of a row side by side."""
    kernel, instruction, unit = (
        group.kernel,
        product.arithmetic.instruction,
        product.arithmetic.loaded,
    )
    assert instruction is not None
    *depth, columns = dims.as_ints([*product.depth, product.columns])
    sums = RowSums(kernel, instruction, math.prod(depth) * unit, columns)
    weights = sums.packed(product.right, product.batch, product.as_matrices)
    batches, rows = kernel.shape(product.batch), kernel.size(dims.product(product.rows))
    with kernel.loops([*batches, rows]) as (*batch, row):
        terms = product.left(batch, row)
        with kernel.loops(depth) as step:
            sums.terms[lanes(ravel(step, depth) * unit, unit)] = terms(step)
        sums.multiply(weights.row(ravel(batch, batches)))
        index = [*map(kernel.let, product.row_index(row))]
        group.sweep([columns], lambda j: product.write(batch, index, j[0], sums.totals(j)))


@dataclass(frozen=True)
class _Panels:
    """A run of panels that take the same tile. `columns` is how many each has, if that is fixed."""

    first: int
    count: Int
    tile: Tile
    columns: int | None


class _Multiplication:
    def __init__(self, group: Group, product: _Product) -> None:
        self.group, self.product, self.kernel = group, product, group.kernel
        self.batch, self.depth = map(self.kernel.shape, (product.batch, product.depth))
        self.rows, self.columns = self.kernel.shape([dims.product(product.rows), product.columns])
        self.full = Tile.choose(group.cpu, product.arithmetic, self.rows, self.columns)
        self.blocks = (self.rows + self.full.rows - 1) // self.full.rows
        self.heights = [self.full.rows]
        """A short last block takes a lower tile, where it may be most of the work."""
        if not isinstance(self.rows, int) and fewest(*product.rows) < self.full.rows:
            self.heights = sorted({1, self.full.rows // 2, self.full.rows})

    def write(self) -> None:
        product, kernel = self.product, self.kernel
        parallel = is_large(*product.batch, *product.rows, *product.depth, product.columns // 8 + 1)
        if product.right.made_by(ops.Constant):
            return self._with_constant(parallel)
        for run in self._runs():
            with kernel.loops([*self.batch, run.count], parallel=parallel) as (*batch, panel):
                first = (run.first + panel) * self.full.columns
                weights = _pack_at_call(self.group, product, batch, first, self.full.columns)
                with kernel.loop(self.blocks) as block:
                    self._tile(batch, run, panel, block, weights)
        return None

    def _with_constant(self, parallel: bool) -> None:
        kernel, right = self.kernel, self.product.right
        weights = _packed(self.group, self.product, self.full)
        elements = expressions.product(weights.shape[1:])
        assert isinstance(elements, int)
        matrices, count, steps, *widths = weights.shape
        panels = weights.reshaped([matrices * count, steps, expressions.product(widths)])

        def tile(batch: Point, run: _Panels, panel: Int, block: Int, *share: Int) -> None:
            own = panels.row(ravel(batch, self.batch) * count + run.first + panel)
            fetch = prefetch_share(own, *share) if share else None
            self._tile(batch, run, panel, block, own, fetch)

        if elements * right.dtype.itemsize > _CACHED_BYTES:
            bands, height = self._bands()
            for run in self._runs():
                tasks = [*self.batch, bands, run.count, height]
                with kernel.loops(tasks, parallel=parallel) as (*batch, band, panel, i):
                    block = kernel.let(band * height + i)
                    with kernel.when(int64(block) < self.blocks):
                        tile(batch, run, panel, block, i, height)
            return
        with kernel.loops([*self.batch, self.blocks], parallel=parallel) as (*batch, block):
            for run in self._runs():
                with kernel.loop(run.count) as panel:
                    tile(batch, run, panel, block)

    def _bands(self) -> tuple[Int, Int]:
        """Large weights pass by bands of rows that stay in the cache: their count and tiles."""
        row_bytes = 4 * estimate(*self.product.depth)
        most = max(_BAND_BYTES // row_bytes, _FEWEST_IN_BAND) // self.full.rows
        bands = self.kernel.let(greatest((self.blocks + most // 2) // most, 1))
        return bands, self.kernel.let(ceil_divided(self.blocks, bands))

    def _runs(self) -> list[_Panels]:
        full, columns = self.full, self.columns
        if not isinstance(columns, int):
            return [_Panels(0, (columns + full.columns - 1) // full.columns, full, None)]
        whole, rest = divmod(columns, full.columns)
        runs = [_Panels(0, whole, full, full.columns)] if whole else []
        if rest:
            widths = Tile.choose(self.group.cpu, self.product.arithmetic, 1, rest).widths
            runs.append(_Panels(whole, 1, Tile(full.rows, widths), rest))
        return runs

    def _tile(
        self,
        batch: Point,
        run: _Panels,
        panel: Int,
        block: Int,
        weights: Memory,
        fetch: Callable[[Int], None] | None = None,
    ) -> None:
        """Compute one tile, and run its epilogue."""
        kernel, product, tile, rows = self.kernel, self.product, run.tile, self.rows
        top = kernel.let(block * tile.rows)
        column = kernel.let((run.first + panel) * self.full.columns)
        is_whole = is_int(rows % tile.rows, 0)
        numbers = [top + i if is_whole else least(top + i, rows - 1) for i in range(tile.rows)]
        lefts = [product.left(batch, number) for number in numbers]
        totals = kernel.scratch(product.arithmetic.dtype, tile.rows, tile.columns)

        def multiply(heights: Sequence[int]) -> None:
            height, *taller = heights
            if taller:
                with kernel.when(int64(rows - top) > height):
                    multiply(taller)
            with kernel.otherwise() if taller else contextlib.nullcontext():
                terms = lefts[:height]
                tile.multiply(kernel, product.arithmetic, self.depth, terms, weights, totals, fetch)

        multiply(self.heights)

        def finish(j: Index) -> None:
            """Rows run inside, so that what belongs to the columns stays in registers."""
            with kernel.loop(tile.rows if is_whole else least(rows - top, tile.rows)) as i:
                row = [kernel.let(position) for position in product.row_index(top + i)]
                product.write(batch, row, plus(j[0], column), totals([i, *j]))

        width = run.columns or kernel.let(least(self.columns - column, tile.columns))
        self.group.sweep([width], finish)


def row_indexer(group: Group, first: int, rows: Shape) -> Callable[[Int], Point]:
    if group.is_flat(first, -1):
        return lambda row: flat_index(row, rows)
    return lambda row: unravel(row, group.kernel.shape(rows))


def _packed(group: Group, product: _Product, tile: Tile) -> Memory:
    unit = product.arithmetic.depth
    panels = dims.ceil_div(product.columns, tile.columns)
    steps = dims.product(product.depth) * product.arithmetic.steps
    shape = (dims.product(product.batch), panels, steps, tile.columns, unit)
    dtype, instruction = product.right.dtype, product.arithmetic.instruction
    is_reused = fewest(*product.rows) > 2 * tile.rows
    if instruction and is_reused and not group.cpu.keeps_weights_small:  # Widen them only once.
        dtype = instruction.right
    pack = functools.partial(_as_panels, product.as_matrices, tile.columns, unit, dtype)
    return group.kernel.input(Packed(product.right, TensorType(dtype, shape), "panels", pack))


def _as_panels(
    as_matrices: Callable[[Array], Array], columns: int, unit: int, dtype: DType, array: Array
) -> Array:
    return pack_panels(as_matrices(array), columns, unit).astype(dtype, copy=False)


def _by_batch(array: Array) -> Array:
    return array.reshape(-1, *array.shape[-2:])


def _by_group(array: Array, groups: int) -> Array:
    return array.reshape(-1, groups, array.shape[-1] // groups).swapaxes(0, 1)


def _pack_at_call(group: Group, product: _Product, batch: Point, first: Int, width: int) -> Memory:
    kernel, right = group.kernel, product.right
    depth = kernel.shape(product.depth)
    panel = kernel.scratch(right.dtype, *depth, width)
    present = kernel.let(least(kernel.size(product.columns) - first, width))
    with kernel.loops(depth) as step:
        panel.store([*step, lanes(0, width)], scalars.number(0, right.dtype))

        def copy(j: Position) -> None:
            index = product.right_index(batch, step, plus(j, first))
            panel.store([*step, j], group.element(right, index))

        group.strips(present, copy)
    return panel.reshaped([expressions.product(depth), width])
