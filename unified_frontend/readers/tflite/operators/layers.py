"""Convolutions, matmuls, pools and normalizations. Images are channels-last."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ....errors import UnsupportedError, ensure
from ....ir import Dim, Fn, Shape, Value, Window, dims, ops, types
from ..quantized import clamped
from ..subgraphs import Site
from ..table import as_stored, operator
from .elementwise import activate


def sliding_window(
    shape: Shape,
    sizes: Sequence[Dim],
    padding: str,
    strides: Sequence[int],
    dilations: Sequence[int] = (),
) -> Window:
    ensure(len(shape) == len(strides) + 2, f"an image of shape {list(shape)}")
    window = Window.of(sizes, strides, dilations)
    return window.same(shape[1:-1]) if padding == "SAME" else window


def _finish(sums: Value, bias: Value | None, activation: str) -> Value:
    if bias is not None:
        sums = sums + ops.reshape(bias, sums.shape[-1:])
    return activate(sums, activation)


def _group_count(x: Value, per_group: Dim) -> int:
    if not dims.is_static(x.shape[-1], per_group):
        return 1
    channels, width = dims.as_ints([x.shape[-1], per_group])
    return max(channels // max(width, 1), 1)


@operator("CONV_2D")
def conv_2d(
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str = "NONE",
) -> Value:
    dilations = (dilation_h_factor, dilation_w_factor)
    window = sliding_window(x.shape, kernel.shape[1:3], padding, (stride_h, stride_w), dilations)
    groups = _group_count(x, kernel.shape[-1])
    sums = ops.conv(x, kernel, window, ops.ConvLayout.of("NHWC", "OHWI"), groups)
    return _finish(sums, bias, fused_activation_function)


@operator("DEPTHWISE_CONV_2D")
def depthwise_conv_2d(
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str = "NONE",
) -> Value:
    dilations = (dilation_h_factor, dilation_w_factor)
    window = sliding_window(x.shape, kernel.shape[1:3], padding, (stride_h, stride_w), dilations)
    if not dims.is_static(x.shape[-1]):
        raise UnsupportedError("a number of channels that is known only at run time")
    sums = ops.conv(x, kernel, window, ops.ConvLayout.of("NHWC", "IHWO"), _group_count(x, 1))
    return _finish(sums, bias, fused_activation_function)


@operator("CONV_3D")
def conv_3d(
    x: Value,
    kernel: Value,
    bias: Value | None = None,
    *,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str,
) -> Value:
    dilations = (dilation_d_factor, dilation_h_factor, dilation_w_factor)
    window = sliding_window(
        x.shape, kernel.shape[:3], padding, (stride_d, stride_h, stride_w), dilations
    )
    sums = ops.conv(x, kernel, window, ops.ConvLayout.of("NDHWC", "DHWIO"))
    return _finish(sums, bias, fused_activation_function)


def spread(x: Value, kernel: Value, forward: Window, shape: Shape, layout: ops.ConvLayout) -> Value:
    """The transpose of the convolution that makes `x` from an image of `shape`."""
    ensure(x.rank == kernel.rank == len(shape), f"a kernel of {kernel.type} does not fit {x.type}")
    window = forward.transposed().cropped_to(x.shape[1:-1], shape[1:-1])
    return ops.conv_transpose(x, kernel, window, layout)


@operator("TRANSPOSE_CONV")
def transpose_conv(
    output_shape: Value,
    kernel: Value,
    x: Value,
    bias: Value | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    fused_activation_function: str = "NONE",
) -> Value:
    shape = ops.as_dims(output_shape)
    forward = sliding_window(shape, kernel.shape[1:3], padding, (stride_h, stride_w))
    sums = spread(x, kernel, forward, shape, ops.ConvLayout.of("NHWC", "IHWO"))
    return _finish(sums, bias, fused_activation_function)


@operator("CONV_3D_TRANSPOSE")
def conv_3d_transpose(
    output_shape: Value,
    kernel: Value,
    x: Value,
    bias: Value | None = None,
    *,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str,
) -> Value:
    shape = ops.as_dims(output_shape)
    dilations = (dilation_d_factor, dilation_h_factor, dilation_w_factor)
    forward = sliding_window(
        shape, kernel.shape[:3], padding, (stride_d, stride_h, stride_w), dilations
    )
    sums = spread(x, kernel, forward, shape, ops.ConvLayout.of("NDHWC", "DHWIO"))
    return _finish(sums, bias, fused_activation_function)


def as_rows(x: Value, weights: Value, keep_num_dims: bool) -> Value:
    ensure(weights.rank == 2 and x.rank, f"weights of {weights.type} for {x.type}")
    return x if keep_num_dims else ops.reshape(x, [-1, weights.shape[1]])


@operator("FULLY_CONNECTED")
def fully_connected(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    *,
    keep_num_dims: bool,
    weights_format: str = "DEFAULT",
    fused_activation_function: str = "NONE",
    site: Site,
) -> Value:
    ensure(weights_format == "DEFAULT", "only uint8 weights can be shuffled")
    rows = as_rows(x, weights, keep_num_dims)
    sums = ops.dot(rows, weights, ([-1], [1]), may_round=_is_hybrid(site))
    return _finish(sums, bias, fused_activation_function)


def _is_hybrid(site: Site) -> bool:
    """Whether a layer has quantized weights for floats, which LiteRT then rounds to 8 bits."""
    return site.output.is_float and site.input(1).is_quantized


def as_matrices(x: Value, is_transposed: bool) -> Value:
    ensure(x.rank >= 2, f"{x.type} is no matrix")
    return ops.move_axis(x, -1, -2) if is_transposed else x


def matmul(a: Value, b: Value, *, adj_x: bool, adj_y: bool) -> Value:
    return ops.matmul(as_matrices(a, adj_x), as_matrices(b, adj_y))


@operator("BATCH_MATMUL")
def batch_matmul(a: Value, b: Value, *, adj_x: bool, adj_y: bool, site: Site) -> Value:
    """Integers without scales are summed in the type of the result."""
    dtype = site.output.dtype
    a, b = as_matrices(ops.cast(a, dtype), adj_x), as_matrices(ops.cast(b, dtype), adj_y)
    return ops.matmul(a, b, may_round=_is_hybrid(site))


def _pool(combine: Callable[[Value, Window], Value]) -> Callable[..., Value]:
    def rule(
        x: Value,
        *,
        padding: str,
        stride_h: int,
        stride_w: int,
        filter_height: int,
        filter_width: int,
        fused_activation_function: str,
        site: Site,
    ) -> Value:
        out = site.output
        window = sliding_window(
            x.shape, (filter_height, filter_width), padding, (stride_h, stride_w)
        )
        pooled = combine(x, window.embedded(4, 1))
        if out.is_quantized:
            return clamped(out, pooled, fused_activation_function)
        return activate(pooled, fused_activation_function)

    return rule


def _average(x: Value, window: Window) -> Value:
    """Integers round half away from zero."""
    if types.is_float(x.dtype):
        return ops.average_window(x, window)
    total = ops.reduce_window(ops.cast(x, types.INT32), Fn.ADD, window)
    count = ops.cast(ops.window_counts(x.shape, window), types.INT32)
    return ops.cast(ops.where(total > 0, total + count / 2, total - count / 2) / count, x.dtype)


as_stored("AVERAGE_POOL_2D")(_pool(_average))
as_stored("MAX_POOL_2D")(
    _pool(lambda x, window: ops.reduce_window(x, Fn.MAX, window, skips_nan=True))
)
operator("L2_POOL_2D")(_pool(lambda x, window: Fn.SQRT(ops.average_window(x * x, window))))


@operator("SOFTMAX")
def softmax(x: Value, *, beta: float) -> Value:
    return ops.softmax(x * beta)


@operator("LOG_SOFTMAX")
def log_softmax(x: Value) -> Value:
    return ops.softmax(x, log=True)


@operator("L2_NORMALIZATION")
def l2_normalization(x: Value) -> Value:
    return x / Fn.MAX(Fn.SQRT(ops.reduce(x * x, Fn.ADD, [-1], keep=True)), 1e-6)


@operator("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(
    x: Value, *, radius: int, bias: float, alpha: float, beta: float
) -> Value:
    ensure(x.rank == 4, f"an image of {x.type}")
    return ops.local_response_norm(x, 3, 2 * radius + 1, alpha, beta, bias)
