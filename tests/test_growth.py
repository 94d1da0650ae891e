"""Long chains build and give NumPy's answer. Each would never finish if a formula were repeated."""

import numpy as np
import pytest

import unified_frontend as uf
from tests.seeding import RNG
from tests.support import BUILDS, assert_same, check, graph_of, runner
from unified_frontend.ir import Fn, dims, ops

N = dims.symbol("n")


def test_euler_steps():
    def grown(x):
        for _ in range(40):
            x = x + 0.1 * x * (1 - x)
        return x

    x = RNG.random(64, np.float32)
    check(graph_of(grown, x), [x], [grown(x)], rtol=1e-4)


def test_rounds_of_a_hash():
    def hashed(x):
        for _ in range(12):
            x = x * 77 + 5 ^ 3
        return x

    x = RNG.integers(2**32, size=64, dtype=np.uint32)
    check(graph_of(hashed, x), [x], [hashed(x)])


def test_channel_shuffles():
    def shuffled(x, reshape, transpose):
        for _ in range(30):
            x = reshape(transpose(reshape(x, (3, 8, 5)), (1, 0, 2)), (24, 5))
        return x

    x = RNG.random((24, 5), np.float32)
    graph = graph_of(lambda x: shuffled(x, ops.reshape, ops.transpose), x)
    check(graph, [x], [shuffled(x, np.reshape, np.transpose)])


def chained(size):
    for divisor in range(3, 40):
        size = size // 2 + size % divisor + 1
    return size


def counted(x):
    """A long size is a shape, a number in a kernel, and is read inside a branch and a loop."""
    size = chained(x.shape[0])
    ramp = ops.cast(ops.iota(size), "float32") + ops.as_value(size, "float32")
    (ramp,) = ops.branch(ops.reduce(x, Fn.ADD) > 0, lambda: ramp[::-1], lambda: ramp)
    return ops.for_loop(2, lambda _, y: y + ops.as_value(size, "float32"), [ramp])


@pytest.mark.parametrize("via", ["evaluate", *BUILDS])
def test_a_long_chain_of_size_arithmetic(via):
    model = runner(graph_of(counted, ("float32", [N])), via)
    for n in (1, 77, 5000):
        size = chained(n)
        assert_same(model(np.ones(n, "f")), [np.arange(size, dtype="f")[::-1] + 3 * size])


@pytest.mark.parametrize("via", BUILDS)
def test_many_sizes_that_may_each_be_one(via):
    types = [("float32", [dims.symbol(f"n{i}")]) for i in range(14)]
    model = runner(graph_of(lambda first, *others: sum(others, first), *types), via)
    for length in (5, 0):
        parts = [RNG.random(length if i % 3 == 2 else 1, np.float32) for i in range(14)]
        assert_same(model(*parts), [sum(parts)])
    with pytest.raises(uf.InputError, match="cannot broadcast"):
        model(*parts[:-1], np.ones(2, "f"))
