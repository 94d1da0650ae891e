"""Layer, RMS, group, instance and batch normalization.

The `native_` forms also return the mean and the inverse standard deviation.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ....errors import ModelError, ensure
from ....ir import Dim, Fn, Value, dims, ops
from ....library.normalization import in_channel_groups, moments, scaled_by_channel
from ....library.rules import plus, widened
from ..table import Dims, Site, aten
from .reductions import vector_norm


def _like(x: Value, *parameters: Value | None) -> list[Value | None]:
    return [None if each is None else ops.cast(each, x.dtype) for each in parameters]


def _statistics(x: Value, axes: Sequence[int], eps: float, *, keep: bool = False) -> list[Value]:
    mean, variance = moments(x, axes, keep=keep)
    return [mean, Fn.RSQRT(variance + eps)]


def _last_axes(x: Value, shape: Dims, weight: Value | None, eps: float, *, centered: bool) -> Value:
    ensure(len(shape) <= x.rank, f"a shape of {list(shape)} for {x.type}")
    x = ops.conform(widened(x), (*x.shape[: x.rank - len(shape)], *shape))
    y = ops.normalize(x, range(-len(shape), 0), eps, centered=centered)
    return y if weight is None else y * ops.cast(weight, y.dtype)


@aten("layer_norm", "native_layer_norm")
def layer_norm(
    x: Value,
    shape: Dims,
    *,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Sequence[Value]:
    y = _last_axes(x, shape, weight, eps, centered=True)
    return plus(y, *_like(y, bias)), *_statistics(x, range(-len(shape), 0), eps, keep=True)


@aten("rms_norm")
def rms_norm(
    x: Value, shape: Dims, *, weight: Value | None = None, eps: float | None = None
) -> Value:
    eps = float(np.finfo(np.result_type(widened(x).dtype, np.float32)).eps) if eps is None else eps
    return _last_axes(x, shape, weight, eps, centered=False)


@aten("group_norm")
def group_norm(
    x: Value,
    count: int,
    *,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Sequence[Value]:
    groups = in_channel_groups(widened(x), count)
    y = ops.reshape(ops.normalize(groups, range(2, groups.rank), eps), x.shape)
    return scaled_by_channel(y, *_like(y, weight, bias)), *_statistics(
        groups, range(2, groups.rank), eps
    )


@aten("native_group_norm")
def native_group_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    *,
    N: Dim,
    C: Dim,
    HxW: Dim,
    group: int,
    eps: float,
) -> Sequence[Value]:
    y, *statistics = group_norm(
        ops.reshape(x, (N, C, HxW)), group, weight=weight, bias=bias, eps=eps
    )
    return ops.reshape(y, x.shape), *statistics


def _by_own_statistics(
    x: Value,
    axes: Sequence[int],
    running: dict[str, Value | None],
    momentum: float,
    eps: float,
    site: Site,
) -> Value:
    """Normalize as in training, which also moves the running statistics."""
    mean, variance = moments(x, axes, keep=True)
    count = ops.as_value(dims.product(x.shape[axis] for axis in axes), mean.dtype)
    for (name, old), new in zip(
        running.items(), (mean, variance * count / (count - 1)), strict=True
    ):
        if old is not None:
            new = ops.mean(new, [0, *range(2, x.rank)])
            site.updates[name] = ops.cast(old, new.dtype) * (1 - momentum) + new * momentum
    return ops.normalize(widened(x), axes, eps)


@aten("batch_norm", "native_batch_norm", "_native_batch_norm_legit", "_batch_norm_with_update")
def batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    *,
    running_mean: Value | None = None,
    running_var: Value | None = None,
    training: bool = True,
    momentum: float,
    eps: float,
    cudnn_enabled: bool = True,
    site: Site,
) -> Sequence[Value]:
    empty, axes = ops.full([0], 0, x.dtype), [0, *range(2, x.rank)]
    if 0 in x.shape:
        return x, empty, empty, empty
    if training:
        running = {"running_mean": running_mean, "running_var": running_var}
        y = _by_own_statistics(x, axes, running, momentum, eps, site)
        return scaled_by_channel(y, *_like(y, weight, bias)), *_statistics(x, axes, eps), empty
    if running_mean is None or running_var is None:
        raise ModelError("it has no running statistics")
    scale = ops.constant(1, x.dtype) if weight is None else weight
    offset = ops.constant(0, x.dtype) if bias is None else bias
    return ops.batch_norm(x, scale, offset, running_mean, running_var, eps, 1), empty, empty, empty


@aten("_native_batch_norm_legit_no_training", "_batch_norm_no_update")
def frozen_batch_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    *,
    momentum: float,
    eps: float,
    site: Site,
) -> Sequence[Value]:
    return batch_norm(
        x,
        weight,
        bias,
        running_mean=mean,
        running_var=variance,
        training=False,
        momentum=momentum,
        eps=eps,
        site=site,
    )


@aten("instance_norm")
def instance_norm(
    x: Value,
    weight: Value | None,
    bias: Value | None,
    running_mean: Value | None,
    running_var: Value | None,
    *,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    cudnn_enabled: bool,
    site: Site,
) -> Value:
    if not use_input_stats and running_mean is not None and running_var is not None:
        return frozen_batch_norm(
            x, weight, bias, running_mean, running_var, momentum=momentum, eps=eps, site=site
        )[0]
    running = {"running_mean": running_mean, "running_var": running_var}
    y = _by_own_statistics(x, range(2, x.rank), running, momentum, eps, site)
    return scaled_by_channel(y, *_like(y, weight, bias))


@aten("_weight_norm", "_weight_norm_interface")
def weight_norm(direction: Value, size: Value, *, dim: int = 0) -> Sequence[Value]:
    """A `dim` of -1 stands for the norm of the whole tensor."""
    kept = () if dim == -1 else ops.normalize_axes([dim], direction.rank)
    norms = vector_norm(
        direction, 2, [a for a in range(direction.rank) if a not in kept], keep=True
    )
    return widened(direction) * (ops.cast(size, norms.dtype) / norms), norms
