"""Loops that call a body once for each element, for bodies that no kernel can hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from ..ir import Value, Window, dims, ops
from ..ir.types import INT64

Body: TypeAlias = Callable[..., Sequence[Value]]


def _flat(x: Value) -> Value:
    return ops.reshape(x, [x.type.size])


def places(x: Value) -> Value:
    """Each element's position in row-major order."""
    return ops.reshape(ops.iota(x.type.size), x.shape)


def map_elements(xs: Sequence[Value], body: Body) -> Sequence[Value]:
    _, results = ops.scan(lambda _, row: ((), body(*row)), (), [*map(_flat, xs)], xs[0].type.size)
    return [ops.reshape(result, xs[0].shape) for result in results]


def fold_window(
    xs: Sequence[Value], initials: Sequence[Value], window: Window, body: Body
) -> Sequence[Value]:
    """Compute `ops.FoldWindow` by a loop over the window's taps."""
    padded = list(map(ops.window_padding(window), xs, initials))
    shape = window.output_shape(xs[0].shape)

    def step(tap: Value, *totals: Value) -> Sequence[Value]:
        indices = {}
        for a, axis in enumerate(window):
            offset = tap / dims.product(window.sizes[a + 1 :]) % axis.size * axis.dilation
            indices[a] = ops.iota(shape[a], axis=a, rank=len(shape)) * axis.stride + offset
        return map_elements([*totals, *(ops.gather(x, indices) for x in padded)], body)

    return ops.for_loop(dims.product(window.sizes), step, [ops.expand(x, shape) for x in initials])


def scatter(
    xs: Sequence[Value], indices: Mapping[int, Value], updates: Sequence[Value], body: Body
) -> Sequence[Value]:
    """Compute `ops.Scatter` by a loop.

    The indices are int64, for axes that count from the front.
    """
    border = [int(a in indices) for a in range(xs[0].rank)]
    fenced = ops.pad(places(xs[0]), border, border, -1)
    targets = ops.gather(fenced, {a: index + 1 for a, index in indices.items()})
    columns = [_flat(ops.expand(x, targets.shape)) for x in (targets, *updates)]

    def step(i: Value, *flat: Value) -> Sequence[Value]:
        target, *elements = (ops.take(column, i, 0) for column in columns)
        new = body(*(ops.take(x, target, 0) for x in flat), *elements)
        return [ops.scatter(x, {0: target}, y) for x, y in zip(flat, new, strict=True)]

    results = ops.for_loop(targets.type.size, step, [*map(_flat, xs)])
    return [ops.reshape(result, xs[0].shape) for result in results]


def argsort(xs: Sequence[Value], axis: int, before: Body) -> Value:
    """Compute `ops.ArgSort` by a loop, which ranks each element by how many come before it."""
    rows = [ops.move_axis(x, axis, -1) for x in xs]
    shape = rows[0].shape

    def count(i: Value, ranks: Value) -> Value:
        pairs = [y for x in rows for y in (ops.expand(ops.take(x, i[None], -1), shape), x)]
        return ranks + ops.cast(map_elements(pairs, before)[0], INT64)

    (ranks,) = ops.for_loop(shape[-1], count, [ops.full(shape, 0, INT64)])
    return ops.move_axis(ops.argsort(ranks, -1), -1, axis)
