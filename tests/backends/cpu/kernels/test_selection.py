"""Which kernel each operator gets. `test_any_size.py` has their numbers."""

import pytest

from tests.backends.cpu.selection import chosen_kernels
from tests.passes.rewriting import weight
from tests.support import graph_of
from unified_frontend.ir import (
    Fn,
    Window,
    ops,
)

NHWC = ops.ConvLayout.channels_last(4)


def conv(size=3, channels=64, stride=1, groups=1):
    def function(x):
        kernel = weight(size, size, channels // groups, channels)
        return ops.conv(
            x[..., :channels], kernel, Window.of([size] * 2, [stride] * 2), NHWC, groups
        )

    return function


def pool(*sizes):
    return lambda x: ops.reduce_window(x, Fn.MAX, Window.of(sizes))


CHOICES = {
    "a product": (lambda x: ops.matmul(x, weight(64, 9)), "matmul"),
    "3x3 with many channels": (conv(), "winograd"),
    "3x3 with few channels": (conv(channels=4), "conv"),
    "3x3 with a stride": (conv(stride=2), "conv"),
    "3x3 in groups": (conv(groups=2), "conv"),
    "5x5": (conv(size=5), "conv"),
    "a channel for each group": (conv(groups=64), "depthwise"),
    "a pool": (pool(1, 3, 3, 1), "pool"),
    "a window across channels": (pool(1, 3, 3, 2), "row_pool"),
    "a window across most channels": (pool(1, 3, 3, 60), "reduce_window"),
    "a sum": (lambda x: ops.reduce(x, Fn.ADD, [1]), "reduce"),
    "a softmax of rows": (ops.softmax, "softmax"),
    "a softmax of columns": (lambda x: ops.softmax(x, 1), "elementwise"),
    "a norm of rows": (lambda x: ops.normalize(x, [3], 1e-5), "normalize"),
    "attention": (lambda x: ops.attention(x, x, x, 0.1), "attention"),
    "a sort": (lambda x: ops.argsort(x, 3), "least"),
}


@pytest.mark.parametrize("name", CHOICES)
def test_the_last_kernel(name):
    function, expected = CHOICES[name]
    assert chosen_kernels(graph_of(function, ("float32", (1, 30, 30, 64))))[-1] == expected
