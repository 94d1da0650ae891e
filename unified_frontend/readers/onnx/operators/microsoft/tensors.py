"""Small operators on tensors and images. Many are early forms of operators of the standard."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import ml_dtypes
import numpy as np

from .....errors import ensure
from .....ir import Fn, Value, dims, ops, types
from .....library import linalg, sampling, selection
from .....library.padding import Border
from .....library.resize import LINEAR
from .....library.rules import delegate
from .....library.windows import window_places
from ...table import choose, operator, with_rank
from .. import creation, shapes, windows

operator("com.microsoft.SampleOp")(shapes.identity)
operator("com.microsoft.Trilu")(shapes.triangle)


@operator("com.microsoft.ExpandDims")
def expand_dims(x: Value, axis: Value) -> Value:
    return shapes.unsqueeze(x, ops.reshape(ops.cast(axis, np.int64), [1]))


@operator("com.microsoft.Pad")
def pad(x: Value, pads: Value, fill: Value | None = None, *, mode: str = "constant") -> Value:
    return shapes.pad(x, pads, fill, mode=mode)


@operator("com.microsoft.Range")
def range_of(start: Value, limit: Value, delta: Value | None = None) -> Value:
    return creation.range_of(start, limit, ops.constant(1, start.dtype) if delta is None else delta)


@operator("com.microsoft.Unique")
def unique(x: Value) -> list[Value]:
    values, _, places, counts = selection.unique(with_rank(x, 1), ascending=False)
    return [values, places, counts]


@operator("com.microsoft.UnfoldTensor")
def unfold(x: Value, *, size: int, dim: int = -1, step: int = 1) -> Value:
    axis = ops.normalize_axis(dim, x.rank)
    ensure(min(size, step) > 0, "its size and step must be positive")
    ops.require_at_least(x.shape[axis], size, f"a window of {size} does not fit {x.type}")
    places = ops.iota((x.shape[axis] - size) // step + 1, rank=2) * step + ops.iota(size)
    return ops.move_axis(ops.take(x, places, axis), axis + 1, -1)


@operator("com.microsoft.Inverse")
def inverse(x: Value) -> Value:
    return linalg.inverse(x)


@operator("com.microsoft.MatMulInteger16")
def matmul_integer(a: Value, b: Value) -> Value:
    return ops.matmul(ops.cast(a, np.int32), ops.cast(b, np.int32))


@operator("com.microsoft.ConvTransposeWithDynamicPads")
def conv_transpose(
    x: Value, kernel: Value, pads: Value | None = None, bias: Value | None = None, **attributes: Any
) -> Value:
    y = delegate(windows.conv_transpose, x, kernel, bias, **attributes)
    if pads is None or attributes.get("auto_pad", "NOTSET") != "NOTSET":
        return y
    sizes, count = ops.as_dims(pads), x.rank - 2
    ensure(len(sizes) == 2 * count, f"{len(sizes)} pads for {x.type}")
    kept = (n - sizes[a] - sizes[count + a] for a, n in enumerate(y.shape[2:]))
    return ops.section(y, (0, 0, *sizes[:count]), (*y.shape[:2], *kept))


@operator("com.microsoft.MaxpoolWithMask")
def masked_max_pool(x: Value, mask: Value, *, storage_order: int = 0, **attributes: Any) -> Value:
    """Each row of a window ends at its first masked element. An image's first is never masked.

    `storage_order` is for positions, which it does not give.
    """
    window, spatial = windows.pool_windows(x, 0, attributes)[0], x.shape[2:]
    places = window_places(replace(window, axes=window.axes[2:]), spatial)
    is_inside = reduce(Fn.AND, ((p >= 0) & (p < n) for p, n in zip(places, spatial, strict=True)))
    index, last = dict(enumerate(places, 2)), 1 + len(spatial)
    mask = ops.gather(ops.expand(with_rank(mask, x.rank), x.shape), index)
    is_open = Fn.NE(mask, 0) | ~is_inside | Fn.EQ(reduce(Fn.ADD, places), 0)
    is_seen = ops.cumulative(is_open, Fn.AND, last) & is_inside
    lowest = float(ml_dtypes.finfo(x.dtype).min)
    return ops.reduce(ops.where(is_seen, ops.gather(x, index), lowest), Fn.MAX, range(2, last + 1))


@operator("com.microsoft.CropAndResize")
def crop_and_resize(
    x: Value,
    boxes: Value,
    images: Value,
    size: Value,
    *,
    mode: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    """A box is (top, left, bottom, right), where 0 is the first pixel and 1 the last."""
    filter = choose({"bilinear": LINEAR, "nearest": sampling.NEAREST}, mode.lower(), "mode")
    ensure(types.is_float(with_rank(x, 4).dtype), f"expected floats, not {x.type}")
    boxes = ops.conform(boxes, (*with_rank(images, 1).shape, 4))[:, None, None]
    positions, is_inside = [], ops.constant(True)
    for axis, count in enumerate(ops.as_dims(ops.reshape(size, [2]))):
        first, last, end = boxes[..., axis], boxes[..., 2 + axis], x.shape[2 + axis] - 1
        turn = ops.iota(count, axis=1 + axis, rank=3)
        step = (last - first) * end / dims.maximum(count - 1, 1)
        at = first * end + ops.cast(turn, x.dtype) * step
        at = ops.where(Fn.EQ(turn, count - 1), last * end, at)
        at = ops.where(ops.sizes(count) > 1, at, (first + last) * 0.5 * end)
        is_inside &= (at >= 0) & (at <= end)
        positions.append(at if filter else Fn.ROUND_AWAY(at))
    images = ops.as_index(images, x.shape[0], ops.Bounds.STRICT)[:, None, None]
    y = sampling.sample(x, [images], positions, filter, Border.EDGE)
    return ops.move_axis(ops.where(is_inside[..., None], y, extrapolation_value), 3, 1)


@operator("com.microsoft.DynamicTimeWarping")
def time_warp(costs: Value) -> Value:
    """The rows and columns of the cheapest path from corner to corner.

    The totals of one antidiagonal, which are indexed by row, depend only on the two before it.
    """
    height, width = with_rank(costs, 2, 3).shape[-2:]
    costs, rows, count = ops.reshape(costs, (height, width)), ops.iota(height), height + width - 1
    ops.require_at_least(dims.minimum(height, width), 1, "its matrix is empty")

    def advance(totals: Sequence[Value], turn: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        earlier, left = totals
        diagonal, up = (ops.pad(x, [1], [-1], np.inf) for x in (earlier, left))
        columns = turn[0] - rows
        diagonal = ops.where(Fn.EQ(turn[0] + rows, 0), 0, diagonal)
        is_diagonal, is_up = (diagonal < up) & (diagonal < left), (up < diagonal) & (up < left)
        total = ops.where(is_diagonal, diagonal, ops.where(is_up, up, left))
        total += ops.gather(costs, {0: rows, 1: columns})
        moves = ops.cast(ops.stack([is_diagonal | is_up, ~is_up], 1), np.int8)
        return [left, ops.where((columns >= 0) & (columns < width), total, np.inf)], [moves]

    def retreat(at: Sequence[Value], _: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        move = ops.gather(moves, {0: at[0][0] + at[0][1], 1: at[0][0]})
        return [at[0] - ops.cast(move, np.int64)], [at[0]]

    unreached = ops.full([height], np.inf, costs.dtype)
    _, (moves,) = ops.scan(advance, [unreached] * 2, [ops.iota(count)], count)
    _, (path,) = ops.scan(retreat, [ops.sizes([height - 1, width - 1])], [], count)
    path = ops.reverse(path, [0])
    path = selection.compress(path, ops.reduce(path >= 0, Fn.AND, [1]), 0)
    return ops.cast(ops.transpose(path, (1, 0)), np.int32)
