"""Matmuls and dense convolutions, in the forms that `standard_contractions` gives them.

Both are a `Contraction`. A convolution is a matmul whose rows are its output positions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from ....codegen import scalars
from ....codegen.expressions import (
    Expr,
    Index,
    Int,
    Point,
    Position,
    greatest,
    lanes,
    least,
    plus,
    ravel,
    unravel,
)
from ....ir import Array, Dim, Shape, Value, dims, ops, types
from ....ir.types import FLOAT32
from ..work import estimate, fewest, if_large
from .blocking import Contraction, row_indexer, write_by_tiles
from .direct import FEW_ROWS, DirectMatmul
from .group import Group, flat_index
from .narrow import is_narrow, write_narrow
from .row_sums import RowSums
from .tiles import Arithmetic

_DIRECT_COLUMNS = 2048  # whose sums stay in the first-level cache


def write_dot(group: Group, op: ops.Dot, a: Value, b: Value) -> None:
    b = _as_stored(b)
    depth, columns = b.shape[-2:]
    _write_matmul(group, _arithmetic(group, op, a, b, (depth,), columns), a, b)


def _arithmetic(
    group: Group, op: ops.Conv | ops.Dot, x: Value, weights: Value, depth: Shape, columns: Dim
) -> Arithmetic:
    """The terms along the last axis of `depth` are neighbours in memory."""
    is_in_order = group.contiguous_axis(x) == x.rank - 1 or group.memory(x)
    if is_in_order and is_narrow(group.cpu, weights, dims.product(depth), depth[-1], columns):
        return Arithmetic(FLOAT32, along_depth=group.cpu.lanes())
    return Arithmetic.of(group.cpu, op, x.dtype, weights.dtype, depth[-1])


def write_indexed_dot(group: Group, op: ops.IndexedDot, a: Value, b: Value, index: Value) -> None:
    last = group.kernel.size(b.shape[0] - 1)
    chosen = group.kernel.let(greatest(least(group.element(index, []), last), 0))
    _write_matmul(group, Arithmetic(b.dtype), a, b, chosen)


def _write_matmul(
    group: Group, arithmetic: Arithmetic, a: Value, b: Value, chosen: Int | None = None
) -> None:
    kernel, stacked = group.kernel, [] if chosen is None else [chosen]
    first = b.rank - 2 - len(stacked)
    rows, (depth, columns), unit = a.shape[first:-1], b.shape[-2:], arithmetic.loaded

    def left(batch: Point, row: Int) -> Callable[[Point], Expr]:
        if group.memory(a):
            index = [*batch, *flat_index(row, rows)]
        else:
            index = [*batch, *map(kernel.let, unravel(row, kernel.shape(rows)))]
        return lambda step: group.wide(a, [*index, lanes(step[0] * unit, unit)])

    contraction = Contraction(
        arithmetic,
        a.shape[:first],
        rows,
        (depth // unit,),
        columns,
        left,
        right=b,
        right_index=lambda batch, step, column: [*stacked, *batch, *step, column],
        as_matrices=_by_batch,
        row_index=row_indexer(group, first, rows),
        write=lambda batch, row, column, total: group.write([*batch, *row, column], total),
        chosen=chosen,
    )
    count = kernel.size(dims.product(rows))
    may_be_few = fewest(*rows) <= FEW_ROWS and arithmetic.dtype == FLOAT32
    if b.made_by(ops.Constant) or not may_be_few:
        return _multiply(group, contraction)
    if isinstance(count, int):
        return _multiply_directly(group, contraction, a)
    with kernel.when(count <= FEW_ROWS):
        _multiply_directly(group, contraction, a)
    with kernel.otherwise():
        return write_by_tiles(group, contraction)


def _as_stored(b: Value) -> Value:
    """A tile widens 16-bit floats itself."""
    x = b.operands[0] if b.made_by(ops.Cast) and b.dtype == FLOAT32 else b
    return x if x.made_by(ops.Constant) and types.accumulator(x.dtype) == FLOAT32 else b


def _multiply_directly(group: Group, contraction: Contraction, a: Value) -> None:
    kernel, right = group.kernel, contraction.right
    rows, depth, columns = kernel.shape([dims.product(contraction.rows), *right.shape[-2:]])
    parallel = group.cpu.threaded and if_large(right.type.size)
    tasks = -(-estimate(right.shape[-1]) // _DIRECT_COLUMNS)
    if parallel and fewest(*contraction.batch) == 1 and not dims.at_least(16, right.shape[-1]):
        tasks += tasks % 2
    share = kernel.let((columns + 16 * tasks - 1) // (16 * tasks) * 16)
    with kernel.loops([*kernel.shape(contraction.batch), tasks], parallel=parallel) as (
        *batch,
        task,
    ):
        left = kernel.scratch(FLOAT32, rows, depth)
        totals = kernel.scratch(FLOAT32, rows, share)
        with kernel.loop(rows) as i:
            row = [*batch, *map(kernel.let, unravel(i, kernel.shape(contraction.rows)))]
            group.sweep([depth], lambda k: left.store([i, *k], group.wide(a, [*row, *k])))
        first = kernel.let(task * share)
        present = kernel.let(greatest(least(columns - first, share), 0))

        def index(k: Position, j: Position) -> Index:
            return contraction.right_index(batch, [k], plus(j, first))

        DirectMatmul(group, rows, depth, present, left, right, index, right.rank - 2).write(totals)
        with kernel.loop(rows) as i:
            at = [*map(kernel.let, contraction.row_index(i))]
            group.strips(
                present, lambda j: contraction.write(batch, at, plus(j, first), totals([i, j]))
            )


def write_conv(group: Group, op: ops.Conv, x: Value, weights: Value) -> None:
    assert group.anchor is not None
    kernel, memory = group.kernel, group.memory(x)
    assert memory is not None
    rows, (*sizes, inputs, outputs) = group.anchor.outputs[0].shape[:-1], weights.shape
    is_run = ops.has_contiguous_taps(op)
    depth = (*sizes[:-1], 1, sizes[-1] * inputs) if is_run else (*sizes, inputs)
    columns = outputs // op.groups
    arithmetic = _arithmetic(group, op, x, weights, depth, columns)
    unit = arithmetic.loaded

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

    def right_index(batch: Point, step: Index, column: Position) -> Index:
        tap = unravel(ravel(step, kernel.shape(depth)), kernel.shape(weights.shape[:-1]))
        return [*tap, plus(column, batch[0] * kernel.size(columns))]

    def write(batch: Point, row: Point, column: Position, total: Expr) -> None:
        group.write([*row, plus(column, batch[0] * kernel.size(columns))], total)

    steps = (*depth[:-1], depth[-1] // unit)
    contraction = Contraction(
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
    _multiply(group, contraction)


def _multiply(group: Group, contraction: Contraction) -> None:
    if not contraction.arithmetic.along_depth:
        return write_by_tiles(group, contraction)
    write = _multiply_row_by_row if contraction.arithmetic.instruction else write_narrow
    return write(group, contraction)


def _multiply_row_by_row(group: Group, contraction: Contraction) -> None:
    """Use a microcontroller's dot instruction, which needs the terms of a row side by side."""
    kernel, instruction, unit = (
        group.kernel,
        contraction.arithmetic.instruction,
        contraction.arithmetic.loaded,
    )
    assert instruction is not None
    *depth, columns = dims.as_ints([*contraction.depth, contraction.columns])
    sums = RowSums(kernel, instruction, math.prod(depth) * unit, columns)
    weights = sums.packed(contraction.right, contraction.batch, contraction.as_matrices)
    batches, rows = kernel.shape(contraction.batch), kernel.size(dims.product(contraction.rows))
    with kernel.loops([*batches, rows]) as (*batch, row):
        terms = contraction.left(batch, row)
        with kernel.loops(depth) as step:
            sums.terms[lanes(ravel(step, depth) * unit, unit)] = terms(step)
        sums.multiply(weights.row(ravel(batch, batches)))
        index = [*map(kernel.let, contraction.row_index(row))]
        group.sweep([columns], lambda j: contraction.write(batch, index, j[0], sums.totals(j)))


def _by_batch(array: Array) -> Array:
    return array.reshape(-1, *array.shape[-2:])


def _by_group(array: Array, groups: int) -> Array:
    return array.reshape(-1, groups, array.shape[-1] // groups).swapaxes(0, 1)
