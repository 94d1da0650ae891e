"""Launches that CUDA would refuse or run wrongly. The OpenCL device is as strict."""

import numpy as np
import pytest
import tvm
from tvm import relax

import unified_frontend as uf
from tests import opencl
from tests.passes.rewriting import as_weight, floats
from tests.support import assert_same, graph_of, runner
from unified_frontend.ir import Fn, Window, dims, ops

pytestmark = opencl.needed

N = dims.symbol("n")
MATRIX, KERNEL = floats(64, 16), floats(4, 16, 3, 3)


def each_build(graph):
    yield runner(graph, "gpu")
    yield uf.compile(graph, target=opencl.target())


def convolved(x, size):
    planes = ops.reshape(x, [N, 16, 8, 8])[:, :, :size, :size]
    window = Window.of([3, 3], low=[1, 1], high=[1, 1])
    return ops.relu(
        ops.conv(planes, as_weight(KERNEL, "k"), window, ops.ConvLayout.channels_first(4))
    )


def layers(x):
    """Each block of 1,024 threads is full, so that DLight has no reason to test its bounds."""
    rows = ops.reshape(x, [N, 16, 64])
    return [
        Fn.EXP(x),
        ops.softmax(x, 1),
        ops.reduce(x, Fn.ADD, [1]),
        ops.matmul(rows, as_weight(MATRIX)) + 1,
        ops.matmul(rows, ops.move_axis(rows, 1, 2)),
        convolved(x, 8),
        convolved(x, 5),
    ]


@pytest.mark.slow
def test_an_empty_tensor_launches_nothing_that_reads_it():
    graph = graph_of(layers, ("float32", (N, 1024)))
    for model in each_build(graph):
        for x in (floats(0, 1024), floats(3, 1024)):
            assert_same(model(x), runner(graph, "evaluate")(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("batch", [66_000, N], ids=["static", "dynamic"])
def test_a_batch_of_more_matrices_than_a_grid_has_rows(batch):
    graph, x = (
        graph_of(lambda x: ops.matmul(x, x), ("float32", (batch, 2, 2))),
        floats(66_000, 2, 2),
    )
    assert_same(runner(graph, "gpu")(x), [x @ x], atol=1e-5)


@pytest.mark.parametrize("columns", [7, 16])
def test_one_row_with_a_dynamic_batch_and_depth(columns):
    depth = dims.symbol("depth")
    graph = graph_of(ops.matmul, ("float32", (N, 1, depth)), ("float32", (N, depth, columns)))
    row, matrix = floats(3, 1, 1500), floats(3, 1500, columns)
    for model in each_build(graph):
        assert_same(model(row, matrix), [row @ matrix], rtol=1e-4, atol=1e-3)


def test_the_device_refuses_a_grid_that_cuda_would():
    graph = graph_of(lambda x: ops.matmul(x, x), ("float32", (66_000, 2, 2)))
    executable = tvm.compile(uf.lower(graph), opencl.target())
    x = tvm.runtime.tensor(floats(66_000, 2, 2), tvm.opencl())
    with pytest.raises(RuntimeError, match="limit with 66000 along blockIdx"):
        relax.VirtualMachine(executable, tvm.opencl())["main"](x)


@pytest.mark.parametrize(("length", "is_tvms"), [(10**6, True), (2 * 10**7, False), (N, False)])
def test_tvm_sorts_only_lines_that_its_grid_has_room_for(length, is_tvms):
    module = uf.lower(graph_of(lambda x: ops.argsort(x, 0), ("int32", [length])), target="cuda")
    assert ("R.argsort" in module.script()) == is_tvms


def test_a_layer_with_dynamic_rows_keeps_the_operators_of_relax():
    def layer(x):
        return ops.gelu(ops.matmul(x, as_weight(np.tile(MATRIX, 64))) + 1)

    graph = graph_of(layer, ("float32", (N, 64)))
    assert "call_tir" not in uf.lower(graph, target=opencl.target()).script()
    for x in (floats(0, 64), floats(3, 64)):
        assert_same(runner(graph, "gpu")(x), runner(graph, "evaluate")(x), atol=1e-4)
