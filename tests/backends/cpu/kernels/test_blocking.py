"""Kernels that are cut up or prefetched for the cache, and those with very few columns."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import unified_frontend as uf
from tests.backends.cpu.guards import guarded_model
from tests.backends.cpu.selection import chosen_kernels
from tests.passes.rewriting import as_weight, codes, floats
from tests.support import assert_same, graph_of, runner
from unified_frontend.backends.cpu import CpuBackend
from unified_frontend.backends.cpu.kernels import narrow, prefetching, winograd
from unified_frontend.backends.cpu.processor import Cpu
from unified_frontend.build.targets import Target
from unified_frontend.interop.llvm import this_machine
from unified_frontend.ir import Window, dims, ops

NHWC = ops.ConvLayout.channels_last(4)
SMALL_CACHE = replace(Cpu.of(this_machine()), cache_bytes=2**15)


@pytest.mark.parametrize("right", ["constant", "input", "transposed input"])
def test_slabs_of_a_depth_that_they_do_not_divide(right):
    w, is_transposed = floats(331, 75), right == "transposed input"
    given = [] if right == "constant" else [w.T.copy() if is_transposed else w]

    def layer(x, *given):
        y = ops.dot(x, given[0] if given else as_weight(w), ([1], [int(is_transposed)]))
        return ops.relu(y)

    model = guarded_model(
        graph_of(layer, ("float32", (dims.symbol("n"), 331)), *given), SMALL_CACHE
    )
    for rows in 0, 1, 3, 13, 301:
        x = floats(rows, 331)
        assert_same(model(x, *given), [np.maximum(x @ w, 0)], atol=2e-4)


def test_slabs_of_an_integer_convolution():
    x, kernel = codes("uint8", 1, 9, 8, 132), codes("int8", 3, 3, 132, 40)

    def layer(x):
        weights = ops.centered(ops.constant(kernel), 0)
        return ops.conv(ops.centered(x, 3), weights, Window.of([3, 3], low=[1, 1]), NHWC)

    graph = graph_of(layer, x)
    assert_same(guarded_model(graph, SMALL_CACHE)(x), runner(graph, "evaluate")(x))


def test_the_cache_size_comes_from_the_target():
    sizes = [Cpu.of(Target.of(name).tvm).cache_bytes for name in ("x86-64-v3", "graviton4")]
    assert sizes == [2**19, 2**21]


def test_only_intel_prefetches_among_pages():
    names = [("x86_64", "icelake-server"), ("x86_64", "znver3"), ("aarch64", "neoverse-n1")]
    targets = [{"kind": "llvm", "mtriple": f"{a}-linux-gnu", "mcpu": name} for a, name in names]
    assert [Cpu.of(Target.of(x).tvm).interleaves_pages for x in targets] == [True, False, False]


def test_only_what_leaves_the_cache_is_prefetched():
    large, small = floats(1024, 1024), floats(64, 64)

    def network(x):
        y = ops.matmul(x, as_weight(large))[:, :64]
        return ops.for_loop(9, lambda _, y: ops.matmul(y, as_weight(small)), [y])

    prepared = CpuBackend(this_machine()).prepare(graph_of(network, floats(1, 1024)))
    fused = (node.op for node in prepared.main.body.walk() if isinstance(node.op, ops.Fused))
    assert [op.streams for op in fused if op.anchor] == [True, False]


@pytest.mark.parametrize(
    ("shape", "is_prefetched"), [((300, 41), True), ((41, 300), True), ((41, 50), False)]
)
def test_a_transpose_that_leaves_the_cache_is_prefetched(shape, is_prefetched):
    x = floats(*shape)
    graph = graph_of(lambda x: ops.transpose(-x, [1, 0]), x)
    with mock.patch.object(prefetching, "_fetch", wraps=prefetching._fetch) as fetch:
        assert_same(guarded_model(graph, SMALL_CACHE)(x), [-x.T])
    assert fetch.called == is_prefetched


@pytest.mark.parametrize(("window", "inputs", "outputs"), [((1, 128), 1, 1), ((3, 3), 16, 1)])
def test_few_columns(window, inputs, outputs, monkeypatch):
    x, kernel, calls = floats(2, 4, 150, inputs), floats(*window, inputs, outputs), []
    monkeypatch.setattr(narrow, "if_large", lambda *sizes: calls.append(sizes))

    def layer(x):
        return ops.conv(x, as_weight(kernel), Window.of(window, [1, 2]), NHWC) + 1

    graph = graph_of(layer, x)
    assert_same(guarded_model(graph, SMALL_CACHE)(x), runner(graph, "evaluate")(x), atol=1e-4)
    assert calls, "it took a tile"


def test_a_matmul_with_a_vector():
    w, n = floats(256), dims.symbol("n")
    model = uf.compile(graph_of(lambda x: ops.matmul(x, as_weight(w)), ("float32", (n, 256))))
    for x in floats(0, 256), floats(19, 256):
        assert_same(model(x), [x @ w], atol=1e-4)


@pytest.mark.parametrize(("side", "stride"), [(7, 2), (28, 4)])
def test_a_small_image_takes_the_winograd_form_with_smaller_weights(side, stride):
    x, kernel = floats(1, side + 2, side + 2, 200), floats(3, 3, 200, 200) / 40
    x[0, 1, 1, 0], x[0, 6, 6, 1] = 1e20, np.nan

    def layer(x):
        y = ops.conv(x, as_weight(kernel), Window.of([3, 3]), NHWC)
        assert winograd._best_form(y.node.op, *y.operands).stride == stride
        return y

    graph = graph_of(layer, x)
    assert chosen_kernels(graph) == ["winograd"]
    assert_same(guarded_model(graph, SMALL_CACHE)(x), runner(graph, "evaluate")(x), 1e-4, 1e-4)


@pytest.mark.parametrize("dilations", [(2, 1), (3, 4)])
def test_a_dilated_convolution_takes_winograd_on_each_phase(dilations):
    kernel, window = floats(3, 3, 48, 40) / 20, Window.of([3, 3], (), dilations)
    kernel[:, :, 0] = 0.05  # An error is relative to the largest weight that meets a fill value.
    shape = ("float32", (2, dims.symbol("height"), 45, 48))
    graph = graph_of(lambda x: ops.conv(x, as_weight(kernel), window, NHWC), shape)
    assert chosen_kernels(graph) == ["winograd"]
    model = guarded_model(graph, SMALL_CACHE)
    for height in 7, 8, 25:
        x = floats(2, height, 45, 48)
        x[1, 3, 20, 0], x[0, -1, -1, 1] = 1e20, np.nan
        assert_same(model(x), runner(graph, "evaluate")(x), 1e-4, 1e-4)


def test_a_transpose_with_far_strides_is_copied_once():
    x, w = floats(48, 1024), floats(48, 40)

    def layer(x):
        return ops.dot(x, as_weight(w), ([0], [0]))

    graph = graph_of(layer, x)
    assert chosen_kernels(graph) == ["elementwise", "matmul"]
    assert_same(uf.compile(graph)(x), [x.T @ w], atol=1e-4)
