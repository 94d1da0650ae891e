import pytest

from tests.backends.cpu.selection import chosen_kernels
from tests.passes.rewriting import floats, weight
from tests.support import check, graph_of, runner
from unified_frontend.ir import (
    Fn,
    ops,
)


def dense(x):
    return ops.matmul(x, weight(16, 16))


def shared(x):
    y = ops.relu(dense(ops.transpose(x, (1, 0))) + weight(16))
    return y / ops.reduce(y, Fn.MAX, [0], keep=True)


def standardized(x):
    centered = x - ops.mean(x, [0], keep=True)
    return centered / ops.mean(centered * centered, [0], keep=True)


def long_chain(x):
    for _ in range(50):
        x = Fn.ABS(x - 0.01)
    return x


GROUPS = {
    "a chain": (lambda x: Fn.EXP(-x) * x + 1, "elementwise"),
    "an epilogue with a residual": (lambda x: ops.gelu(dense(x) + weight(16)) + x, "matmul"),
    "views before an anchor": (lambda x: dense(ops.transpose(x, (1, 0))[::2]), "matmul"),
    "arithmetic before a sum": (lambda x: ops.reduce(x * x, Fn.ADD, [1]), "reduce"),
    "arithmetic that a product would repeat": (lambda x: dense(Fn.EXP(x)), "elementwise matmul"),
    "two anchors": (lambda x: dense(dense(x) / 4), "matmul matmul"),
    "a result with two readers": (shared, "matmul reduce elementwise"),
    "a difference from the mean": (standardized, "reduce reduce elementwise"),
    "an anchor that is cropped": (lambda x: -dense(x)[:, :5], "matmul elementwise"),
    "too many nodes": (long_chain, "elementwise elementwise"),
}


@pytest.mark.parametrize("name", GROUPS)
def test_kernels(name):
    (function, expected), x = GROUPS[name], floats(16, 16)
    program = graph_of(function, x)
    assert chosen_kernels(program) == expected.split()
    check(program, [x], runner(program, "evaluate")(x), ways=["compile"], atol=1e-4)
