"""Convolutions and pools. Their input may lack the batch axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....errors import ensure
from ....ir import Dim, Fn, Value, Window, dims, ops
from ....library.normalization import scaled_by_channel
from ....library.rules import Rule, call, choose, widened, with_rank
from ....library.windows import from_columns, max_with_places, window_places
from ..table import Dims, Site, aten, fixed, per_axis


def _window(sizes: Dims, stride: Dims, padding: Dims, dilation: Dims) -> Window:
    rank = len(sizes)
    low = per_axis(padding, rank)
    return Window.of(sizes, fixed(stride, rank), fixed(dilation, rank), low=low, high=low)


@aten("convolution", "conv1d", "conv2d", "conv3d")
def convolution(
    x: Value,
    kernel: Value,
    *,
    bias: Value | None = None,
    stride: Dims = (1,),
    padding: Dims | str = (0,),
    dilation: Dims = (1,),
    transposed: bool = False,
    output_padding: Dims = (0,),
    groups: int = 1,
    site: Site,
) -> Value:
    ensure(kernel.rank >= 3, f"the kernel {kernel.type} has no spatial axes")
    is_batched, layout = x.rank == kernel.rank, ops.ConvLayout.channels_first(kernel.rank)
    x, kernel = site.promoted(x if is_batched else x[None]), site.promoted(kernel)
    window = _window(
        kernel.shape[2:], stride, [0] if isinstance(padding, str) else padding, dilation
    )
    if isinstance(padding, str) and choose({"same": True, "valid": False}, padding, "padding"):
        window = window.same(x.shape[2:])
    if transposed:
        window = window.transposed(per_axis(output_padding, len(window)))
    else:
        for count in window.output_shape(x.shape[2:]):
            ops.require_at_least(count, 1, f"{x.type} is too small for the kernel")
    y = (ops.conv_transpose if transposed else ops.conv)(x, kernel, window, layout, groups)
    y = scaled_by_channel(y, None, None if bias is None else site.promoted(bias))
    return y if is_batched else y[0]


@aten("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def transposed_convolution(x: Value, kernel: Value, *, site: Site, **attributes: Any) -> Value:
    return call(convolution, [x, kernel], attributes | {"transposed": True}, site)


def _spatial(x: Value, rank: int) -> tuple[Dim, ...]:
    return with_rank(x, rank + 1, rank + 2).shape[-rank:]


def _pool_windows(
    x: Value, rank: int, sizes: Dims, stride: Dims, padding: Dims, dilation: Dims, ceil_mode: bool
) -> tuple[Window, Window]:
    """The window over all axes, and the same without the padding that `ceil_mode` adds."""
    padded = _window(per_axis(sizes, rank), stride or sizes, padding, dilation)
    window = padded.ceil(_spatial(x, rank)) if ceil_mode else padded
    for count in window.output_shape(_spatial(x, rank)):
        ops.require_at_least(count, 1, f"{x.type} is too small for the window")
    return window.embedded(x.rank, x.rank - rank), padded.embedded(x.rank, x.rank - rank)


def _places(x: Value, rank: int) -> Value:
    """The position of each element in its own channel."""
    spatial = _spatial(x, rank)
    return ops.expand(ops.reshape(ops.iota(dims.product(spatial)), spatial), x.shape)


def _max_pool(rank: int) -> Rule:
    def rule(
        x: Value,
        sizes: Dims,
        *,
        stride: Dims = (),
        padding: Dims = (0,),
        dilation: Dims = (1,),
        ceil_mode: bool = False,
    ) -> Sequence[Value]:
        window, _ = _pool_windows(x, rank, sizes, stride, padding, dilation, ceil_mode)
        return ops.reduce_window(x, Fn.MAX, window), max_with_places(x, _places(x, rank), window)[1]

    return rule


def _average_pool(rank: int) -> Rule:
    def rule(
        x: Value,
        sizes: Dims,
        *,
        stride: Dims = (),
        padding: Dims = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Value:
        window, padded = _pool_windows(x, rank, sizes, stride, padding, [1], ceil_mode)
        if divisor_override is not None:
            return ops.reduce_window(widened(x), Fn.ADD, window) / divisor_override
        return ops.average_window(x, window, padded if count_include_pad else None)

    return rule


def _bins(length: Dim, count: Dim) -> tuple[Value, Value]:
    """For each bin of an adaptive pool, a row of positions, and which of them lie inside it."""
    place = ops.iota(count, rank=2)
    start, end = place * length / count, ((place + 1) * length + (count - 1)) / count
    taps = start + ops.iota(dims.minimum(length // dims.maximum(count, 1) + 2, length))
    return Fn.MIN(taps, end - 1), taps < end


def _adaptive_average_pool(rank: int) -> Rule:
    def rule(x: Value, output_size: Dims) -> Value:
        pairs = list(zip(_spatial(x, rank), per_axis(output_size, rank), strict=True))
        if all(count == 1 for _, count in pairs):
            return ops.mean(x, range(-rank, 0), keep=True)
        if all(dims.is_static(n, count) and n and count and n % count == 0 for n, count in pairs):
            sizes = dims.as_ints(n // count for n, count in pairs)
            return ops.average_window(x, Window.of(sizes, sizes).embedded(x.rank, x.rank - rank))
        y = widened(x)
        for axis, (length, count) in enumerate(pairs, x.rank - rank):
            taps, is_inside = _bins(length, count)
            is_inside = is_inside[(..., *[None] * (x.rank - 1 - axis))]
            total = ops.reduce(ops.where(is_inside, ops.take(y, taps, axis), 0), Fn.ADD, [axis + 1])
            y = total / ops.reduce(ops.cast(is_inside, y.dtype), Fn.ADD, [1])
        return y

    return rule


def _adaptive_max_pool(rank: int) -> Rule:
    def rule(x: Value, output_size: Dims) -> Sequence[Value]:
        """Pool from the last axis to the first, so that a tie goes to the first position."""
        places, counts = _places(x, rank), per_axis(output_size, rank)
        for axis in reversed(range(x.rank - rank, x.rank)):
            taps, _ = _bins(x.shape[axis], counts[axis - x.rank])
            x, places = ops.take(x, taps, axis), ops.take(places, taps, axis)
            best = ops.arg_reduce(x, Fn.MAX, axis + 1, keep=True)
            x = ops.reduce(x, Fn.MAX, [axis + 1])
            places = ops.squeeze(ops.take_along(places, best, axis + 1), [axis + 1])
        return x, places

    return rule


for _rank in (1, 2, 3):
    aten(f"max_pool{_rank}d", f"max_pool{_rank}d_with_indices")(_max_pool(_rank))
    aten(f"avg_pool{_rank}d")(_average_pool(_rank))
    aten(f"adaptive_avg_pool{_rank}d")(_adaptive_average_pool(_rank))
    aten(f"adaptive_max_pool{_rank}d")(_adaptive_max_pool(_rank))
for _rank in (2, 3):
    aten(f"_adaptive_avg_pool{_rank}d")(_adaptive_average_pool(_rank))


@aten("im2col")
def to_columns(x: Value, sizes: Dims, dilation: Dims, padding: Dims, stride: Dims) -> Value:
    window, image = _window(per_axis(sizes, 2), stride, padding, dilation), _spatial(x, 2)
    padded = ops.window_padding(window.embedded(x.rank, x.rank - 2))(x, ops.constant(0, x.dtype))
    places = window_places(window.unpadded(), padded.shape[-2:])
    columns = ops.gather(padded, dict(enumerate(places, start=-2)))
    rows = x.shape[-3] * dims.product(window.sizes)
    return ops.reshape(columns, (*x.shape[:-3], rows, dims.product(window.output_shape(image))))


@aten("col2im")
def to_image(
    x: Value, image: Dims, sizes: Dims, dilation: Dims, padding: Dims, stride: Dims
) -> Value:
    window = _window(per_axis(sizes, 2), stride, padding, dilation)
    y = from_columns(x[None] if x.rank == 2 else x, window, tuple(per_axis(image, 2)))
    return y[0] if x.rank == 2 else y
