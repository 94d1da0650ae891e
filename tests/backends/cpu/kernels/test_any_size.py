"""The tuned kernels at any size and any vector width, against the portable lowering.

Every index is checked against its buffer, and each input ends at a page that may not be touched.
"""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.backends.cpu.guards import ANY_CPU, LIKE_ARM, fenced, guarded_model
from tests.backends.cpu.selection import chosen_kernels
from tests.seeding import RNG
from tests.support import assert_same, graph_of, runner
from unified_frontend.backends.cpu.processor import Cpu
from unified_frontend.interop.llvm import this_machine
from unified_frontend.ir import Fn, Window, WindowAxis, dims, ops

pytestmark = pytest.mark.slow

CHANNELS = st.integers(1, 70)
THIS_CPU = st.just(Cpu.of(this_machine()))
CPUS = st.sampled_from([*ANY_CPU, LIKE_ARM]) | THIS_CPU
NHWC = ops.ConvLayout.channels_last(4)


def examples(count):
    return lambda test: settings(max_examples=count)(given(data=st.data())(test))


def numbers(dtype, *shape):
    if dtype == "float32":
        return RNG.standard_normal(shape, np.float32)
    return RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def compare(data, function, *inputs, open_axes=(0,), cpus=CPUS, kernels=()):
    """The first of `open_axes` or all of them may be symbolic, in every input alike."""
    axes = open_axes[: data.draw(st.sampled_from([0, 1, len(open_axes)]))]
    shapes = [
        [dims.symbol(f"n{a}") if a in axes else n for a, n in enumerate(x.shape)] for x in inputs
    ]
    graph = graph_of(function, *((x.dtype, shape) for x, shape in zip(inputs, shapes, strict=True)))
    assert {*kernels} <= {*chosen_kernels(graph)}
    expected = runner(graph, "load")(*inputs)
    actual = guarded_model(graph, data.draw(cpus))(*map(fenced, inputs))
    peak = max(np.abs(y.astype(float)).max(initial=1) for y in expected)
    assert_same(actual, expected, rtol=0, atol=2e-5 * peak)


def window_and_image(data, dtype, channels):
    sizes, strides, dilations = (
        data.draw(st.tuples(*[st.integers(1, most)] * 2)) for most in (4, 3, 2)
    )
    low, high = ([data.draw(st.integers(0, size - 1)) for size in sizes] for _ in "lh")
    window = Window.of(sizes, strides, dilations, low=low, high=high)
    lengths = [axis.extent + data.draw(st.integers(0, 14)) for axis in window]
    return window, numbers(dtype, data.draw(st.integers(1, 2)), *lengths, channels)


def convolution(data, dtype):
    """Dense, grouped or depthwise: the input, the kernel, and a function of both."""
    groups, inputs, outputs = data.draw(
        st.tuples(st.just(1), CHANNELS, CHANNELS)
        | st.tuples(CHANNELS, st.just(1), st.sampled_from([1, 1, 2]))
        | st.tuples(st.integers(2, 3), st.integers(1, 20), st.integers(1, 20))
    )
    window, x = window_and_image(data, dtype, groups * inputs)
    kernel = numbers(dtype, *window.sizes, inputs, groups * outputs)
    return x, kernel, lambda x, kernel: ops.conv(x, kernel, window, NHWC, groups)


def requantized(data, sums, dtype, terms):
    scales = RNG.uniform(0.2, 1, sums.shape[-1]) / 200 / terms**0.5
    bias = ops.constant(RNG.integers(-9999, 9999, sums.shape[-1], np.int32))
    rounding = data.draw(st.sampled_from(list(ops.Rounding)))
    return ops.saturate(ops.requantize(sums + bias, scales, rounding) + 9, dtype)


@examples(8)
def test_products(data):
    rows, depth, columns = data.draw(st.tuples(st.integers(1, 20), CHANNELS, st.integers(1, 150)))
    weights, bias = numbers("float32", depth, columns), numbers("float32", columns)

    def layers(x, given):
        dense = ops.relu(ops.matmul(x, ops.constant(weights)) + ops.constant(bias))
        return dense, ops.matmul(x, ops.move_axis(given, -1, -2))

    x, given = (numbers("float32", 2, rows, depth) for _ in "xg")
    compare(data, layers, x, given, open_axes=(1, 0), kernels=["matmul"])


@examples(10)
def test_convolutions(data):
    x, kernel, conv = convolution(data, "float32")
    compare(data, lambda x: ops.relu(conv(x, ops.constant(kernel))), x, open_axes=(0, 1, 2))


@examples(3)
def test_winograd(data):
    height, width = data.draw(st.tuples(*[st.integers(13, 21)] * 2))
    inputs, outputs = data.draw(st.tuples(*[st.integers(64, 99)] * 2))
    kernel = numbers("float32", 3, 3, inputs, outputs)
    window = Window.of([3, 3], low=[1, 1], high=[1, 1])
    x = numbers("float32", 2, height, width, inputs)
    compare(
        data, lambda x: ops.conv(x, ops.constant(kernel), window, NHWC) + 1, x, kernels=["winograd"]
    )


def test_winograd_at_open_sizes_down_to_one_position():
    kernel, window = numbers("float32", 3, 3, 64, 70), Window.of([3, 3], low=[1, 1], high=[1, 1])
    shape = (*map(dims.symbol, "nhw"), 64)
    graph = graph_of(lambda x: ops.conv(x, ops.constant(kernel), window, NHWC), ("float32", shape))
    assert "winograd" in chosen_kernels(graph)
    model = guarded_model(graph, Cpu.of(this_machine()))
    for sizes in [(1, 1, 1), (2, 3, 9), (1, 6, 2), (0, 4, 4), (2, 21, 30)]:
        x = numbers("float32", *sizes, 64)
        x[:, 0, 0, 0] = np.nan if sizes[2] == 2 else 1
        assert_same(model(fenced(x)), runner(graph, "evaluate")(x), atol=2e-3)


@examples(2)
def test_large_weights_pass_by_bands_of_rows(data):
    x, matrix = (
        numbers("float32", data.draw(st.integers(300, 450)), 600),
        numbers("float32", 600, 150),
    )
    compare(data, lambda x: ops.matmul(x, ops.constant(matrix)), x)


def test_float16_is_widened_once():
    x, kernel = (
        numbers("float32", *n).astype("float16") for n in [(1, 22, 22, 64), (3, 3, 64, 64)]
    )

    def layers(x):
        y = ops.conv(x, ops.constant(kernel), Window.of([3, 3]), NHWC)
        return y, ops.matmul(x, ops.constant(kernel[0, 0]))

    graph = graph_of(layers, x)
    assert "winograd" in chosen_kernels(graph)
    assert_same(runner(graph, "compile")(x), runner(graph, "evaluate")(x), rtol=1e-3, atol=1e-3)


@examples(5)
def test_pools(data):
    window, x = window_and_image(data, "float32", data.draw(CHANNELS))
    window = window.embedded(4, 1)

    def pools(x):
        return ops.reduce_window(x, Fn.MAX, window, -9), ops.reduce_window(x, Fn.ADD, window)

    compare(data, pools, x, open_axes=(0, 1, 2))


@examples(8)
def test_pools_along_rows(data):
    window, x = window_and_image(data, "float32", 1)
    assume(window.axes[-1] != WindowAxis())
    shape, start = data.draw(
        st.sampled_from([((2, 3, x.shape[1], -1), 2), ((6, x.shape[1], -1, 1), 1)])
    )
    x = numbers("float32", 6, x.shape[1], x.shape[2] + 100).reshape(shape)
    window = window.embedded(4, start)

    def pools(x):
        return ops.reduce_window(x, Fn.MAX, window, -9), ops.reduce_window(x, Fn.ADD, window)

    is_in_place = start == 1 or window.axes[-1].stride <= 2
    kernels = ["row_pool" if is_in_place else "pool"]
    compare(data, pools, x, open_axes=(0, start, start + 1), kernels=kernels)


@examples(5)
def test_rows(data):
    def layers(x):
        norms = (ops.normalize(x, [-1], 1e-5, centered=centered) for centered in (True, False))
        sums = (ops.reduce(x, Fn.ADD, [axis]) for axis in (0, 1))
        return ops.softmax(x), *norms, *sums, ops.gelu(x) + Fn.TANH(x)

    compare(data, layers, numbers("float32", 3, data.draw(CHANNELS)), open_axes=(1, 0))


@examples(4)
def test_attention(data):
    length, depth = data.draw(st.tuples(CHANNELS, CHANNELS))

    def attend(query, key, value):
        return ops.attention(query, key, value, 0.2, key[:, None, :, 0])

    inputs = (numbers("float32", 2, length, depth) for _ in "qkv")
    compare(data, attend, *inputs, open_axes=(1, 0), kernels=["attention"])


@examples(6)
def test_integer_products_and_sums(data):
    dtype = data.draw(st.sampled_from(["int8", "uint8"]))
    rows, depth, columns = data.draw(st.tuples(st.integers(1, 30), CHANNELS, CHANNELS))
    weights, zero = numbers(dtype, depth, columns), 128 * (dtype == "uint8")

    def layers(x):
        sums = ops.matmul(ops.centered(x, 7), ops.centered(ops.constant(weights), zero))
        y = requantized(data, sums, dtype, depth)
        terms = (
            ops.requantize(ops.centered(term, 3) << 20, scale, ops.Rounding.TWICE)
            for term, scale in ((y, 0.5), (y[::-1], 0.37))
        )
        return y, ops.saturate(ops.requantize(sum(terms), 7e-7, ops.Rounding.TWICE), dtype)

    compare(data, layers, numbers(dtype, rows, depth))


@pytest.mark.slow
@examples(10)
def test_integer_convolutions(data):
    dtype = data.draw(st.sampled_from(["int8", "uint8"]))
    x, kernel, conv = convolution(data, dtype)
    zero = data.draw(st.sampled_from([128, 100])) * (dtype == "uint8")

    def layer(x):
        sums = conv(ops.centered(x, 7), ops.centered(ops.constant(kernel), zero))
        return requantized(data, sums, dtype, kernel[..., 0].size)

    compare(data, layer, x, open_axes=(0, 1, 2))


@pytest.mark.slow
@examples(6)
def test_wide_layers_whose_weights_have_a_zero_point(data):
    dtype = data.draw(st.sampled_from(["int8", "uint8"]))
    inputs, outputs = data.draw(st.tuples(st.integers(1, 9), st.integers(128, 150)))
    window, x = window_and_image(data, dtype, inputs)
    kernel = numbers(dtype, *window.sizes, inputs, outputs)
    zero = np.iinfo(dtype).min + data.draw(st.sampled_from([74, 0, 255]))

    def layers(x):
        x = ops.centered(x, 7)
        weights, matrix = (ops.centered(ops.constant(w), zero) for w in (kernel, kernel[0, 0].T))
        dense = ops.Dot(ops.DotAxes((3,), ()), ops.DotAxes((1,), ()))
        return ops.conv(x, weights, window, NHWC), dense(x, matrix)

    compare(data, layers, x, open_axes=(0, 1, 2), cpus=THIS_CPU)
