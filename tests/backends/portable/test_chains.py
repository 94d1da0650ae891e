"""Integer arithmetic of one source node as one call."""

import numpy as np
import pytest

from tests import opencl
from tests.passes.rewriting import assert_unchanged, codes, computed, floats, operators, rewritten
from tests.seeding import RNG
from tests.support import check, graph_of
from unified_frontend.backends.portable.chains import join_chains
from unified_frontend.ir import Fn, Origin, ops
from unified_frontend.ir.tracing import current

each_way = pytest.mark.parametrize(
    "via", ["load", pytest.param("gpu", marks=[opencl.needed, pytest.mark.slow])]
)


@each_way
def test_a_requantization_is_one_call(via):
    """The small sums times powers of two give ties of both signs."""
    sums = np.stack([codes("int32", 64), np.arange(-32, 32, dtype="int32")])[..., None].repeat(8, 2)
    scales = np.array([0.5, 0.25, 2**-5, 0.999, 3.7, 1e-3, 1e-9, -0.125])

    def layers(x):
        exact = ops.Rounding.TWICE, ops.Rounding.ONCE, ops.Rounding.FLOAT64_AWAY
        clamped = ops.saturate(ops.requantize((x >> 9) + 5, scales, exact[0]) - 3, "int8")
        return [clamped, *(ops.requantize(x, scales, rounding) for rounding in exact)]

    assert operators(rewritten(join_chains, layers, sums, ways=[via])) == "Chain Chain Chain Chain"


@each_way
def test_a_shift_in_a_chain_takes_any_count(via):
    x, counts = codes("int32", 8), np.int32([0, 1, 31, 32, 64, -1, -(2**31), 2**31 - 1])
    program = rewritten(join_chains, lambda x, n: ((x >> n) ^ (x << n)) | 1, x, counts, ways=[via])
    assert operators(program) == "Chain"


def test_a_formula_that_would_double_at_each_step_is_cut():
    def mixed(x):
        for _ in range(40):
            x = x ^ (x >> 3)
        return x

    program = rewritten(join_chains, mixed, RNG.integers(2**40, size=5), ways=["load"])
    assert 4 < len(computed(program)) < 12


def of_two_nodes(x):
    with current().translating(Origin("Add", "first")):
        x = (x + 1) * x
    return (x ^ 5) & 7


NEAR_MISSES = {
    "floats": (lambda x: Fn.ABS((x + 1) * x - 2), floats(3)),
    "few steps": (lambda x: (x + 1) * x, codes("int8", 3)),
    "two source nodes": (of_two_nodes, codes("int8", 3)),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses(name):
    assert_unchanged(join_chains, *NEAR_MISSES[name])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_numbers_that_would_overflow_in_tvms_simplifier(dtype):
    x, highest = np.array([5, -7, 0], dtype), np.iinfo(dtype).max

    def formulas(x):
        return (
            (x + 1 + 2) % 7 + 1,
            ops.Fn.MAX(x + 1 - 9, highest) - 9,
            (x + 7) % 2 * 999 * 999 * 999,
        )

    expected = np.fmod(x + 3, 7) + 1, np.full(3, highest - 9, dtype), np.fmod(x + 7, 2) * 999**3
    check(graph_of(formulas, x), [x], expected, ways=["load"])
