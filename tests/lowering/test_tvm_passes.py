"""The steps of TVM's tutorials, on a CNN and on a transformer from each format."""

import collections
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tvm
from tvm import relax, rpc
from tvm.relax.backend.contrib.tensorrt import partition_for_tensorrt
from tvm.relax.backend.cuda.cublas import partition_for_cublas
from tvm.relax.backend.patterns import (
    make_attention_pattern,
    make_attention_rewrite_pattern,
    make_conv2d_pattern,
)

import unified_frontend as uf
from tests import machine_code, opencl
from tests.networks import FORMATS, NETWORKS
from tests.passes.rewriting import as_weight, codes, floats, weight
from tests.support import PLAIN, assert_same, graph_of, runner
from unified_frontend.ir import Fn, dims, ops

each_format = pytest.mark.parametrize("format", FORMATS)
each_network = pytest.mark.parametrize("name", NETWORKS)


def load(name, format, **options):
    return uf.load(getattr(NETWORKS[name], format)(), **options)


def operators(module):
    return collections.Counter(re.findall(r"= R\.([\w.]+)\(", module["main"].script()))


def composites(module):
    return set(re.findall(r'"Composite": "([\w.]+)"', module.script()))


def run(module, *inputs, target=PLAIN):
    device = tvm.device(target.get_target_device_type())
    main = relax.VirtualMachine(machine_code.plain_module(module, target), device)["main"]
    return main(*(tvm.runtime.tensor(x, device) for x in inputs)).numpy()


def assert_right(module, name, atol=1e-5, **options):
    x, function = NETWORKS[name][:2]
    assert_same([run(module, x, **options)], [function(x)], atol=atol)


LAYERS = {
    "cnn": {
        "nn.conv2d": 1,
        "add": 1,
        "nn.relu": 1,
        "nn.max_pool2d": 1,
        "matmul": 1,
        "nn.softmax": 1,
    },
    "transformer": {
        "nn.layer_norm": 1,
        "matmul": 4,
        "multiply": 1,
        "nn.attention": 1,
        "add": 2,
        "nn.gelu": 1,
    },
}


@each_format
@each_network
def test_each_format_gives_the_same_operators(name, format):
    module = load(name, format, finite_math=True)
    found = {
        key: n for key, n in operators(module).items() if key not in ("reshape", "permute_dims")
    }
    assert found == LAYERS[name]
    assert_right(module, name)
    drop_in = getattr(uf, f"from_{format}")(getattr(NETWORKS[name], format)())
    assert operators(drop_in) == operators(module)


PLAIN = {
    "relu6": (jax.nn.relu6, {"clip": 1}),
    "leaky relu": (jax.nn.leaky_relu, {"nn.leakyrelu": 1}),
    "maximum": (lambda x: jnp.maximum(x, -x), {"maximum": 1, "negative": 1}),
    "reduction": (lambda x: jnp.min(x, 1, keepdims=True), {"min": 1}),
}


@pytest.mark.parametrize("name", PLAIN)
def test_finite_math_gives_one_operator(name):
    (function, expected), x = PLAIN[name], floats(3, 4) * 5
    module = uf.lower(uf.read(jax.jit(function).lower(x)), finite_math=True)
    assert {key: n for key, n in operators(module).items() if key != "reshape"} == expected
    assert_same([run(module, x)], [function(x)])


def test_finite_math_still_finds_the_infinity_that_a_mask_makes():
    def function(x):
        return jnp.where(x > 0, x, -np.inf).max(1)

    x = np.float32([[-1, -2], [-1, 2]])
    assert_same([run(uf.load(jax.jit(function).lower(x), finite_math=True), x)], [function(x)])


def test_by_default_relu_is_one_operator_that_keeps_nan():
    assert operators(uf.lower(graph_of(ops.relu, floats(3)))) == {"maximum": 1}
    x = np.float32([[np.nan, -2, 3, 9]])
    module = uf.lower(graph_of(lambda x: ops.clip(ops.relu(x + 1) * 2, 1, 6), x))
    fused = relax.get_pipeline("zero")(module)
    assert_same([run(fused, x)], [np.float32([[np.nan, 1, 6, 6]])])


@each_format
@each_network
def test_mixed_precision(name, format):
    module = relax.transform.ToMixedPrecision()(load(name, format))
    assert "float16" in module.script()
    assert_right(module, name, atol=2e-2)


@each_format
@pytest.mark.parametrize("layouts", [["NHWC", "OHWI"], ["NCHW", "OIHW"]])
def test_converting_the_layout(format, layouts):
    module = relax.transform.ConvertLayout({"relax.nn.conv2d": layouts})(load("cnn", format))
    assert f'kernel_layout="{layouts[1]}"' in module.script()
    assert_right(module, "cnn")


@each_format
@each_network
def test_fusing_by_pattern(name, format):
    patterns = {
        "cnn": make_conv2d_pattern(True, "relax.nn.relu"),
        "transformer": make_attention_pattern(),
    }
    module = load(name, format, finite_math=True)
    module = relax.transform.FuseOpsByPattern([("my.block", *patterns[name])])(module)
    assert composites(module) == {"my.block"}
    assert_right(module, name)


@each_format
@each_network
def test_partitioning_for_libraries(name, format):
    module = load(name, format, target="cuda", finite_math=True)
    for_cublas = partition_for_cublas(module)
    assert "matmul" not in operators(for_cublas)
    assert name == "cnn" or "cublas.matmul_bias_gelu" in composites(for_cublas)
    for_tensorrt = partition_for_tensorrt(module)
    assert not {"matmul", "add", "nn.conv2d", "nn.layer_norm"} & operators(for_tensorrt).keys()


def test_attention_with_a_mask():
    inputs = [*(floats(2, 3, 5, 8) for _ in "qkv"), floats(2, 1, 1, 5)]
    graph = graph_of(lambda q, k, v, mask: ops.attention(q, k, v, 0.2, mask), *inputs)
    module, expected = uf.lower(graph), runner(graph, "evaluate")(*inputs)
    assert_same([run(relax.transform.ToMixedPrecision()(module), *inputs)], expected, atol=0.01)
    pattern = make_attention_rewrite_pattern("BSNH", "BSNH", with_bias=True, with_cast=False)
    module["main"] = relax.dpl.rewrite_call(*pattern, module["main"])
    assert "nn.attention_bias" in operators(module)
    assert_same([run(module, *inputs)], expected)


def test_no_pass_removes_a_check():
    graph = graph_of(lambda x, at: ops.take(x, at, 0, ops.Bounds.STRICT), floats(3), np.int64(0))
    module = relax.transform.CanonicalizeBindings()(uf.lower(graph))
    module = relax.transform.DeadCodeElimination()(relax.get_pipeline("zero")(module))
    with pytest.raises(ValueError, match="out of range"):
        run(module, floats(3), np.array(3))


def test_a_quantized_product_goes_to_cublas():
    x, w = codes("uint8", 128, 96), codes("int8", 96, 80)

    def layer(x):
        return ops.matmul(ops.dequantize(x, 0.5, 100), ops.dequantize(as_weight(w), 0.25, 0))

    module = uf.lower(
        graph_of(layer, x), target={"kind": "cuda", "arch": "sm_80", "libs": ["cublas"]}
    )
    assert composites(partition_for_cublas(module)) == {"cublas.matmul"}
    assert_same([run(module, x)], [np.float32((x.astype(int) - 100) @ w / 8)])


@opencl.needed
@each_format
@each_network
def test_dlight_schedules_a_module_that_was_loaded_for_no_target(name, format):
    assert_right(load(name, format), name, target=opencl.target())


TUNE = """
import pathlib, sys, tempfile, tvm
from tvm.s_tir import meta_schedule
target = tvm.target.Target({"kind": "llvm", "num-cores": 1})
builder = meta_schedule.builder.LocalBuilder(f_build=lambda f, to, _: tvm.tirx.build(f, to))
search = dict(cost_model="random", strategy="replay-trace", num_trials_per_iter=2, builder=builder)
for path in map(pathlib.Path, sys.argv[1:]):
    module, folder = tvm.ir.load_json(path.read_text()), tempfile.mkdtemp(dir=path.parent)
    database = meta_schedule.relax_integration.tune_relax(module, {}, target, folder, 2, **search)
    with target, database:
        path.write_text(tvm.ir.save_json(tvm.relax.transform.MetaScheduleApplyDatabase()(module)))
"""


@pytest.mark.slow
def test_tuning(tmp_path):
    """In a process of its own, since MetaSchedule takes minutes to start beside pytest and JAX."""
    paths = {
        (name, format): tmp_path / f"{name}-{format}" for name in NETWORKS for format in FORMATS
    }
    for key, path in paths.items():
        path.write_text(tvm.ir.save_json(relax.get_pipeline("zero")(load(*key))))
    subprocess.run([sys.executable, "-c", TUNE, *paths.values()], check=True)
    for (name, _), path in paths.items():
        module = tvm.ir.load_json(path.read_text())
        assert "tirx.is_scheduled" in module.script()
        assert_right(module, name)


def looped(x):
    return ops.while_loop(lambda y: ops.reduce(y, Fn.MAX) < 9, lambda y: Fn.ABS(y) * 2, [x])[0]


BETWEEN_PRODUCTS = {
    "extremes": lambda x: Fn.MAX(x, -x) + ops.reduce(x, Fn.MAX, [1], keep=True),
    "functions": lambda x: ops.softplus(x) + Fn.ABS(x) ** 2.4 + Fn.TANH(x) + Fn.CBRT(x),
    "indices": lambda x: ops.take(x, ops.arg_reduce(x, Fn.MAX, 1) % 2, 0, ops.Bounds.STRICT),
    "sequential": lambda x: (
        ops.cumulative(x, Fn.ADD, 1) + ops.scatter(x, {0: ops.constant(0)}, x[1])
    ),
    "sizes": lambda x: ops.reshape(ops.concat([x, x], 0), [-1, 2, 4])[:, 0],
    "a branch": lambda x: ops.branch(x[0, 0] < 100, lambda: x * 2, lambda: x)[0],
    "a counted loop": lambda x: ops.for_loop(3, lambda _, y: y + x, [x])[0],
    "a loop": looped,
}


@pytest.mark.parametrize("name", BETWEEN_PRODUCTS)
def test_mixed_precision_takes_kernels_and_control_flow(name):
    x = floats(3, 4)
    graph = graph_of(
        lambda x: ops.matmul(BETWEEN_PRODUCTS[name](ops.matmul(x, weight(4, 4))), weight(4, 4)),
        ("float32", (dims.symbol("n"), 4)),
    )
    module = relax.transform.ToMixedPrecision()(uf.lower(graph))
    assert "float16" in module.script()
    assert_same([run(module, x)], runner(graph, "evaluate")(x), rtol=0.02, atol=0.2)


def test_a_long_formula_for_a_size_gets_a_name():
    def frames(x):
        for _ in range(3):
            x = x[: (dims.maximum(x.shape[0] - 3, 0) // 2 + x.shape[0] // 3)] * 2
        return x

    module = uf.lower(graph_of(frames, ("float32", (dims.symbol("n"),))))
    assert max(len(x) for x in re.findall(r"R\.Tensor\(.*?dtype", module["main"].script())) < 100
    assert_same([run(module, np.ones(60, "float32"))], [np.full(29, 8, "float32")])


@pytest.mark.slow
def test_an_exported_library_runs_over_rpc(tmp_path):
    """The steps of TVM's tutorials on exporting and on RPC, with a server on the loopback."""
    network = NETWORKS["cnn"]
    module = uf.from_onnx(network.onnx(), keep_params_in_input=True)
    module, params = relax.frontend.detach_params(module)
    tvm.compile(relax.get_pipeline()(module), "llvm").export_library(str(tmp_path / "model.so"))
    server = rpc.Server("127.0.0.1", port=9190, port_end=9290, silent=True)
    try:
        remote = rpc.connect("127.0.0.1", server.port)
        remote.upload(str(tmp_path / "model.so"))
        machine = relax.VirtualMachine(remote.load_module("model.so"), remote.cpu())
        arrays = [network.x, *(weight.numpy() for weight in params["main"])]
        machine.set_input("main", *(tvm.runtime.tensor(x, remote.cpu()) for x in arrays))
        machine.invoke_stateful("main")
        assert_same([machine.get_outputs("main").numpy()], [network.function(network.x)])
    finally:
        server.terminate()
