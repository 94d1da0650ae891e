"""What formats do with sliding windows besides convolving and reducing them."""

from __future__ import annotations

from collections.abc import Sequence

from ..errors import ensure
from ..ir import Fn, Shape, Value, Window, dims, ops
from ..ir.types import INT64


def window_places(window: Window, shape: Shape) -> list[Value]:
    """List, for each image axis, the index that `[*place in the window, *position]` covers."""
    count = len(window)
    return [
        ops.iota(axis.size, axis=a, rank=2 * count) * axis.dilation
        + ops.iota(axis.positions(length), axis=count + a, rank=2 * count) * axis.stride
        - axis.low
        for a, (axis, length) in enumerate(window.over(shape))
    ]


def max_with_places(x: Value, places: Value, window: Window) -> Sequence[Value]:
    """The first greatest element of each window, and its element of `places`. NaN wins."""

    def keep_greater(best: Value, at: Value, new: Value, place: Value) -> tuple[Value, Value]:
        wins = (new > best) | (at < 0) | Fn.NE(new, new)
        return ops.where(wins, new, best), ops.where(wins, place, at)

    initials = [ops.constant(Fn.MAX.identity(x.dtype), x.dtype), ops.constant(-1, INT64)]
    return ops.fold_window([x, places], initials, window, keep_greater)


def from_columns(x: Value, window: Window, image: Shape) -> Value:
    """col2im: add each column of `[batch, channels * taps, positions]` to its window's pixels."""
    ensure(x.rank == 3 and image, f"cannot make an image from {x.type}")
    outer = (x.shape[0], x.shape[1] // dims.product(window.sizes))
    columns = ops.reshape(x, (*outer, *window.sizes, *window.output_shape(image)))
    places = dict(enumerate(window_places(window, image), start=2))
    return ops.scatter(ops.full((*outer, *image), 0, x.dtype), places, columns, Fn.ADD)
