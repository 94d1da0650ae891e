"""What crosses between the host and the OpenCL device."""

import numpy as np
import pytest
import tvm

import unified_frontend as uf
from tests import opencl
from tests.models import X, Y, accumulator, onnx_network, onnx_text
from tests.passes.rewriting import floats
from tests.support import assert_same, graph_of, runner
from unified_frontend.ir import Fn, dims, ops

pytestmark = opencl.needed


def counted(model, *inputs):
    """The outputs, and the number of copies to the host besides those."""
    before = opencl.downloads()
    outputs = model(*inputs)
    return outputs, opencl.downloads() - before - sum(isinstance(x, np.ndarray) for x in outputs)


def on_device(array):
    return tvm.runtime.tensor(array, tvm.opencl())


def test_checks_are_read_once_and_a_counted_loop_reads_nothing():
    def lookups(table, at):
        def step(i, total):
            return total + ops.take(table, ops.take(at, i, 0), 0, ops.Bounds.STRICT)

        first = ops.take(table[:2], at[0], 0, ops.Bounds.STRICT)
        return ops.for_loop(at.shape[0], step, [first])

    model = runner(graph_of(lookups, ("float32", (5,)), ("int64", (dims.symbol("n"),))), "gpu")
    table = np.arange(5, dtype="float32")
    assert counted(model, table, np.array([1, 4, 3, 3])) == ((12,), 1)
    for at, size in (([1, 5, 0], 5), ([2, 5], 2)):
        with pytest.raises(uf.InputError, match=f"out of range for size {size}"):
            model(table, np.array(at))


def test_a_loop_on_data_reads_once_for_each_step():
    def doubled(x):
        return ops.while_loop(lambda y: ops.reduce(y, Fn.MAX) < 100, lambda y: y * 2, [x])

    assert counted(runner(graph_of(doubled, floats(1)), "gpu"), np.float32([1])) == ((128,), 8)


def test_inputs_and_outputs_can_stay(tmp_path):
    model = uf.compile(onnx_network(), target=opencl.target(), outputs_on_device=True)
    model.save(tmp_path / "model.so")
    for each in (model, uf.Model.open(tmp_path / "model.so", outputs_on_device=True)):
        (y,), copies = counted(each, on_device(X))
        assert copies == 0 and y.__dlpack_device__() == on_device(X).__dlpack_device__()
        assert_same([y.numpy(), each(X)[0].numpy()], [Y, Y])
    with pytest.raises(uf.InputError, match="'x' has the shape"):
        model(on_device(floats(2, 5)))
    with pytest.raises(uf.InputError, match="the model runs on the CPU"):
        uf.compile(onnx_network())(on_device(X))


def test_state_stays():
    joining = onnx_text(
        "g (float[n] past, float[2] x) => (float[m] all, float y) {"
        "all = Concat <axis = 0> (past, x)  y = ReduceSum <keepdims = 0> (all) }"
    )
    carrying = uf.compile(joining, target=opencl.target(), carry={"past": "all"})
    for model in (uf.compile(accumulator(), target=opencl.target()), carrying):
        for step in (1, 2, 3):
            (y,), copies = counted(model, np.float32([1, 2]))
            assert (y.sum(), copies) == (3 * step, 0)


@pytest.mark.parametrize("line", ["run m -i x.npy", "verify m", "bench m --seconds 0"])
def test_commands_take_a_target(command, line):
    target, before = str(opencl.target()), opencl.launches()
    command(line, "--target", target)
    assert opencl.launches() > before


def test_a_model_without_kernels():
    text = "func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> { return %x : tensor<3xf32> }"
    x = np.float32([1, 2, 3])
    assert_same(uf.compile(text, target=opencl.target())(x), [x])
