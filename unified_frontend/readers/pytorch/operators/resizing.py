"""Resizing images, and sampling them on a grid."""

from __future__ import annotations

from collections.abc import Sequence

from ....errors import UnsupportedError, ensure
from ....ir import Dim, DType, Fn, Value, ops, types
from ....library import resize, sampling
from ....library.rules import Rule, choose, refuse_attributes, widened, with_rank
from .. import scalars
from ..table import Dims, aten, per_axis

_SCALES = {1: ["scales"], 2: ["scales_h", "scales_w"], 3: ["scales_d", "scales_h", "scales_w"]}


def _step(axis: resize.Axis, factor: float | None, dtype: DType) -> Value:
    """How far apart two elements of the result are in the input. PyTorch multiplies by this."""
    if factor and not axis.align_corners:
        return ops.constant(1 / factor, dtype)
    span, steps = axis.step
    return ops.as_value(span, dtype) / ops.as_value(steps, dtype)


def _resized(x: Value, dim: int, axis: resize.Axis, factor: float | None, mode: str) -> Value:
    dtype = types.FLOAT64 if x.dtype == types.FLOAT64 and "nearest" not in mode else types.FLOAT32
    index, step = ops.cast(ops.iota(axis.count), dtype), _step(axis, factor, dtype)
    if "nearest" in mode:
        return resize.nearest(x, dim, Fn.FLOOR((index + 0.5 if "exact" in mode else index) * step))
    if not types.is_float(x.dtype):
        raise UnsupportedError(f"interpolating {x.dtype.name}, which PyTorch does in fixed point")
    centers = (index + 0.5) * step - 0.5
    if mode.endswith("_aa"):
        filter = resize.cubic(-0.5) if "cubic" in mode else resize.LINEAR
        return resize.interpolate(
            x, dim, centers, filter, stretch=Fn.MAX(step, 1), exclude_outside=True
        )
    at = index * step if axis.align_corners else centers
    return resize.interpolate(x, dim, at, resize.cubic() if "cubic" in mode else resize.LINEAR)


def _upsample(rank: int, mode: str) -> Rule:
    def rule(
        x: Value,
        output_size: Dims | None,
        *,
        align_corners: bool = False,
        scale_factors: Sequence[float] | None = None,
        **scales: float,
    ) -> Value:
        refuse_attributes(scales.keys() - _SCALES[rank])
        factors: Sequence[float | None] = scale_factors or [*map(scales.get, _SCALES[rank])]
        ensure(len(factors) == rank and (output_size or scale_factors), "it has no output size")
        lengths, y = with_rank(x, rank + 2).shape[2:], widened(x)
        counts = (
            per_axis(output_size, rank)
            if output_size
            else map(_scaled, lengths, scale_factors or ())
        )
        for dim, (length, count, factor) in enumerate(
            zip(lengths, counts, factors, strict=True), 2
        ):
            is_same = length == count and (factor in (None, 1) or "cubic" not in mode)
            if not is_same:
                y = _resized(y, dim, resize.Axis(length, count, None, align_corners), factor, mode)
        return y

    return rule


def _scaled(length: Dim, factor: float) -> Dim:
    return scalars.as_dim(scalars.OPERATIONS["floor"](scalars.OPERATIONS["mul"](length, factor)))


for _rank, _linear in enumerate(("linear", "bilinear", "trilinear"), 1):
    aten(f"upsample_nearest{_rank}d")(_upsample(_rank, "nearest"))
    aten(f"_upsample_nearest_exact{_rank}d")(_upsample(_rank, "nearest_exact"))
    aten(f"upsample_{_linear}{_rank}d")(_upsample(_rank, "linear"))
aten("upsample_bicubic2d")(_upsample(2, "cubic"))
aten("_upsample_bilinear2d_aa")(_upsample(2, "linear_aa"))
aten("_upsample_bicubic2d_aa")(_upsample(2, "cubic_aa"))


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sample(x: Value, grid: Value, mode: int, padding_mode: int, align_corners: bool) -> Value:
    filter = choose({0: resize.LINEAR, 1: sampling.NEAREST, 2: resize.cubic()}, mode, "mode")
    border = choose({0: "zeros", 1: "border", 2: "reflection"}, padding_mode, "padding_mode")
    return sampling.sample_grid(x, grid, filter, border, align_corners=align_corners)
