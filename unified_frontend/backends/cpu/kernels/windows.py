"""Kernels that slide a window over each channel alone: pools and depthwise convolutions.

Channels are last, and are the lanes. Padding is never written out: positions whose windows lie
inside the input run without checks, several at a time, and those at its edges check each tap.

For a row of 10 elements, a window of 3 and padding of 1:

    position   0 | 1 2 3 4 | 5 6 7 8 | 9
               ^   a block   a block   ^ the edges, one position at a time

The first block keeps 4 vectors of totals in registers. Its windows overlap, so it loads elements
0 to 5 once each, where 4 separate windows would take 12 loads. If the block size does not divide
the inner positions, the last block moves back and computes some again. The other spatial axes are
plain loops over taps, which skip a row that lies in the padding.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tvm import tirx

from ....codegen import expressions, scalars
from ....codegen.expressions import (
    Expr,
    Int,
    Lanes,
    Point,
    Position,
    dtype_of,
    greatest,
    int64,
    is_int,
    lane_count,
    least,
    splat,
    widest,
)
from ....ir import Fn, Value, Window, WindowAxis, dims, ops, types
from ..work import if_large
from .group import Group

Accumulate = Callable[[Expr, Expr], Expr]
"""Takes a running total and an element, and gives the next total."""

_UNROLLED_TAPS = 11


def is_pool(op: ops.ReduceWindow, x: Value, initial: Value) -> bool:
    axes = op.window.axes
    return len(axes) >= 3 and axes[0] == axes[-1] == WindowAxis() and may_skip_padding(op, initial)


def may_skip_padding(op: ops.ReduceWindow, initial: Value) -> bool:
    """Whether it makes no difference how often the initial value is combined."""
    is_harmless = op.fn in (Fn.MAX, Fn.MIN, Fn.AND, Fn.OR) or ops.is_identity(initial, op.fn)
    return is_harmless and all(axis.input_dilation == 1 for axis in op.window)


def pool_step(group: Group, op: ops.ReduceWindow) -> Accumulate:
    def step(total: Expr, element: Expr) -> Expr:
        if op.skips_nan:
            return tirx.Max(*widest(element, total))  # it gives the second unless the first is more
        return scalars.combine(group.kernel, op.fn, total, element)

    return step


def write_pool(group: Group, op: ops.ReduceWindow, x: Value, initial: Value) -> None:
    step, start = pool_step(group, op), group.wide(initial, [])
    _slide(group, x, Window(op.window.axes[1:-1]), start, lambda tap, channels: step)


def write_depthwise(group: Group, op: ops.Conv, x: Value, weights: Value) -> None:
    """Sum in the weights' type, since `integer_contractions` may give integers float weights."""
    is_narrow = op.widens and types.is_integer(weights.dtype)
    dtype = types.INT32 if is_narrow else types.accumulator(weights.dtype)

    def weighted(tap: Point, channels: Position) -> Accumulate:
        weight = scalars.cast(group.wide(weights, [*tap, 0, channels]), dtype.name)
        return lambda total, element: scalars.cast(element, dtype.name) * weight + total

    # Without vectors, several channels still share the checks of each tap at the edges.
    is_shared = not group.cpu.has_vectors and x.shape[-1] % group.cpu.lanes() == 0
    edge_lanes = group.cpu.lanes() if is_shared else None
    _slide(group, x, op.window, scalars.number(0, dtype), weighted, edge_lanes)


def tap_position(group: Group, axes: Sequence[WindowAxis], at: Point, tap: Point) -> list[Int]:
    """Return where a tap of the window at `at` lies in the input, which may be in the padding."""
    steps = zip(at, tap, axes, strict=True)
    return [i * a.stride + j * a.dilation - group.kernel.size(a.low) for i, j, a in steps]


def _slide(
    group: Group,
    x: Value,
    window: Window,
    fill: Expr,
    step_for: Callable[[Point, Position], Accumulate],
    edge_lanes: int | None = None,
) -> None:
    """`fill` starts each total. Padding is skipped, so it must be the identity."""
    assert group.anchor is not None
    kernel, (*outer, last) = group.kernel, window.axes
    *heights, length = kernel.shape(x.shape[1:-1])
    (result,) = group.anchor.outputs
    *rows, positions, channels = kernel.shape(result.shape)
    low = kernel.size(last.low)

    def block(row: Point, first: Int, count: int, is_inside: bool, lanes: Position) -> None:
        """`count` neighbouring positions, which share the elements that their windows share."""
        totals = [kernel.variable(splat(fill, lane_count(lanes))) for _ in range(count)]
        unrolled = last.size if is_inside and isinstance(last.size, int) else 1
        taps = kernel.shape([*window.sizes[:-1], last.size // unrolled])
        with kernel.loops(taps) as (*tap, column):
            place = tap_position(group, outer, row[1:], tap)
            start = kernel.let(first * last.stride + column * last.dilation - low)
            bounds = [*zip(place, heights, strict=True), *[(start, length)] * (not is_inside)]
            inside = [tirx.And(int64(i) >= 0, int64(i) < size) for i, size in bounds]
            with kernel.when(tirx.all(tirx.const(True), *inside)):
                element = functools.cache(
                    lambda at: group.wide(x, [row[0], *place, start + at, lanes])
                )
                for j in range(unrolled):
                    step = step_for([*tap, column + j], lanes)
                    for slot, total in enumerate(totals):
                        offset = slot * last.stride + j * last.dilation
                        total.value = step(total.value, element(offset))
        held = kernel.scratch(dtype_of(fill), count, lane_count(lanes))
        vector = expressions.lanes(0, lane_count(lanes))
        for slot, total in enumerate(totals):
            held.store([slot, vector], total.value)
        with kernel.loop(count) as i:
            if group.lanes == 1 and isinstance(lanes, Lanes):
                with kernel.loop(lanes.count) as lane:
                    group.write([*row, first + i, lanes.base + lane], held([i, lane]))
            else:
                group.write([*row, first + i, lanes], held([i, vector]))

    def blocks(row: Point, first: Int, count: int, is_inside: bool) -> None:
        if edge_lanes and not is_inside:
            group.strips(channels, lambda lanes: block(row, first, count, False, lanes), edge_lanes)
        else:
            group.sweep([channels], lambda lanes: block(row, first, count, is_inside, *lanes))

    begin = least(kernel.size(dims.maximum(dims.ceil_div(last.low, last.stride), 0)), positions)
    reach = (x.shape[-2] + last.low - last.extent) // last.stride + 1
    inner = greatest(least(kernel.size(reach), positions) - begin, 0)
    count = _block_size(inner)
    if not dims.at_least(_UNROLLED_TAPS, last.size):
        inner = 0
    elif not isinstance(inner, int):
        inner = kernel.let(tirx.Select(inner >= count, inner, int64(0)))
    with kernel.loops(rows, parallel=if_large(result.type.size, *window.sizes)) as row:
        if not is_int(inner, 0):
            with kernel.loop((inner + count - 1) // count) as i:
                blocks(row, kernel.let(begin + least(i * count, inner - count)), count, True)
        if not is_int(positions - inner, 0):
            with kernel.loop(positions - inner) as i:
                edge = tirx.Select(int64(i) < int64(begin), int64(i), int64(i + inner))
                blocks(row, kernel.let(edge), 1, False)


def _block_size(positions: Int) -> int:
    """The last block overlaps the one before, so take a size that wastes little."""
    if not isinstance(positions, int):
        return 4
    sizes = range(1, min(max(positions, 1), 6) + 1)
    return min(sizes, key=lambda size: -(-positions // size) * (size + 1))
