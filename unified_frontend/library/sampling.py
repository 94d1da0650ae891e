"""Reading images at positions between their pixels, and pooling over regions of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from ..errors import ensure
from ..ir import Fn, Value, ops
from ..ir.types import FLOAT64, INT64
from .padding import Border
from .resize import LINEAR, Filter
from .rules import choose, widened, with_rank

NEAREST = None
"""Stands in the place of a filter for the nearest pixel. Ties go to the even one."""


def sample(
    x: Value,
    leading: Sequence[Value],
    positions: Sequence[Value],
    filter: Filter | None = LINEAR,
    border: Border | None = None,
    combine: Fn = Fn.ADD,
) -> Value:
    """`x[*leading, :, *positions]`, with the channels last, for positions that need not be whole.

    The indices and positions broadcast together. Without a `border`, the outside is zero.
    """
    count, rank = len(positions), max(index.rank for index in (*leading, *positions))
    tap_axes = range(rank, rank + count)
    indices = {axis: index[(..., *[None] * count)] for axis, index in enumerate(leading)}
    weight, is_inside = ops.constant(1, x.dtype), ops.constant(True)
    for i, at in enumerate(positions):
        axis, own_taps = len(leading) + 1 + i, (..., *[None] * i, slice(None))
        spread = (*own_taps, *[None] * (count - 1 - i))
        if filter is None:
            index = ops.cast(Fn.ROUND_EVEN(at), INT64)[..., None][spread]
        else:
            index, factor = (part[spread] for part in filter.taps(at))
            weight = weight * factor
        if border is None:
            is_inside &= (index >= 0) & (index < x.shape[axis])
        indices[axis] = border.fold(index, x.shape[axis]) if border else index
    terms = ops.where(is_inside[..., None], ops.gather(x, indices) * weight[..., None], 0)
    return ops.reduce(terms, combine, tap_axes)


def sample_grid(
    x: Value, grid: Value, filter: Filter | None, padding_mode: str, *, align_corners: bool
) -> Value:
    """Sample channels-first images at a grid of (x, y, ...) coordinates from -1 to 1."""
    reflection = Border.REFLECT if align_corners else Border.SYMMETRIC
    borders = {"zeros": None, "border": Border.EDGE, "reflection": reflection}
    ensure(x.rank >= 3, f"{x.type} has no spatial axes")
    spatial, grid = x.shape[2:], widened(with_rank(grid, x.rank))
    grid = ops.conform(grid, (x.shape[0], *grid.shape[1:-1], len(spatial)))
    wide, positions = FLOAT64 if x.dtype.itemsize > 4 else grid.dtype, []
    for axis, length in enumerate(spatial):
        share = (grid[..., len(spatial) - 1 - axis] + 1) / 2
        at = share * (length - 1) if align_corners else share * length - 0.5
        positions.append(ops.cast(at, wide))
    images, border = (
        ops.iota(x.shape[0], rank=x.rank - 1),
        choose(borders, padding_mode, "padding_mode"),
    )
    y = sample(ops.cast(x, wide), [images], positions, filter, border)
    return ops.cast(ops.move_axis(y, -1, 1), x.dtype)


def _each_region(
    pool: Callable[[Value, Value, Value], Value], x: Value, boxes: Value, images: Value
) -> Value:
    """Stack `pool(image index, first corner, second corner)`, which bounds the memory used."""
    boxes = ops.conform(boxes, (*images.shape, 4))
    images = ops.as_index(images, x.shape[0], ops.Bounds.STRICT)

    def step(_: Sequence[Value], row: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        return [], [pool(row[0], row[1][:2], row[1][2:])]

    return ops.scan(step, [], [images, boxes], boxes.shape[0])[1][0]


def align_regions(
    x: Value,
    boxes: Value,
    images: Value,
    shape: tuple[int, int],
    *,
    samples: int = 0,
    min_size: float = -math.inf,
    combine: Fn = Fn.ADD,
) -> Value:
    """RoI align on NCHW images, for boxes of (top, left, bottom, right) in pixels.

    Each bin is the mean or the greatest term of `samples`² bilinear samples; by default there is
    about one sample for each pixel.
    """

    def pool(image: Value, start: Value, end: Value) -> Value:
        bin_size = Fn.MAX(end - start, min_size) / ops.constant(shape, x.dtype)
        adaptive = ops.cast(Fn.MAX(Fn.CEIL(bin_size), 0), INT64)
        grid = (samples, samples) if samples else ops.as_dims(adaptive)
        positions, is_near = [], ops.constant(True)
        for axis in (0, 1):
            bins = ops.cast(ops.iota(shape[axis], axis=axis, rank=4), x.dtype)
            within = ops.cast(ops.iota(grid[axis], axis=2 + axis, rank=4), x.dtype) + 0.5
            at = start[axis] + bins * bin_size[axis] + within * bin_size[axis] / grid[axis]
            is_near &= (at >= -1) & (at <= x.shape[2 + axis])
            positions.append(ops.clamp(at, 0, x.shape[2 + axis] - 1))
        values = sample(x, [image], positions, border=Border.EDGE, combine=combine)
        pooled = ops.reduce(ops.where(is_near[..., None], values, 0), combine, [2, 3])
        count = ops.as_value(grid[0] * grid[1], x.dtype)
        pooled = ops.where(count > 0, pooled / count if combine is Fn.ADD else pooled, 0)
        return ops.move_axis(pooled, 2, 0)

    return _each_region(pool, x, boxes, images)


def max_pool_regions(x: Value, boxes: Value, images: Value, shape: tuple[int, int]) -> Value:
    """RoI pooling on NCHW images, for boxes of whole pixels that include both corners."""

    def pool(image: Value, start: Value, end: Value) -> Value:
        bin_size = Fn.MAX(end - start + 1, 1) / ops.constant(shape, x.dtype)
        pooled, is_filled = ops.take(x, image, 0), ops.constant(True)
        for axis in (0, 1):  # each turn pools axis 1, and puts its bins last
            bins = ops.cast(ops.iota(shape[axis]), x.dtype)
            pixel = ops.cast(ops.iota(x.shape[2 + axis], rank=3), x.dtype) - start[axis]
            covers = pixel >= Fn.FLOOR(bins * bin_size[axis])
            covers &= pixel < Fn.CEIL((bins + 1) * bin_size[axis])
            pooled = ops.reduce(ops.where(covers, pooled[..., None], -math.inf), Fn.MAX, [1])
            is_filled = is_filled[..., None] & ops.reduce(covers, Fn.OR, [0, 1])
        return ops.where(is_filled, pooled, 0)

    return _each_region(pool, x, boxes, images)
