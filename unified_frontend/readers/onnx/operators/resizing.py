"""Resize and Upsample."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from ....errors import ensure
from ....ir import Dim, Fn, Value, contents, dims, ops, types
from ....library import resize
from ..table import Floats, Ints, choose, one_size, operator


def _half_pixel_symmetric(axis: resize.Axis) -> Value:
    assert axis.scale is not None
    covered = ops.as_value(axis.count, axis.scale.dtype) / (axis.scale * axis.length)
    offset = ops.cast((1 - covered) * axis.length / 2, types.FLOAT64)
    wide = replace(axis, scale=ops.cast(axis.scale, types.FLOAT64))  # ONNX Runtime's precisions
    return ops.cast(offset + wide.to_input(wide.index + 0.5) - 0.5, axis.scale.dtype)


def _cropped(axis: resize.Axis, start: Value, end: Value) -> Value:
    last = axis.length - 1
    spread = start * last + replace(axis, align_corners=True).to_input(axis.index * (end - start))
    return ops.where(ops.sizes(axis.count) > 1, spread, (start + end) * 0.5 * last)


def _rounded(at: Value, *, ties_up: bool) -> Value:
    """Round as ONNX Runtime does, for which a position within 1e-6 of a tie is a tie."""
    below = Fn.FLOOR(at)
    excess = at - below - 0.5
    return ops.where(excess >= -1e-6 if ties_up else excess > 1e-6, below + 1, below)


_TRANSFORMATIONS: dict[str, Callable[[resize.Axis], Value] | None] = {
    "asymmetric": lambda axis: axis.positions(),
    "align_corners": lambda axis: replace(axis, align_corners=True).positions(),
    "half_pixel": lambda axis: axis.positions(half_pixel=True),
    "half_pixel_symmetric": _half_pixel_symmetric,
    "pytorch_half_pixel": lambda axis: ops.where(
        ops.sizes(axis.count) > 1, axis.positions(half_pixel=True), 0
    ),
    "tf_half_pixel_for_nn": lambda axis: axis.to_input(axis.index + 0.5),
    "tf_crop_and_resize": None,  # it needs a region
}
_ROUNDINGS: dict[str, Callable[[Value, Value], Value]] = {
    "round_prefer_floor": lambda at, scale: _rounded(at, ties_up=False),
    "round_prefer_ceil": lambda at, scale: _rounded(at, ties_up=True),
    "floor": lambda at, scale: Fn.FLOOR(at),
    "ceil": lambda at, scale: Fn.CEIL(at),
    # Before opset 11 the standard is silent, and this is what ONNX Runtime does.
    "simple": lambda at, scale: ops.where(scale < 1, Fn.CEIL(at), Fn.FLOOR(at)),
}
_ASPECT_POLICIES = {"stretch": None, "not_larger": Fn.MIN, "not_smaller": Fn.MAX}


def _scaled(length: Dim, scale: Value) -> Dim:
    """The resized length. For a simple fraction it stays an expression in `length`."""
    if (known := contents(scale)) is not None:
        ensure(0 < known < 2**31, f"a scale of {known}")
        numerator, denominator = float(known).as_integer_ratio()
        if denominator <= 256:
            return length * numerator // denominator
    ops.check((scale > 0) & (scale < 2**31), "a scale is out of range")
    return one_size(ops.cast(scale * length, np.int64))


def _targets(
    lengths: list[Dim], scales: Value | None, sizes: Value | None, policy: str
) -> list[tuple[Dim, Value]]:
    """The new length and the float32 scale of each axis."""
    given = [x for x in (scales, sizes) if x is not None and x.shape != (0,)]
    ensure(len(given) == 1, "it needs either scales or sizes")
    target = ops.conform(given[0], [len(lengths)])
    if given[0] is scales:
        factors = [ops.cast(target[i], np.float32) for i in range(len(lengths))]
        return [(_scaled(n, factor), factor) for n, factor in zip(lengths, factors, strict=True)]
    counts = ops.as_dims(target)
    pairs = zip(counts, lengths, strict=True)
    factors = [
        ops.constant(1, np.float32) if m == n else ops.as_value(m, np.float32) / n for m, n in pairs
    ]
    if pick := choose(_ASPECT_POLICIES, policy, "keep_aspect_ratio_policy"):
        factor = reduce(pick, factors)
        return [(one_size(ops.cast(factor * n + 0.5, np.int64)), factor) for n in lengths]
    return list(zip(counts, factors, strict=True))


@operator("Resize", since=11)
def resize_axes(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    mode: str = "nearest",
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    keep_aspect_ratio_policy: str = "stretch",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Value:
    filters = {"nearest": None, "linear": resize.LINEAR, "cubic": resize.cubic(cubic_coeff_a)}
    filter = choose(filters, mode, "mode")
    rounding = choose(_ROUNDINGS, nearest_mode, "nearest_mode")
    locate = choose(
        _TRANSFORMATIONS, coordinate_transformation_mode, "coordinate_transformation_mode"
    )
    crops = locate is None
    axes = ops.normalize_axes(axes or range(x.rank), x.rank)
    targets = _targets([x.shape[a] for a in axes], scales, sizes, keep_aspect_ratio_policy)
    real = types.FLOAT64 if x.dtype == types.FLOAT64 else types.FLOAT32
    if not crops or roi is None or roi.shape == (0,):
        roi = ops.constant([0] * len(axes) + [1] * len(axes))
    region = ops.cast(ops.conform(roi, [2 * len(axes)]), real)

    y, is_outside = ops.cast(x, real) if filter else x, ops.constant(False)
    for i, (axis, (count, scale)) in enumerate(zip(axes, targets, strict=True)):
        length = x.shape[axis]
        if count == length and contents(scale) == 1 and not crops:
            continue
        ops.require_at_least(length, dims.minimum(count, 1), "an empty axis cannot grow")
        resized = resize.Axis(length, count, ops.cast(scale, real))
        at = locate(resized) if locate else _cropped(resized, region[i], region[len(axes) + i])
        if crops:
            is_outside |= ((at < 0) | (at > length - 1))[(..., *[None] * (x.rank - 1 - axis))]
        if filter is None:
            y = resize.nearest(y, axis, rounding(at, scale))
        else:
            stretch = Fn.MAX(1 / ops.cast(scale, real), 1) if antialias else None
            filtered = resize.interpolate(
                y, axis, at, filter, stretch=stretch, exclude_outside=bool(exclude_outside)
            )
            if contents(scale) is None and not crops:  # a weight of 0 would spread an infinity
                is_kept = Fn.EQ(scale, 1) & Fn.EQ(ops.sizes(count), length)
                filtered = ops.where(is_kept, resize.nearest(y, axis, resized.index), filtered)
            y = filtered
    y = Fn.ROUND_EVEN(y) if filter and not types.is_float(x.dtype) else y
    outside = ops.cast(ops.constant(extrapolation_value), x.dtype)
    return ops.where(is_outside, outside, ops.cast(y, x.dtype))


@operator("Resize")
@operator("Upsample", since=9)
def upsample(x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    return resize_axes(
        x,
        scales=scales,
        mode="linear" if mode == "bilinear" else mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="simple",
    )


@operator("Upsample")
def upsample_by_attribute(x: Value, *, scales: Floats, mode: str = "nearest") -> Value:
    return upsample(x, ops.constant(scales, np.float32), mode=mode)
