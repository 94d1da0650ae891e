import pytest

from tests.passes.rewriting import assert_unchanged, computed, floats, operators, rewritten, weight
from unified_frontend.backends.cpu.rewrites.contractions import standard_contractions
from unified_frontend.ir import Window, ops

NHWC = ops.ConvLayout.channels_last(4)
PADDED = Window.of([3, 3], low=[1, 1], high=[1, 1])


def test_a_constant_goes_to_the_right():
    program = rewritten(standard_contractions, lambda x: ops.matmul(weight(5, 4), x), floats(4, 3))
    assert operators(program) == "Transpose Dot Transpose"
    assert computed(program)[1].inputs[1].is_constant


def test_several_summed_axes_become_one():
    def contraction(a, b):
        return ops.dot(a, b, ([0, 2], [2, 1]))

    program = rewritten(standard_contractions, contraction, floats(2, 3, 4), floats(5, 4, 2))
    assert [x.shape for x in computed(program)[-1].inputs] == [(3, 8), (8, 5)]


def test_a_dense_convolution_gets_a_padded_input():
    def layer(x):
        return ops.conv(x, weight(3, 3, 4, 5), PADDED, NHWC)

    pad, conv = computed(rewritten(standard_contractions, layer, floats(1, 5, 5, 4)))
    assert (pad.outputs[0].shape, conv.op.window) == ((1, 7, 7, 4), Window.of([3, 3]))


def test_a_channel_multiplier_becomes_repeated_channels():
    def layer(x):
        return ops.conv(x, weight(3, 3, 1, 8), PADDED, NHWC, 4)

    assert computed(rewritten(standard_contractions, layer, floats(1, 5, 5, 4)))[-1].op.groups == 8


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.conv(x, weight(3, 3, 1, 4), PADDED, NHWC, 4),
        lambda x: ops.matmul(x, weight(4, 2)),
    ],
    ids=["depthwise", "matrices"],
)
def test_what_is_standard_already(function):
    assert_unchanged(standard_contractions, function, floats(1, 5, 5, 4))
