"""Normalizations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....errors import ensure
from ....ir import Fn, Value, dims, ops, types
from ....library.normalization import in_channel_groups, moments, scaled_by_channel
from ....library.rules import delegate
from ..table import Ints, Site, choose, operator, plus, widened
from ..tensors import element_type


@operator("BatchNormalization")
def batch_normalization_by_output_count(
    x: Value, *parameters: Value, site: Site, **attributes: Any
) -> Sequence[Value]:
    """Normalize as before opset 14, where a node with several outputs is in training mode."""
    attributes = {"training_mode": int(site.output_count > 1)} | attributes
    return delegate(batch_normalization, x, *parameters, **attributes)


@operator("BatchNormalization", since=14)
def batch_normalization(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Sequence[Value]:
    """Training uses the batch's own statistics.

    It also gives the new running ones, and then the batch's mean and inverse standard deviation.
    """
    shape, given = x.shape, (mean, variance)
    if not spatial or x.rank < 2:  # each element of a sample is a channel
        x = ops.reshape(x, (*x.shape[:1], dims.product(x.shape[1:])))
        scale, offset, mean, variance = (ops.reshape(v, [-1]) for v in (scale, offset, *given))
    if not training_mode:
        return [ops.reshape(ops.batch_norm(x, scale, offset, mean, variance, epsilon, 1), shape)]
    wide, axes = widened(x), [0, *range(2, x.rank)]
    scale, offset = ops.cast(scale, wide.dtype), ops.cast(offset, wide.dtype)
    y = scaled_by_channel(ops.normalize(wide, axes, epsilon), scale, offset)
    own = moments(wide, axes)
    running = (
        ops.cast(old, wide.dtype) * momentum + ops.reshape(new, old.shape) * (1 - momentum)
        for old, new in zip(given, own, strict=True)
    )
    statistics = (*running, own[0], Fn.RSQRT(own[1] + epsilon))
    return [
        ops.reshape(ops.cast(y, x.dtype), shape),
        *(ops.cast(v, mean.dtype) for v in statistics),
    ]


def _standardized(x: Value, axes: Sequence[int], epsilon: float | None) -> Value:
    """Standardize over these axes. Without an epsilon, only the mean is removed."""
    y = widened(x) - ops.mean(widened(x), axes, keep=True)
    if epsilon is not None:
        y = y / (Fn.SQRT(ops.mean(y * y, axes, keep=True)) + epsilon)
    return ops.cast(y, x.dtype)


@operator("MeanVarianceNormalization")
def early_mean_variance_normalization(
    x: Value, *, across_channels: int = 0, normalize_variance: int = 1
) -> Value:
    axes = [axis for axis in range(min(x.rank, 4)) if across_channels or axis != 1]
    return _standardized(x, axes, 0.0 if normalize_variance else None)


@operator("MeanVarianceNormalization", since=9)
def mean_variance_normalization(
    x: Value, *, axes: Ints | None = None, epsilon: float = 1e-9
) -> Value:
    """Older function bodies subtract two squares, which cancel if the mean is large."""
    axes = tuple(axis for axis in (0, 2, 3) if axis < x.rank) if axes is None else axes
    return _standardized(x, axes or range(x.rank), epsilon)


def _normalized(
    x: Value, axes: Sequence[int], epsilon: float, stash_type: int, *, centered: bool = True
) -> Value:
    """Normalize in float32 at the least, so that `stash_type` matters only when it is wider."""
    wide = ops.cast(x, types.FLOAT64) if element_type(stash_type) == types.FLOAT64 else x
    return ops.cast(ops.normalize(wide, axes, epsilon, centered=centered), x.dtype)


@operator("InstanceNormalization")
def instance_normalization(
    x: Value, scale: Value, offset: Value, *, epsilon: float = 1e-5
) -> Value:
    return scaled_by_channel(ops.normalize(x, range(2, x.rank), epsilon), scale, offset)


def _flat(x: Value) -> Value:
    """The standard's function body takes a scale of any shape, such as `[channels, 1, 1]`."""
    return ops.reshape(x, [x.type.size])


@operator("GroupNormalization", since=21)
def group_normalization(
    x: Value,
    scale: Value,
    offset: Value,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Value:
    groups = in_channel_groups(x, num_groups)
    normalized = _normalized(groups, range(2, groups.rank), epsilon, stash_type)
    return scaled_by_channel(ops.reshape(normalized, x.shape), _flat(scale), _flat(offset))


@operator("GroupNormalization")
def group_normalization_scaled_by_group(
    x: Value, scale: Value, offset: Value, *, num_groups: int, epsilon: float = 1e-5
) -> Value:
    ensure(x.rank >= 2 and num_groups > 0, f"{num_groups} groups in {x.type}")
    scale, offset = (
        v if v.type.size == 1 else ops.repeat(_flat(v), x.shape[1] // num_groups, 0)
        for v in (scale, offset)
    )
    return group_normalization(x, scale, offset, num_groups=num_groups, epsilon=epsilon)


def _inverse_deviation(x: Value, axes: Sequence[int], epsilon: float) -> Value:
    return Fn.RSQRT(ops.mean(x * x, axes, keep=True) + epsilon)


@operator("LayerNormalization")
def layer_normalization(
    x: Value,
    scale: Value,
    offset: Value | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Value, Value, Value]:
    axes = range(ops.normalize_axis(axis, x.rank), x.rank)
    y = plus(_normalized(x, axes, epsilon, stash_type) * scale, offset)
    mean, stash = ops.mean(widened(x), axes, keep=True), element_type(stash_type)
    inverse = _inverse_deviation(widened(x) - mean, axes, epsilon)
    return y, ops.cast(mean, stash), ops.cast(inverse, stash)


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_normalization(
    x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Value, Value]:
    """The second name is ONNX Runtime's, and only it has the second output."""
    axes = range(ops.normalize_axis(axis, x.rank), x.rank)
    y = ops.cast(_normalized(x, axes, epsilon, stash_type, centered=False), scale.dtype) * scale
    return y, ops.cast(_inverse_deviation(widened(x), axes, epsilon), element_type(stash_type))


@operator("LpNormalization")
def lp_normalization(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    total = ops.reduce(Fn.ABS(widened(x)) ** p, Fn.ADD, [axis], keep=True)
    norm = choose({1: total, 2: Fn.SQRT(total)}, p, "p")
    return ops.cast(ops.where(Fn.EQ(norm, 0), 0, widened(x) / norm), x.dtype)


@operator("LRN")
def local_response_normalization(
    x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    ensure(size > 0, f"a size of {size}")
    return ops.local_response_norm(x, 1, size, alpha / size, beta, bias)
