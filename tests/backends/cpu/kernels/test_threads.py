"""Sequential operators and factorizations share their work, and give the same bits when they do."""

import os

import numpy as np
import pytest
import scipy.linalg

import unified_frontend as uf
from tests.passes.rewriting import floats
from tests.seeding import RNG
from tests.support import assert_same, graph_of
from unified_frontend.build.native_code import NativeCode
from unified_frontend.build.targets import Target
from unified_frontend.ir import Fn, dims, ops
from unified_frontend.library import linalg, spectral


def threaded(function, *inputs):
    graph = graph_of(function, *inputs)
    alone, shared = (uf.compile(graph, threads=count) for count in (1, 2))
    assert NativeCode(graph, Target.of(None), None, threaded=True, prefix="uf").has_parallel_loops
    results = shared(*inputs)
    assert_same(results, alone(*inputs), rtol=0, atol=0)
    return results


@pytest.mark.parametrize(
    ("shape", "indices"),
    [
        ((37, 200), {0: (900,)}),
        ((5, 37, 30), {1: (900,)}),
        ((9, 50), {0: (40, 1), 1: (40, 4000)}),
        ((9, 50), {0: (1, 1), 1: (40, 4000)}),
        ((300,), {0: (140000,)}),
    ],
)
@pytest.mark.parametrize("combine", [None, Fn.ADD])
def test_a_scatter_keeps_the_order_of_duplicates(shape, indices, combine):
    x = floats(*shape)
    places = [RNG.integers(0, shape[axis], size) for axis, size in indices.items()]
    key, expected = (*[slice(None)] * min(indices), *places), x.copy()
    updates = floats(*x[key].shape)
    if combine:
        np.add.at(expected, key, updates)
    else:
        expected[key] = updates

    def scatter(x, updates, *places):
        return ops.scatter(x, dict(zip(indices, places, strict=True)), updates, combine)

    assert_same(threaded(scatter, x, updates, *places), [expected], rtol=0, atol=0)


def test_a_scatter_drops_what_is_outside():
    x, updates, rows = floats(37, 200), floats(900, 200), RNG.integers(-5, 45, 900)
    is_inside, expected = (rows >= 0) & (rows < 37), x.copy()
    expected[rows[is_inside]] = updates[is_inside]
    assert_same(threaded(lambda x, i, u: ops.scatter(x, {0: i}, u), x, rows, updates), [expected])


@pytest.mark.parametrize("axis", range(3))
def test_cumulative_sums(axis):
    x = floats(3, 70, 700)
    assert_same(threaded(ops.Cumulative(Fn.ADD, axis), x), [x.cumsum(axis)], rtol=0, atol=0)


def test_a_batch_of_sorts_with_a_comparator():
    def by_size(x):
        before = ops.scalar_region(lambda a, b: Fn.LT(Fn.ABS(a), Fn.ABS(b)), [x.dtype] * 2, [bool])
        return ops.ArgSort(1, before=before)(x)

    x = RNG.integers(-9, 9, (90, 100))
    assert_same(threaded(by_size, x), [np.argsort(abs(x), stable=True)])


def test_one_large_matrix_by_elimination():
    a = RNG.standard_normal((370, 370))
    positive = a @ a.T + 370 * np.eye(370)
    factors, swaps = scipy.linalg.lu_factor(a)
    assert_same(threaded(linalg.lu, a), [factors, swaps.astype("int64")], 0, 1e-10)
    lower = np.linalg.cholesky(positive)
    assert_same(threaded(linalg.cholesky, positive)[:1], [lower], 0, 1e-12)
    solved = threaded(lambda a, b: linalg.solve_triangular(a, b, lower=True), lower, a)
    assert_same(solved, [np.linalg.solve(lower, a)], 0, 1e-12)


def test_one_large_matrix_by_reflections():
    a = RNG.standard_normal((230, 170))
    factors, scales = threaded(linalg.householder, a)
    (q,) = threaded(linalg.householder_product, factors, scales)
    assert_same([q, np.triu(factors)[:170]], np.linalg.qr(a), 0, 1e-12)


def test_one_large_matrix_by_rotations():
    a = RNG.standard_normal((370, 370))
    u, s, vh = threaded(lambda a: spectral.svd(a, full=False), a)
    assert_same([s, u * s @ vh], [np.linalg.svd(a, compute_uv=False), a], 0, 1e-12)


def test_the_call_decides_whether_a_dynamic_shape_is_worth_threads():
    model = uf.compile(graph_of(lambda x: x * 2, ("float32", (dims.symbol("n"),))), threads=2)
    small, large, before = floats(1000), floats(2**20), set(os.listdir("/proc/self/task"))
    assert_same(model(small), [small * 2])
    assert not set(os.listdir("/proc/self/task")) - before
    assert_same(model(large), [large * 2])
    assert set(os.listdir("/proc/self/task")) - before


def test_the_inner_product_of_two_long_vectors():
    a, b = np.full((2, 2**15), 0.5, "float32")
    graph = graph_of(ops.matmul, *[("float32", (dims.symbol("n"),))] * 2)
    assert_same(uf.compile(graph, threads=2)(a, b), [np.float32(2**13)])
