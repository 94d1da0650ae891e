"""Sampling images, and regions and boxes in them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ....errors import ensure
from ....ir import Fn, Value, dims, ops, types
from ....library import boxes, resize, sampling, selection
from ....library.rules import delegate
from ....library.windows import window_places
from ..table import Ints, choose, one_size, operator, widened, with_rank
from .windows import conv, kernel_sizes, sliding_window, spatial_shape


@operator("GridSample", "com.microsoft.GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Value:
    filters = {"nearest": sampling.NEAREST, "linear": resize.LINEAR, "cubic": resize.cubic()}
    return sampling.sample_grid(
        x,
        grid,
        choose(filters, mode.removeprefix("bi"), "mode"),
        padding_mode,
        align_corners=bool(align_corners),
    )


@operator("AffineGrid")
def affine_grid(theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    sizes = ops.as_dims(size)
    ensure(len(sizes) > 2, f"{list(sizes)} has no spatial axes")
    batch, _, *spatial = sizes
    count = len(spatial)
    matrix = widened(ops.conform(theta, (batch, count, count + 1)))[(slice(None), *[None] * count)]
    grid = matrix[..., count]
    for axis, length in enumerate(spatial):
        twice = ops.cast(ops.iota(length, axis=axis, rank=count + 1) * 2, grid.dtype)
        share = twice / dims.maximum(length - 1, 1) if align_corners else (twice + 1) / length
        grid = grid + matrix[..., count - 1 - axis] * (share - 1)
    return ops.cast(grid, theta.dtype)


@operator("DeformConv")
def deformable_conv(
    x: Value,
    kernel: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Ints = (),
    **attributes: Any,
) -> Value:
    """Sample what each window covers, as channels, and then it is a convolution of size 1."""
    sizes, spatial = kernel_sizes(with_rank(kernel, x.rank), kernel_shape), spatial_shape(x)
    window = delegate(sliding_window, x, kernel_shape=sizes, **attributes)
    (batch, channels), output = x.shape[:2], window.output_shape(spatial)
    ensure(offset_group > 0, "offset_group must be positive")
    images = ops.reshape(widened(x), (batch * offset_group, channels // offset_group, *spatial))
    places = (images.shape[0], *sizes, *output)
    shifts = ops.reshape(widened(offsets), (images.shape[0], *sizes, len(spatial), *output))
    positions = [
        ops.cast(place, images.dtype) + ops.move_axis(shifts, 1 + len(sizes), 0)[axis]
        for axis, place in enumerate(window_places(window, spatial))
    ]
    covered = sampling.sample(images, [ops.iota(places[0], rank=len(places))], positions)
    if mask is not None:
        covered = covered * ops.reshape(widened(mask), (*places, 1))
    columns = ops.reshape(
        ops.move_axis(covered, -1, 1), (batch, channels * math.prod(sizes), *output)
    )
    flat = ops.reshape(
        kernel, (kernel.shape[0], kernel.shape[1] * math.prod(sizes), *[1] * len(sizes))
    )
    return conv(ops.cast(columns, x.dtype), flat, bias, group=group)


def _corners_by_row(corners: Value) -> Value:
    """Reorder (left, top, right, bottom) to (top, left, bottom, right)."""
    corners = ops.conform(corners, (with_rank(corners, 2).shape[0], 4))
    return ops.take(widened(corners), ops.constant([1, 0, 3, 2]), 1)


@operator("RoiAlign", since=16)
def roi_align(
    x: Value,
    rois: Value,
    images: Value,
    *,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    coordinate_transformation_mode: str = "half_pixel",
) -> Value:
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0.0}
    shift = choose(shifts, coordinate_transformation_mode, "coordinate_transformation_mode")
    y = sampling.align_regions(
        widened(with_rank(x, 4)),
        _corners_by_row(rois) * spatial_scale - shift,
        images,
        (output_height, output_width),
        samples=sampling_ratio,
        min_size=-math.inf if shift else 1,
        combine=choose({"avg": Fn.ADD, "max": Fn.MAX}, mode, "mode"),
    )
    return ops.cast(y, x.dtype)


@operator("RoiAlign")
def roi_align_unshifted(x: Value, rois: Value, images: Value, **attributes: Any) -> Value:
    defaults = {"coordinate_transformation_mode": "output_half_pixel"}
    return delegate(roi_align, x, rois, images, **defaults | attributes)


@operator("MaxRoiPool")
def max_roi_pool(x: Value, rois: Value, *, pooled_shape: Ints, spatial_scale: float = 1.0) -> Value:
    ensure(len(pooled_shape) == 2, "pooled_shape needs two sizes")
    corners = Fn.ROUND_AWAY(_corners_by_row(with_rank(rois, 2)[:, 1:]) * spatial_scale)
    images, (height, width) = ops.cast(rois[:, 0], np.int64), pooled_shape
    y = sampling.max_pool_regions(widened(with_rank(x, 4)), corners, images, (height, width))
    return ops.cast(y, x.dtype)


@operator("NonMaxSuppression")
def non_max_suppression(
    candidates: Value,
    scores: Value,
    limit: Value | None = None,
    max_overlap: Value | None = None,
    min_score: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    if choose({0: False, 1: True}, center_point_box, "center_point_box"):
        candidates = boxes.from_centers(candidates[..., :2], candidates[..., 2:])
    most = ops.clamp(
        ops.as_scalar(0 if limit is None else limit, np.int64), 0, with_rank(scores, 3).shape[2]
    )
    ensure(types.is_float(scores.dtype), f"scores of {scores.type}")
    kept = boxes.non_max_suppression(
        candidates,
        scores,
        one_size(most),
        ops.as_scalar(0 if max_overlap is None else max_overlap, scores.dtype),
        ops.as_scalar(-math.inf if min_score is None else min_score, scores.dtype),
    ).indices
    places = selection.nonzero(kept >= 0)
    chosen = ops.gather_nd(kept, places, ops.Bounds.LENIENT)
    return ops.concat([places[:, :2], chosen[:, None]], 1)
