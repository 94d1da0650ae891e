"""MediaPipe's custom operators, whose options are C structs."""

from __future__ import annotations

import struct

import numpy as np

from ....errors import UnsupportedError, ensure
from ....ir import Value, Window, dims, ops
from .. import schema
from ..table import operator
from .elementwise import activate
from .layers import sliding_window, spread

_PADDINGS = {1: "SAME", 2: "VALID"}


@operator("Convolution2DTransposeBias")
def transpose_conv(x: Value, kernel: Value, bias: Value, *, options: bytes) -> Value:
    """Read MediaPipe's transposed convolution.

    Its options are a C struct: padding (1 is SAME, 2 is VALID), then strides across and down.
    """
    ensure(len(options) >= 12 and x.rank == kernel.rank == 4, "invalid options or operands")
    padding, stride_w, stride_h = struct.unpack_from("<3i", options)
    if any(options[12:]):
        raise UnsupportedError("options after the strides")
    forward = Window.of(kernel.shape[1:3], (stride_h, stride_w))
    lows, lengths = [], []
    for axis, n in forward.over(x.shape[1:3]):
        cut = dims.maximum(axis.size - (n - 1) % axis.stride - 1, 0) if padding == 1 else 0
        lows.append(cut // 2)
        lengths.append((n - 1) * axis.stride + axis.size - cut)
    forward = Window.of(forward.sizes, (stride_h, stride_w), low=lows)
    sums = spread(x, kernel, forward, (0, *lengths, 0), ops.ConvLayout.of("NHWC", "IHWO"))
    return sums + ops.reshape(bias, sums.shape[-1:])


def _pool(x: Value, options: bytes) -> tuple[Window, str]:
    """The window and the activation of a `TfLitePoolParams`, whose other fields are outputs."""
    ensure(len(options) >= 24 and x.rank == 4, "invalid options or operands")
    padding, stride_w, stride_h, width, height, code = struct.unpack_from("<6i", options)
    activations = schema.members("ActivationFunctionType")
    ensure(padding in _PADDINGS and code in activations, "invalid options")
    window = sliding_window(x.shape, (height, width), _PADDINGS[padding], (stride_h, stride_w))
    return window, activations[code]


@operator("MaxPoolingWithArgmax2D")
def max_pool_with_places(x: Value, *, options: bytes) -> list[Value]:
    """A place counts through its window row by row. It is a float, with 0.1 added."""
    window, activation = _pool(x, options)
    (rows, columns), lowest = window.axes, np.finfo(np.float32).min
    height, width = x.shape[1:3]
    places = ops.expand(ops.reshape(ops.iota(height * width), (height, width, 1)), x.shape)

    def keep_greater(best: Value, at: Value, new: Value, place: Value) -> tuple[Value, Value]:
        return ops.where(new > best, new, best), ops.where(new > best, place, at)

    initials = [ops.constant(lowest, x.dtype), ops.constant(-1, np.int64)]
    best, at = ops.fold_window([x, places], initials, window.embedded(4, 1), keep_greater)
    down = at / width - ops.iota(at.shape[1], axis=1, rank=4) * rows.stride + rows.low
    across = at % width - ops.iota(at.shape[2], axis=2, rank=4) * columns.stride + columns.low
    inside = ops.where(at < 0, 0, down * columns.size + across)
    return [activate(best, activation), ops.cast(inside, x.dtype) + 0.1]


@operator("MaxUnpooling2D")
def max_unpool(x: Value, places: Value, *, options: bytes) -> Value:
    """The image grows by the window's size. MediaPipe applies neither padding nor activation."""
    (rows, columns), _ = _pool(x, options)
    places = ops.cast(ops.conform(places, x.shape), np.int64)
    indices = {a: ops.iota(n, axis=a, rank=4) for a, n in enumerate(x.shape)}
    shape = list(x.shape)
    for a, axis, offset in ((1, rows, places / columns.size), (2, columns, places % columns.size)):
        shape[a] = x.shape[a] * axis.size
        low = dims.maximum((x.shape[a] - 1) * axis.stride + axis.size - shape[a], 0) // 2
        indices[a] = indices[a] * axis.stride - low + offset
    return ops.scatter(ops.full(shape, 0, x.dtype), indices, x)
