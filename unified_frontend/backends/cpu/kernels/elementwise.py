"""Kernels with no anchor: one vector loop over the result, or one for each piece of it."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tvm import tirx

from ....codegen.expressions import (
    Element,
    Expr,
    Index,
    Int,
    Lanes,
    Point,
    ceil_divided,
    int64,
    is_int,
    lane_count,
    lanes,
    least,
    plus,
    ravel,
    shuffle,
    splat,
)
from ....codegen.formulas import padded_position
from ....codegen.kernel import Parallel
from ....ir import Value, dims, ops
from ....ir.types import BOOL
from ..rewrites.repeats import interleaved_parts
from ..work import estimate, if_large
from .group import Group, flat_index
from .prefetching import LINE, prefetch
from .shuffles import transposed

_LINES_AHEAD = 2


def write_elementwise(group: Group) -> None:
    result = group.result
    parallel = if_large(result.type.size, len(group.nodes))
    if (parts := interleaved_parts(result)) and group.lanes > 1:
        return _interleave(group, parts, parallel)
    if concat := result.made_by(ops.Concat):
        return _concat(group, concat.axis, parallel)
    if pad := result.made_by(ops.Pad):
        return _pad(group, pad, parallel)
    last = max((a for a, size in enumerate(result.shape) if size != 1), default=0)
    across = group.contiguous_axis(result)
    if across is None or across == last or group.lanes == 1 or result.dtype == BOOL:
        return _in_order(group, parallel)
    sizes = result.shape[across], result.shape[last]
    if any(dims.at_least(group.lanes - 1, size) for size in sizes):
        return _in_order(group, parallel)
    if dims.is_static(*sizes):
        return _by_squares(group, across, last, parallel)
    with group.kernel.when(tirx.all(*(int64(n) >= group.lanes for n in group.kernel.shape(sizes)))):
        _by_squares(group, across, last, parallel)
    with group.kernel.otherwise():
        return _in_order(group, parallel)


def _by_squares(group: Group, across: int, last: int, parallel: Parallel) -> None:
    """Vectors are read along one axis, transposed in registers, and stored along the last."""
    kernel, count, shape = group.kernel, group.lanes, group.output.shape
    blocks = [ceil_divided(n, count) if a in (across, last) else n for a, n in enumerate(shape)]
    # What is long goes outside, so that the short side is walked through whole cache lines.
    order = [*range(len(shape))]
    if estimate(group.result.shape[across]) < estimate(group.result.shape[last]):
        order.append(order.pop(across))
    itemsize = group.result.dtype.itemsize
    leaves_cache = estimate(*group.result.shape) * itemsize > group.cpu.cache_bytes
    with kernel.loops(ops.by_role(blocks, order), parallel=parallel) as block:
        start = dict(zip(order, block, strict=True))
        start |= {a: kernel.let(least(start[a] * count, shape[a] - count)) for a in (across, last)}

        def index(along: int, other: int, i: Int) -> Index:
            moved = start | {along: lanes(start[along], count), other: start[other] + i}
            return [moved[a] for a in range(len(shape))]

        def ahead(along: int, other: int, i: Int) -> Point:
            step = _LINES_AHEAD * LINE // itemsize
            moved = start | {along: start[along] + step, other: start[other] + i}
            return [moved[a] for a in range(len(shape))]

        if leaves_cache and group.cpu.prefetches:
            # The inner loop visits more rows of one side than the core's own prefetcher follows.
            with kernel.loop(count) as i:
                if order[-1] == across:
                    prefetch(group.output, ravel(ahead(last, across, i), shape))
                else:
                    group.prefetch(group.result, ahead(across, last, i), prefetch)
        square = kernel.scratch(group.result.dtype, count, count)
        with kernel.loop(count) as i:
            square.store([i, lanes(0, count)], group.element(group.result, index(across, last, i)))
        columns = [square([i, lanes(0, count)]) for i in range(count)]
        for i, row in enumerate(transposed(kernel, columns)):
            group.output.store(index(last, across, i), row)


def _in_order(group: Group, parallel: Parallel) -> None:
    result = group.result
    runs = (a for a in range(result.rank) if dims.is_static(*result.shape[a:]) and group.is_flat(a))
    first = next(runs, result.rank)

    def store(index: Index) -> None:
        index = [*index[:first], *flat_index(index[first], result.shape[first:])]
        group.output.store(index, group.element(result, index))

    shape = [*result.shape[:first], dims.product(result.shape[first:])]
    return group.sweep(group.kernel.shape(shape), store, parallel=parallel)


def _interleave(group: Group, parts: Sequence[Value], parallel: Parallel) -> None:
    """A vector of each part is shuffled into as many whole vectors of the result."""

    def store(index: Index) -> None:
        count = max(map(lane_count, index))
        start = ravel([i.base if isinstance(i, Lanes) else i for i in index], group.output.shape)
        computed = {part: splat(group.element(part, index), count) for part in dict.fromkeys(parts)}
        vectors = [computed[part] for part in parts]
        if count == 1:
            for offset, element in enumerate(vectors):
                group.output[start + offset] = element
        else:
            order = [part * count + lane for lane in range(count) for part in range(len(parts))]
            group.output[lanes(start, len(order))] = shuffle(vectors, order)

    group.sweep(group.kernel.shape(parts[0].shape), store, parallel=parallel)


def _concat(group: Group, axis: int, parallel: Parallel) -> None:
    """Part by part, or else row by row, where a thin part would visit every cache line again."""
    kernel, parts = group.kernel, group.result.operands
    runs = [estimate(*part.shape[axis:]) for part in parts]
    is_by_rows = min(runs) * group.result.dtype.itemsize < LINE <= max(runs)
    shared = axis if is_by_rows and estimate(*group.result.shape[:axis]) > 1 else 0

    def store(outer: Index, part: Value, start: Int, inner: Index) -> None:
        index = [*outer, *inner]
        target = [*index[:axis], plus(index[axis], start), *index[axis + 1 :]]
        group.output.store(target, group.element(part, index))

    with kernel.loops(group.output.shape[:shared], parallel=parallel) as outer:
        start: Int = 0
        for part in parts:
            shape, body = kernel.shape(part.shape), functools.partial(store, outer, part, start)
            group.sweep(shape[shared:], body, parallel=parallel and not shared)
            start = start + shape[axis]


def _pad(group: Group, op: ops.Pad, parallel: Parallel) -> None:
    """Row by row in vectors, unless the last axis is cropped or spread out."""
    kernel, (x, fill) = group.kernel, group.result.operands
    is_by_rows = op.interior[-1] == 0 and dims.are_counts(op.low[-1], op.high[-1])
    shape, padded = kernel.shape(x.shape), group.output.shape

    def filler(_: Index) -> Expr:
        return group.element(fill, [])

    def run(index: Index, start: Int, length: Int, element: Element) -> None:
        def store(i: Index) -> None:
            group.output.store([*index, plus(i[0], start)], element(i))

        if not is_by_rows:
            group.output.store(index, element([]))
        elif not is_int(length, 0):
            group.sweep([length], store)

    low, high = kernel.shape([op.low[-1], op.high[-1]]) if is_by_rows else (0, 0)
    with kernel.loops(padded[:-1] if is_by_rows else padded, parallel=parallel) as index:
        source, inside = padded_position(kernel, op, shape, index)
        with kernel.when(tirx.all(*inside) if inside else tirx.const(True)):
            if is_by_rows:
                run(index, low + shape[-1], high, filler)
                run(index, 0, low, filler)
            run(index, low, shape[-1], lambda i: group.element(x, [*source, *i]))
        with kernel.otherwise():
            run(index, 0, padded[-1], filler)
