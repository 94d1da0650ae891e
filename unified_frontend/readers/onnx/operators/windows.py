"""Convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ....errors import ensure
from ....ir import Dim, Fn, Shape, Value, Window, dims, ops
from ....library.rules import delegate
from ....library.windows import from_columns, max_with_places
from ..table import Ints, Site, choose, halves, operator, widened

_PADS_SAME = {"": False, "NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}


def spatial_shape(x: Value) -> Shape:
    ensure(x.rank >= 3, f"{x.type} has no spatial axes")
    return x.shape[2:]


def padded_window(sizes: Sequence[Dim], strides: Ints, dilations: Ints, pads: Ints) -> Window:
    low, high = halves(pads)
    return Window.of(sizes, strides, dilations, low=low, high=high)


def sliding_window(
    x: Value,
    *,
    kernel_shape: Shape,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
) -> Window:
    """The attributes that convolutions and pools share."""
    window = padded_window(kernel_shape, strides, dilations, () if auto_pad == "VALID" else pads)
    if choose(_PADS_SAME, auto_pad, "auto_pad"):
        return window.same(spatial_shape(x), lower=auto_pad == "SAME_LOWER")
    return window


def with_bias(y: Value, bias: Value | None) -> Value:
    return y if bias is None else y + ops.per_channel(bias, y, 1)


def kernel_sizes(kernel: Value, kernel_shape: Ints) -> Shape:
    return kernel_shape or spatial_shape(kernel)


@operator("Conv")
def conv(
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    **attributes: Any,
) -> Value:
    sizes = kernel_sizes(kernel, kernel_shape)
    window = delegate(sliding_window, x, kernel_shape=sizes, **attributes)
    for count in window.output_shape(spatial_shape(x)):
        if not dims.is_static(count):  # ONNX Runtime fails too, and exporters' formulas rely on it.
            ops.require_at_least(count, 1, f"{x.type} is too small for the kernel")
    return with_bias(
        ops.conv(x, kernel, window, ops.ConvLayout.channels_first(x.rank), group), bias
    )


@operator("ConvTranspose")
def conv_transpose(
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints = (),
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
    auto_pad: str = "NOTSET",
    output_padding: Ints = (),
    output_shape: Ints = (),
) -> Value:
    spatial, is_same = spatial_shape(x), choose(_PADS_SAME, auto_pad, "auto_pad")
    pads = () if output_shape or is_same or auto_pad == "VALID" else pads
    forward = padded_window(kernel_sizes(kernel, kernel_shape), strides, dilations, pads)
    window = forward.transposed(output_padding)
    if output_shape or is_same:
        wanted = output_shape[-len(spatial) :] or [n * a.stride for a, n in forward.over(spatial)]
        window = _trimmed(window, spatial, wanted, lower=auto_pad != "SAME_UPPER")
    layout = ops.ConvLayout.channels_first(x.rank)
    return with_bias(ops.conv_transpose(x, kernel, window, layout, group), bias)


def _trimmed(window: Window, shape: Shape, wanted: Sequence[Dim], *, lower: bool) -> Window:
    """Fit the output shape: crop any excess from both ends, or else pad at the end."""
    ensure(len(wanted) == len(shape), f"an output shape of {len(wanted)} axes")
    axes = (
        replace(axis, low=axis.low - (dims.maximum(axis.positions(length) - count, 0) + lower) // 2)
        for (axis, length), count in zip(window.over(shape), wanted, strict=True)
    )
    return Window(tuple(axes)).cropped_to(shape, wanted)


def pool_windows(x: Value, ceil_mode: int, attributes: dict[str, Any]) -> tuple[Window, Window]:
    """The window over all axes, and the same with only the padding that the attributes give."""
    window = padded = delegate(sliding_window, x, **attributes)
    shape = spatial_shape(x)
    ensure(len(window) == len(shape), f"a window of {len(window)} axes on {x.type}")
    if not _PADS_SAME[attributes.get("auto_pad", "")]:
        window = padded.ceil(shape) if ceil_mode else padded.truncated(shape)
    for axis, given, length in zip(window, padded, shape, strict=True):
        if axis != given and not ceil_mode:
            ops.require_at_least(length, 1, "a pool's input is empty")
    return window.embedded(x.rank, 2), padded.embedded(x.rank, 2)


@operator("AveragePool")
def average_pool_of_whole_windows(
    x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Any
) -> Value:
    """Pool as ONNX Runtime does before opset 19, counting all of an overhanging window."""
    if ceil_mode or not count_include_pad:
        return average_pool(
            x, ceil_mode=ceil_mode, count_include_pad=count_include_pad, **attributes
        )
    window, _ = pool_windows(x, ceil_mode, attributes)
    return ops.average_window(x, window, window)


@operator("AveragePool", since=19)
def average_pool(
    x: Value, *, ceil_mode: int = 0, count_include_pad: int = 0, **attributes: Any
) -> Value:
    """The standard also counts the padding that `ceil_mode` adds. PyTorch does not, nor does ONNX
    Runtime, and exported models rely on that. So it counts only in a dilated pool, which PyTorch
    cannot write.
    """
    window, padded = pool_windows(x, ceil_mode, attributes)
    counted = window if ceil_mode and any(a.extent != a.size for a in window) else padded
    return ops.average_window(x, window, counted if count_include_pad else None)


@operator("LpPool")
def lp_pool(x: Value, *, p: int = 2, ceil_mode: int = 0, **attributes: Any) -> Value:
    window, _ = pool_windows(x, ceil_mode, attributes)
    return _root(ops.reduce_window(Fn.ABS(widened(x)) ** p, Fn.ADD, window), p, x)


def _root(total: Value, p: int, x: Value) -> Value:
    ensure(p > 0, "p must be positive")
    return ops.cast(Fn.SQRT(total) if p == 2 else total ** (1 / p), x.dtype)


@operator("MaxPool")
def max_pool(
    x: Value, *, ceil_mode: int = 0, storage_order: int = 0, site: Site, **attributes: Any
) -> Sequence[Value]:
    window, _ = pool_windows(x, ceil_mode, attributes)
    if site.output_count == 1:
        return [ops.reduce_window(x, Fn.MAX, window)]
    spatial = range(2, x.rank)
    order = (0, 1, *choose({0: spatial, 1: spatial[::-1]}, storage_order, "storage_order"))
    places = ops.transpose(ops.reshape(ops.iota(x.type.size), ops.by_role(x.shape, order)), order)

    return max_with_places(x, places, window)


@operator("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Ints,
    strides: Ints = (),
    pads: Ints = (),
) -> Value:
    window = padded_window(kernel_shape, strides, (), pads).transposed()
    shape = x.shape[:2] + window.output_shape(spatial_shape(x))
    shape = shape if output_shape is None else ops.as_dims(output_shape)
    zeros = ops.full([dims.product(shape)], 0, x.dtype)
    return ops.reshape(ops.scatter(zeros, {0: indices}, x, bounds=ops.Bounds.STRICT), shape)


@operator("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return ops.mean(x, range(2, x.rank), keep=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return ops.reduce(x, Fn.MAX, range(2, x.rank), keep=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return _root(ops.reduce(Fn.ABS(widened(x)) ** p, Fn.ADD, range(2, x.rank), keep=True), p, x)


@operator("Col2Im")
def columns_to_image(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    strides: Ints = (),
    dilations: Ints = (),
    pads: Ints = (),
) -> Value:
    image, block = ops.as_dims(image_shape), ops.as_dims(block_shape)
    window = padded_window(block, strides, dilations, pads)
    return from_columns(x, window, image)
