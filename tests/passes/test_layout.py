import pytest

from tests.passes.rewriting import assert_unchanged, floats, operators, rewritten, weight
from unified_frontend import passes
from unified_frontend.ir import Fn, Window, ops

NCHW = ops.ConvLayout.of("NCHW", "OIHW")


def conv(x):
    return ops.conv(x, weight(4, x.shape[1], 3, 3) / 6, Window.of([3, 3], low=[1, 1]), NCHW)


def shuffled(x):
    n, _, height, width = x.shape
    groups = ops.reshape(x, (n, 2, 2, height, width))
    return ops.reshape(ops.transpose(groups, (0, 2, 1, 3, 4)), x.shape)


BETWEEN = {
    "elementwise": lambda x: ops.relu(x + weight(4, 1, 1)),
    "pool": lambda x: ops.reduce_window(x, Fn.MAX, Window.of([2, 2]).embedded(4, 2)),
    "concat": lambda x: ops.concat([x, -x], 1),
    "softmax": lambda x: ops.softmax(x, 1),
    "squeeze and excite": lambda x: x * ops.mean(x, [2, 3], keep=True),
    "slice and pad": lambda x: ops.pad(x[:, 1:], [0, 0, 1, 0], [0] * 4, 2),
}


def transposes(between):
    program = rewritten(passes.channels_last, lambda x: conv(between(conv(x))), floats(1, 4, 7, 6))
    return operators(program).split().count("Transpose")


@pytest.mark.parametrize("name", BETWEEN)
def test_only_the_two_ends_are_transposed(name):
    assert transposes(BETWEEN[name]) == 2


def test_a_channel_shuffle_keeps_its_own_transpose():
    assert transposes(shuffled) == 3


def test_a_reshape_across_channels_and_rows_sees_the_models_order():
    assert transposes(lambda x: ops.reshape(x, (1, 6, 4, 5))) == 4


def pool(x):
    return ops.reduce_window(x, Fn.MAX, Window.of([3], low=[1], high=[1]).embedded(3, 2))


def test_a_lone_pool_of_long_rows_stays():
    assert_unchanged(passes.channels_last, pool, floats(1, 4, 40))


def test_a_pool_between_transposes_needs_neither():
    def function(x):
        return ops.transpose(pool(ops.transpose(x, (0, 2, 1))), (0, 2, 1))

    assert operators(rewritten(passes.channels_last, function, floats(1, 40, 4))) == "ReduceWindow"


def test_a_graph_without_windows_stays():
    assert_unchanged(passes.channels_last, lambda x: ops.softmax(x * x, 1), floats(1, 4, 7, 6))
