import pytest

from tests.passes.rewriting import (
    as_weight,
    assert_unchanged,
    codes,
    computed,
    floats,
    rewritten,
    weight,
)
from unified_frontend.backends.portable.contractions import byte_contractions, standard_operands
from unified_frontend.build.targets import parsed
from unified_frontend.ir import Window, ops

WINDOW, LAYOUT = Window.of([3, 3], low=[1, 1], high=[1, 1]), ops.ConvLayout.of("NHWC", "OHWI")
PRODUCTS = {
    "convolution": (lambda x, w: ops.conv(x, w, WINDOW, LAYOUT), (6, 3, 3, 4)),
    "matrix": (lambda x, w: ops.dot(x, w, ([3], [1])), (6, 4)),
}


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_bytes_are_multiplied_as_bytes(name, dtype):
    (product, shape), x = PRODUCTS[name], codes(dtype, 1, 5, 5, 4)

    def layer(zero_point):
        w = codes("int8", *shape)
        return lambda x: product(ops.centered(x, 7), ops.centered(as_weight(w), zero_point))

    program = rewritten(byte_contractions(parsed("llvm")), layer(0), x, ways=["load"])
    assert any(getattr(node.op, "widens", False) for node in computed(program))
    assert_unchanged(byte_contractions(parsed("llvm")), layer(3), x)


@pytest.mark.parametrize("name", PRODUCTS)
def test_weights_are_transposed_before_the_call(name):
    (product, shape), x = PRODUCTS[name], floats(1, 5, 5, 4)
    program = rewritten(standard_operands, lambda x: product(x, weight(*shape)), x, ways=["load"])
    assert computed(program)[0].inputs[1].shape[-1] == 6
    assert_unchanged(standard_operands, product, x, floats(*shape))
