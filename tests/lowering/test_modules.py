"""What `load` gives: Relax that TVM's own tools can take further."""

import ctypes
import subprocess
import sys

import numpy as np
import onnx.parser
import pytest
import tvm
from onnx import numpy_helper
from tvm import relax

import unified_frontend as uf
from tests.differential.as_onnx import runtime
from tests.seeding import RNG
from tests.support import assert_same, check, graph_of
from unified_frontend.interop.llvm import this_machine
from unified_frontend.ir import Fn, Window, dims, ops
from unified_frontend.testing import TFLiteBuilder

HOST = this_machine()


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def parsed(text, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model.SerializeToString()


WEIGHTS = {
    "kernel": normal(8, 3, 3, 3),
    "matrix": normal(8, 5),
    "gain": normal(5),
    "bias": normal(5),
}
NETWORK = parsed(
    """network (float[n, 3, 10, 10] x) => (float[n, 5] y) {
        convolved = Conv <pads = [1, 1, 1, 1]> (x, kernel)
        rectified = Relu (convolved)
        peaks = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (rectified)
        means = AveragePool <kernel_shape = [3, 3], strides = [9, 9], pads = [1, 1, 0, 0]> (peaks)
        rows = Reshape (means, shape)
        product = MatMul (rows, matrix)
        normalized = LayerNormalization (product, gain, bias)
        activated = Gelu (normalized)
        y = Softmax (activated)
    }""",
    shape=np.array([-1, 8]),
    **WEIGHTS,
)
X = normal(2, 3, 10, 10)
EXPECTED = runtime(NETWORK)(X)


def operators(module):
    found = set()

    def visit(expr):
        if isinstance(expr, tvm.ir.Op):
            found.add(expr.name.removeprefix("relax."))

    relax.analysis.post_order_visit(module["main"], visit)
    return found


def run(executable, *arrays):
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    return [main(*map(tvm.runtime.tensor, arrays)).numpy()]


def test_layers_come_out_as_the_operators_of_relax():
    module = uf.load(NETWORK, finite_math=True)
    assert relax.analysis.check_well_formed(module)
    layers = {"conv2d", "relu", "max_pool2d", "avg_pool2d", "layer_norm", "gelu", "softmax"}
    assert operators(module) >= {"matmul", *(f"nn.{name}" for name in layers)}
    assert module["main"].attrs["num_input"] == 1
    assert "params" not in module["main"].attrs


@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("first", [1, 2], ids=["channels last", "channels first"])
def test_a_reduce_window_that_is_a_pool_becomes_one(rank, first):
    window = Window.of([2] * rank, low=[1] * rank).embedded(rank + 2, first)

    def pools(x):
        return ops.reduce_window(x, Fn.MAX, window), ops.average_window(x, window)

    module = uf.lower(graph_of(pools, ("float32", [4] * (rank + 2))), finite_math=True)
    assert operators(module) == {f"nn.max_pool{rank}d", f"nn.avg_pool{rank}d"}


def test_activations_come_out_as_the_operators_of_relax():
    def activations(x):
        return ops.silu(x), ops.leaky_relu(x, 0.1), ops.clip(x, 0, 6), ops.gelu(x, approximate=True)

    module = uf.lower(graph_of(activations, X), finite_math=True)
    assert operators(module) == {"nn.silu", "nn.leakyrelu", "clip", "nn.gelu_tanh"}


@pytest.mark.parametrize("target", [None, HOST], ids=["portable", "tuned"])
def test_weights_can_stay_inputs(target):
    module = uf.load(NETWORK, keep_params_in_input=True, target=target)
    assert [param.name for param in module["main"].params] == ["x", *WEIGHTS]
    module, params = relax.frontend.detach_params(module)
    weights = [weight.numpy() for weight in params["main"]]
    assert_same(weights, [*WEIGHTS.values()], rtol=0, atol=0)
    executable = tvm.compile(module, target or "llvm")
    assert_same(run(executable, X, *weights), EXPECTED, atol=1e-5)
    assert not np.allclose(run(executable, X, -weights[0], *weights[1:]), EXPECTED)


def test_a_tuned_module_builds_with_plain_tvm():
    module = uf.load(NETWORK, target=HOST)
    assert relax.analysis.check_well_formed(module)
    assert "nn.conv2d" not in operators(module)
    assert_same(run(tvm.compile(module, HOST), X), EXPECTED, atol=1e-5)


@pytest.mark.parametrize("target", ["llvm", "cuda"])
def test_a_target_that_names_no_processor_gets_the_operators_of_relax(target):
    assert "nn.conv2d" in operators(uf.load(NETWORK, target=target))


def test_the_passes_of_tvm_can_fuse_the_module():
    module = relax.get_pipeline("zero")(uf.load(NETWORK))
    assert_same(run(tvm.compile(module, "llvm"), X), EXPECTED, atol=1e-5)


RUN_LIBRARY = """
import sys, numpy as np, tvm
main = tvm.relax.VirtualMachine(tvm.runtime.load_module(sys.argv[1]), tvm.cpu())["main"]
print(*main(tvm.runtime.tensor(np.array([3, 0, 1, 0, 2], "float32"))).numpy())
"""


def test_an_exported_library_runs_without_this_package(tmp_path):
    """With a size that the data decides and a check of indices, which TVM leaves to Python."""
    model = parsed(
        """nonzero (float[n] x) => (float[1, m] y) {
            at = NonZero (x)
            y = Gather (x, at)
        }"""
    )
    module = uf.load(model)
    assert "py_func" not in module.script()
    tvm.compile(module, "llvm").export_library(str(path := tmp_path / "model.so"))
    output = subprocess.check_output([sys.executable, "-c", RUN_LIBRARY, path], text=True)
    assert output.strip() == "[3. 1. 2.]"


def test_names_that_collide_once_legal_stay_distinct():
    names = ["a/b", "a-b", "a_b", "a_b_1", "class", "0", "R", "é"]
    helper = onnx.helper
    inputs = [helper.make_tensor_value_info(name, 1, [name]) for name in names]
    nodes = [helper.make_node("Concat", names, ["a.b"], "a b", axis=0)]
    graph = helper.make_graph(
        nodes, "names", inputs, [helper.make_tensor_value_info("a.b", 1, None)]
    )
    model = helper.make_model(graph)
    params = uf.load(model)["main"].params
    assert len({param.name for param in params}) == len(names)
    assert all(param.name.isidentifier() for param in params)
    arrays = [normal(size) for size in range(1, 1 + len(names))]
    check(model, arrays, [np.concatenate(arrays)])
    assert [spec.name for spec in uf.read(model).inputs] == names


def test_a_transpose_whose_sizes_are_a_symbol_and_a_sum():
    batch, past, new = map(dims.symbol, ("batch", "past", "new"))

    def scores(cache, x):
        keys = ops.repeat(ops.concat([cache, x], 2), 3, 1)
        return ops.matmul(ops.repeat(x, 3, 1), ops.move_axis(keys, 2, 3) * 0.5)

    graph = graph_of(scores, *(("float32", (batch, 2, n, 4)) for n in (past, new)))
    inputs = np.ones((2, 2, 3, 4), "float32"), np.ones((2, 2, 1, 4), "float32")
    check(graph, inputs, [np.full((2, 6, 1, 4), 2, "float32")], ways=["load"])
    bindings = (
        binding for block in uf.lower(graph)["main"].body.blocks for binding in block.bindings
    )
    tensors = [x.var.ty for x in bindings if getattr(x.var.ty, "ndim", 0) == 4]
    assert {str(type.shape[0]) for type in tensors} == {"batch"}  # see `movement.permuted`


def test_random_numbers_do_not_follow_the_c_library_unless_the_model_has_a_seed():
    """Each process starts with the same state of `rand`, which `srand` brings back."""
    model = TFLiteBuilder()
    for seed in (0, 7):
        uniform = model.operator("RANDOM_UNIFORM", [[8]], model.tensor([8]), seed=seed)
        model.output(uniform)
    main = relax.VirtualMachine(tvm.compile(uf.load(model.build()), "llvm"), tvm.cpu())["main"]

    def first_call():
        ctypes.CDLL(None).srand(1)
        return [y.numpy().tolist() for y in main()]

    (unseeded, seeded), (other, same) = first_call(), first_call()
    assert unseeded != other and seeded == same
