import numpy as np
import pytest

import unified_frontend as uf
from tests.backends.cpu.guards import fenced
from tests.backends.cpu.selection import chosen_kernels
from tests.passes.rewriting import codes
from tests.support import assert_same, graph_of, runner
from unified_frontend.build.targets import Target
from unified_frontend.ir import Fn, dims, ops
from unified_frontend.library.fixed_point import look_up

TABLE = codes("int8", 256)


def swish(x):
    product = ops.centered(look_up(TABLE, x), -128) * ops.centered(x, 3)
    return ops.saturate(ops.requantize(product, 0.004, ops.Rounding.TWICE), "uint8")


def dequantized_tanh(x):
    return ops.quantize(Fn.TANH(ops.dequantize(x, 0.02, 3)), 1 / 128, 0, "int8")


@pytest.mark.parametrize("target", ["native", "x86-64-v2", "x86-64-v3", "x86-64-v4"])
def test_a_chain_from_bytes_to_bytes_is_one_table(target):
    if Target.of(target).platform.obstacle():
        pytest.skip("this CPU cannot run it")
    graph = graph_of(lambda x: (swish(x), dequantized_tanh(x)), ("int8", [dims.symbol("n")]))
    assert chosen_kernels(graph) == ["look_up"] * 2
    model = uf.compile(graph, target=target)
    for length in (5, 1003):
        x = np.arange(length).astype("int8")
        assert_same(model(fenced(x)), runner(graph, "evaluate")(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: ops.saturate(ops.centered(x, 1) * 3, "int8"),
        lambda x, y: ops.quantize(
            Fn.TANH(ops.cast(x, "float32") - ops.cast(y, "float32")), 0.1, 0, "int8"
        ),
    ],
    ids=["cheap", "of two tensors"],
)
def test_near_misses(function):
    x, y = codes("int8", 40, 30), codes("int8", 40, 30)
    graph = graph_of(function, x, y)
    assert "look_up" not in chosen_kernels(graph)
    assert_same(runner(graph, "compile")(x, y), runner(graph, "evaluate")(x, y))
