import numpy as np
import pytest

from tests.passes.rewriting import (
    as_weight,
    assert_unchanged,
    codes,
    computed,
    operators,
    rewritten,
)
from unified_frontend import passes
from unified_frontend.ir import Fn, Window, ops


def layer(x_scale=0.1, scales=0.01, dtype="int8"):
    def function(x):
        weights = ops.dequantize(as_weight(codes(dtype, x.shape[1], 6)), np.float32(scales), 0)
        return ops.matmul(ops.dequantize(x, np.float32(x_scale), 3), weights)

    return function


@pytest.mark.parametrize("scales", [0.01, np.linspace(0.01, 0.02, 6)], ids=["tensor", "channel"])
def test_bytes_are_multiplied_as_integers(scales):
    program = rewritten(passes.quantized_contractions, layer(scales=scales), codes("uint8", 2, 7))
    assert operators(program) == "Cast sub Dot Cast mul"
    assert computed(program)[2].outputs[0].dtype == "int32"


NEAR_MISSES = {
    "a scale for each term of the input": (layer(x_scale=np.linspace(1, 2, 7)), 7),
    "a scale for each term of the weights": (layer(scales=np.linspace(1, 2, 7)[:, None]), 7),
    "int16": (layer(dtype="int16"), 7),
    "a sum that may overflow": (layer(), 40_000),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    function, depth = NEAR_MISSES[name]
    assert_unchanged(passes.quantized_contractions, function, codes("uint8", 2, depth))


def pool(scale=0.1, fn=Fn.MAX, padding=1, initial=None):
    window = Window.of([3, 3], [2, 2], low=[padding] * 2).embedded(4, 2)
    return lambda x: ops.reduce_window(ops.dequantize(x, np.float32(scale), 3), fn, window, initial)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("width", [7, 70])
def test_bytes_are_pooled_as_integers(dtype, width):
    program = rewritten(passes.quantized_contractions, pool(), codes(dtype, 1, 20, 6, width))
    assert operators(program) == "ReduceWindow Dequantize"


OTHER_POOLS = {
    "a negative scale": pool(scale=-0.1),
    "a scale for each column": pool(scale=np.linspace(1, 2, 7)),
    "a sum": pool(fn=Fn.ADD),
    "a window of padding alone": pool(padding=3),
    "an initial value": pool(initial=0.25),
}


@pytest.mark.parametrize("name", OTHER_POOLS)
def test_other_pools_stay_in_floats(name):
    assert_unchanged(passes.quantized_contractions, OTHER_POOLS[name], codes("int8", 1, 2, 6, 7))
