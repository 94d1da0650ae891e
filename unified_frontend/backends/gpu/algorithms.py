"""Parallel forms of the sequential operators, which give the same answer at each run.

None is tuned. An operator that is not here takes a thread for each of its independent lines.
TVM's own `cumsum` is not used, since it is wrong on a device without warps.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tvm import tirx

from ...codegen import scalars, sequential
from ...codegen.expressions import (
    Expr,
    Int,
    Point,
    ceil_divided,
    greatest,
    int64,
    least,
    product,
    unravel,
)
from ...codegen.kernel import Kernel, Memory
from ...codegen.sequential import Writer
from ...ir import Fn, dims, ops, types

_SHORT = 64  # steps that one thread takes sooner than further launches would
_CHUNKS = 1024
_LONGEST = 4**20

Before = Callable[[Point, Sequence[Expr]], Expr]
"""Whether, of two positions in a line, the first one's element comes strictly first."""


@functools.singledispatch
def write(op: Any, writer: Writer) -> None:
    sequential.write(op, writer)


@write.register
def _(op: ops.Cumulative, writer: Writer) -> None:
    """Each chunk of a line is totalled, and then scanned from the total of those before it."""
    kernel, (x,) = writer.kernel, writer.node.inputs
    # A later chunk's product could overflow, where that of the whole line stays 0.
    if dims.at_least(_SHORT, x.shape[op.axis]) or (op.fn is Fn.MUL and types.is_float(x.dtype)):
        sequential.write(op, writer)
        return
    others, length, at = writer.lines(op.axis)
    wide, chunk = types.accumulator(x.dtype), greatest(ceil_divided(length, _CHUNKS), _SHORT)
    count = ceil_divided(length, chunk)
    totals = kernel.scratch(wide, *others, count)
    for is_scanning in (False, True):
        with kernel.loops([*others, count], parallel=True) as (*line, part):
            total = kernel.variable(scalars.number(op.fn.identity(x.dtype), wide))
            if is_scanning:
                with kernel.loop(part) as i:
                    total.value = scalars.combine(kernel, op.fn, total.value, totals([*line, i]))
            with kernel.loop(least(chunk, length - part * chunk), start=part * chunk) as i:
                element = scalars.widen(writer.inputs[0](at(line, i)), x.dtype)
                total.value = scalars.combine(kernel, op.fn, total.value, element)
                if is_scanning:
                    result = scalars.rounded(kernel, total.value, x.dtype)
                    kernel.outputs[0].store(at(line, i), result)
            if not is_scanning:
                totals.store([*line, part], total.value)


@write.register
def _(op: ops.ArgSort, writer: Writer) -> None:
    kernel, (others, length, at) = writer.kernel, writer.lines(op.axis)
    order = _sorted(kernel, others, length, functools.partial(writer.sorts_before, op))
    with kernel.loops([*others, length], parallel=True) as (*line, i):
        kernel.outputs[0].store(at(line, i), order([*line, i]))


def _sorted(kernel: Kernel, lines: Sequence[Int], length: Int, before: Before) -> Memory:
    """The positions that sort each line stably. Each launch merges runs to twice their length."""
    order = kernel.scratch("int64", 2, *lines, length)
    with kernel.loops([*lines, length], parallel=True) as (*line, i):
        order.store([0, *line, i], int64(i))
    longest = length if isinstance(length, int) else _LONGEST
    with kernel.loop(((longest - 1).bit_length() + 1) // 2) as pair:  # so that it ends in half 0
        shortest = int64(1) << int64(2 * pair)
        with (
            kernel.when(shortest < length),
            kernel.loop(2) as half,
            kernel.loops([*lines, length], parallel=True) as (*line, i),
        ):
            source = order.row(half)
            for position in line:
                source = source.row(position)
            run = kernel.let(shortest * (half + 1))
            taken = _merged(kernel, source, run, i, functools.partial(before, line))
            order.store([1 - half, *line, i], source[taken])
    return order.row(0)


def _merged(
    kernel: Kernel, source: Memory, run: Int, i: Int, before: Callable[[Sequence[Expr]], Expr]
) -> Int:
    """Find where element `i` of a merge comes from, by a binary search in the left run."""
    start = kernel.let(i - tirx.Mod(int64(i), int64(2 * run)))
    middle, end = (kernel.let(least(start + n * run, source.shape[0])) for n in (1, 2))
    left = kernel.variable(greatest(start, i - (end - middle)))
    bound = kernel.variable(least(i, middle))
    with kernel.repeat_while(left.value < bound.value):
        probe = kernel.let((left.value + bound.value) >> int64(1))
        with kernel.when(before([source[middle + i - probe - 1], source[probe]])):
            bound.value = probe
        with kernel.otherwise():
            left.value = probe + 1
    right = kernel.let(middle + i - left.value)
    from_right = kernel.variable(left.value >= middle)
    with kernel.when(tirx.And(left.value < middle, right < end)):
        from_right.value = before([source[right], source[left.value]])
    return kernel.let(tirx.Select(from_right.value, right, left.value))


@write.register
def _(op: ops.Scatter, writer: Writer) -> None:
    """The updates of one element are sorted together, and one thread applies them in order."""
    kernel, scatter = writer.kernel, sequential.Scattering(op, writer)
    shape = scatter.updates[0].shape
    first = op.axes[0]
    last = first + max(index.rank for index in writer.node.inputs[-len(op.axes) :])
    lines, indexed, count = (
        [*shape[:first], *shape[last:]],
        shape[first:last],
        product(shape[first:last]),
    )

    def index(line: Point, update: Int) -> Point:
        return [*line[:first], *map(kernel.let, unravel(update, indexed)), *line[first:]]

    if 0 in writer.node.inputs[len(scatter.updates)].shape:
        return
    if op.is_unique:
        with kernel.loops(shape, parallel=True) as each:
            scatter.apply(each)
    elif isinstance(count, int) and count <= _SHORT:
        with kernel.loops(lines, parallel=True) as line, kernel.loop(count) as update:
            scatter.apply(index(line, update))
    else:
        keys = kernel.scratch("int64", count)
        with kernel.loop(count, parallel=True) as update:
            keys[update] = scatter.key(index([0] * len(lines), update))
        order = _sorted(kernel, [], count, lambda _, pair: keys[pair[0]] < keys[pair[1]])
        with kernel.loops([*lines[:first], count, *lines[first:]], parallel=True) as line:
            rank = line.pop(first)
            key, previous = (kernel.let(keys[order[i]]) for i in (rank, greatest(rank - 1, 0)))
            is_first = tirx.Or(tirx.EQ(int64(rank), int64(0)), tirx.NE(previous, key))
            current, goes_on = kernel.variable(rank), kernel.variable(tirx.And(is_first, key >= 0))
            with kernel.repeat_while(goes_on.value):
                scatter.apply(index(line, kernel.let(order[current.value])))
                current.value += 1
                following = keys[order[least(current.value, count - 1)]]
                goes_on.value = tirx.And(current.value < count, tirx.EQ(following, key))
