"""Softmax and norms against SciPy, on rows that end inside a vector and blocks that lack rows."""

import numpy as np
import pytest
import scipy.special

from tests.backends.cpu.guards import ANY_CPU, fenced, guarded_model
from tests.backends.cpu.selection import chosen_kernels
from tests.passes.rewriting import floats
from tests.seeding import RNG
from tests.support import assert_same, graph_of, runner
from unified_frontend.ir import dims, ops


def functions(x):
    norms = [ops.normalize(x, [-1], 1e-3, centered=centered) for centered in (True, False)]
    return ops.softmax(x), ops.softmax(x, log=True), *norms


def expected(x):
    x = x.astype(float)
    with np.errstate(invalid="ignore"):
        norms = [
            y / np.sqrt((y * y).mean(-1)[..., None] + 1e-3) for y in (x - x.mean(-1)[..., None], x)
        ]
        powers = scipy.special.softmax(x, -1)
        logs = np.where(np.isnan(powers), np.nan, scipy.special.log_softmax(x, -1))
    return [y.astype("float32") for y in (powers, logs, *norms)]


@pytest.mark.parametrize("shape", [(1,), (21, 3), (2, 19, 1, 40), (35, 64), (3, 197), (2, 601)])
def test_fixed_lengths(shape):
    x = floats(*shape) * 3 + 2
    graph = graph_of(functions, x)
    assert sorted(chosen_kernels(graph)) == ["normalize"] * 2 + ["softmax"] * 2
    model = guarded_model(graph, ANY_CPU[RNG.integers(len(ANY_CPU))])
    assert_same(model(fenced(x)), expected(x), atol=1e-5)


@pytest.mark.parametrize("is_length_open", [False, True])
def test_dynamic_shapes(is_length_open):
    length = dims.symbol("length") if is_length_open else 23
    model = guarded_model(graph_of(functions, ("float32", [dims.symbol("n"), length])), ANY_CPU[-1])
    for rows, length in (1, 1), (16, 15), (17, 16), (40, 37):
        x = floats(rows, length if is_length_open else 23)
        assert_same(model(fenced(x)), expected(x), atol=1e-5)


def test_special_numbers_stay_in_their_rows():
    x = floats(20, 21)
    x[1, 20], x[3, 0], x[5, 7], x[18] = np.nan, np.inf, -np.inf, -np.inf
    assert_same(runner(graph_of(functions, x), "compile")(x), expected(x), atol=1e-5)


def test_a_logarithm_near_zero_keeps_its_digits():
    x = np.float32([[0, -30, -40], [5, 5, -40]])
    (y,) = runner(graph_of(lambda x: ops.softmax(x, log=True), x), "compile")(x)
    np.testing.assert_allclose(y[:, 0], [-np.exp(-30) - np.exp(-40), -np.log(2)], 1e-6)
