"""Pools whose lanes run along a row of the image, where channels are first or there is only one.

Each row of the result takes two steps. The input's rows under its windows are combined into one
padded line, and then the windows slide along that line. So a 3x3 pool takes 6 loads and not 9.
"""

from __future__ import annotations

from tvm import tirx

from ....codegen.expressions import (
    Expr,
    Index,
    Lanes,
    Position,
    dtype_of,
    greatest,
    int64,
    lane_count,
    lanes,
    plus,
    shuffle,
    splat,
)
from ....ir import Value, WindowAxis, dims, ops
from ..work import if_large
from .group import Group
from .windows import may_skip_padding, pool_step, tap_position

_FEWEST_POSITIONS = 16
_LONGEST_STRIDE = 4


def _row_axis(op: ops.ReduceWindow, x: Value) -> int:
    """Return the last axis, not counting a single channel."""
    has_one_channel = x.rank > 1 and x.shape[-1] == 1 and op.window.axes[-1] == WindowAxis()
    return x.rank - 1 - has_one_channel


def is_row_pool(op: ops.ReduceWindow, x: Value, initial: Value) -> bool:
    axis = _row_axis(op, x)
    along = op.window.axes[axis]
    return (
        along != WindowAxis()
        and along.stride <= _LONGEST_STRIDE
        and dims.are_counts(along.size, along.low)
        and not dims.at_least(_FEWEST_POSITIONS - 1, along.positions(x.shape[axis]))
        and may_skip_padding(op, initial)
    )


def write_row_pool(group: Group, op: ops.ReduceWindow, x: Value, initial: Value) -> None:
    kernel, axis, step = group.kernel, _row_axis(op, x), pool_step(group, op)
    *outer, along = op.window.axes[: axis + 1]
    *heights, length = kernel.shape(x.shape[: axis + 1])
    *rows, positions = kernel.shape(op.window.output_shape(x.shape)[: axis + 1])
    low, size, high = kernel.shape([along.low, along.size, along.high])
    fill, channel = group.wide(initial, []), [0] * (x.rank - 1 - axis)
    # A strided vector reads a little past its last element.
    after = kernel.let(greatest(high, 0) + along.stride)

    with kernel.loops(rows, parallel=if_large(x.type.size, 2)) as row:
        line = kernel.scratch(dtype_of(fill), low + length + after)

        def combine_rows(at: Index) -> None:
            total = kernel.variable(splat(fill, lane_count(at[0])))
            with kernel.loops(kernel.shape([a.size for a in outer])) as tap:
                place = tap_position(group, outer, row, tap)
                bounds = zip(place, heights, outer, strict=True)
                inside = [
                    tirx.And(int64(i) >= 0, int64(i) < n) for i, n, a in bounds if a != WindowAxis()
                ]
                with kernel.when(tirx.all(tirx.const(True), *inside)):
                    total.value = step(total.value, group.wide(x, [*place, *at, *channel]))
            line[plus(at[0], low)] = total.value

        def under_tap(at: Position, tap: Expr | int) -> Expr:
            if not isinstance(at, Lanes):
                return line[at * along.stride + tap * along.dilation]
            count = at.count * along.stride
            run = line[lanes(at.base * along.stride + tap * along.dilation, count)]
            return shuffle([run], range(0, count, along.stride)) if along.stride > 1 else run

        def slide(at: Index) -> None:
            total = kernel.variable(under_tap(at[0], 0))
            with kernel.loop(size - 1, start=1) as tap:
                total.value = step(total.value, kernel.let(under_tap(at[0], tap)))
            group.write([*row, *at, *channel], total.value)

        for padding, count in ((line, low), (line.shifted(low + length), after)):
            with kernel.loop(count) as i:
                padding[i] = fill
        group.sweep([length], combine_rows)
        group.sweep([positions], slide)
