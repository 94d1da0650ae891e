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
from unified_frontend.ir import ops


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
