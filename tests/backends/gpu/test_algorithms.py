"""The sequential operators on the OpenCL device, at lengths that need several launches."""

import numpy as np
import pytest

import unified_frontend as uf
from tests import opencl
from tests.passes.rewriting import assert_unchanged, codes, floats, rewritten
from tests.seeding import RNG
from tests.support import assert_same, check, graph_of, runner
from unified_frontend.backends.gpu.rewrites import find_unique_indices, integer_sort_keys
from unified_frontend.ir import Fn, dims, ops
from unified_frontend.library import boxes, linalg, random, selection

pytestmark = [opencl.needed, pytest.mark.slow]
N = dims.symbol("n")


def on_device(function, *types):
    return runner(graph_of(function, *types), "gpu")


def test_cumulative_operators():
    def scans(x, y):
        return ops.cumulative(x, Fn.ADD, 0), *(ops.cumulative(y, fn, 0) for fn in (Fn.MAX, Fn.MUL))

    model = on_device(scans, ("int32", (N, 2)), ("float32", (N, 2)))
    for length in (0, 1, 64, 65, 70_001):
        x, y = codes("int32", length, 2), floats(length, 2)
        y[length // 2 :, 0] = np.nan
        expected = x.cumsum(0, "int32"), np.maximum.accumulate(y), y.cumprod(0)
        assert_same(model(x, y), expected)


def test_sorts_are_stable():
    def sorts(x):
        return ops.argsort(x, 1), ops.argsort_by([x], 1, lambda a, b: b < a)

    model = on_device(sorts, ("int8", (dims.symbol("m"), N)))
    for length in (0, 1, 2, 5, 16, 17, 1000):
        x = RNG.integers(0, 9, (3, length), "int8")
        assert_same(model(x), [x.argsort(1, stable=True), (-x).argsort(1, stable=True)])


@pytest.mark.parametrize("dtype", ["float32", "uint32"])
def test_a_long_sort_is_left_to_tvm(dtype):
    special = [np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, -1, 1e-40]
    x = RNG.choice(special if dtype == "float32" else [0, 7, 2**31, 2**32 - 1], (700, 2)).astype(
        dtype
    )
    program = rewritten(
        integer_sort_keys, lambda x: ops.argsort(x, 0, descending=True), x, ways=["gpu"]
    )
    assert "R.argsort" in uf.lower(program, target=opencl.target()).script()
    assert_unchanged(integer_sort_keys, lambda x: ops.argsort(x, 0), x[:9])


@pytest.mark.parametrize("count", [5, 300, N])
def test_updates_of_one_element_keep_their_order(count):
    def scatters(x, at, updates):
        doubled = ops.scatter_with([x], {1: at}, [updates], lambda old, new: old * 2 + new)
        return ops.scatter(x, {1: at}, updates), *doubled

    model = on_device(
        scatters, ("int64", (2, 40, 3)), ("int64", (count,)), ("int64", (2, count, 3))
    )
    for length in [0, 1, 300] if count is N else [count]:
        x, updates = RNG.integers(0, 9, (2, 40, 3)), RNG.integers(0, 9, (2, length, 3))
        at = RNG.integers(-1, 3 if length < 9 else 42, length)
        replaced, doubled = x.copy(), x.copy()
        for i in np.flatnonzero((at >= 0) & (at < 40)):
            replaced[:, at[i]] = updates[:, i]
            doubled[:, at[i]] = doubled[:, at[i]] * 2 + updates[:, i]
        assert_same(model(x, at, updates), [replaced, doubled])


def test_unique_indices_need_no_sort():
    def scatter(at):
        return lambda x: ops.scatter(x, {0: ops.constant(at)}, x * 2)

    x, at = floats(300), RNG.permutation(300)
    program = rewritten(find_unique_indices, scatter(at), x, ways=[])
    model, before = runner(program, "gpu"), opencl.launches()
    assert_same(model(x), [(x * 2)[at.argsort()]])
    assert opencl.launches() - before == 3
    assert_unchanged(find_unique_indices, scatter(at // 2), x)


def test_sizes_that_depend_on_data():
    model = on_device(lambda x: selection.true_positions(x), ("bool", (N,)))
    for x in (floats(500) > 0, np.zeros(3, bool)):
        assert_same(model(x), [np.flatnonzero(x)])


def test_fusion_moves_no_kernel_before_the_size_that_it_needs():
    def shifted(x, count):
        early = Fn.EXP(x)
        return early + ops.as_value(ops.as_dims(count)[0], "float32")

    x = floats(5)
    assert_same(on_device(shifted, x, ("int64", (1,)))(x, [3]), [np.exp(x) + 3])


def test_a_result_without_elements():
    check(graph_of(lambda x: x[:0] + 1, floats(3)), [floats(3)], [floats(0)], ways=["gpu"])


def test_random_numbers():
    graph = graph_of(lambda x: x + random.uniform([1000], "float32"), np.float32(0))
    seeded, again = (uf.compile(graph, target=opencl.target(), seed=1) for _ in range(2))
    for model in (runner(graph, "gpu"), seeded):
        (first,), (second,) = model(0.0), model(0.0)
        assert abs(first.mean() - 0.5) < 0.05 and (first != second).mean() > 0.9
    assert_same(again(0.0), [first])


def test_a_long_chain_that_reuses_its_values():
    """Written as one formula, it would have 2**40 terms."""

    def chain(x):
        for _ in range(40):
            x = x * x + x
        return x

    x = codes("int32", 5)
    check(graph_of(chain, x), [x], [chain(x)], ways=["gpu"])


def test_a_condition_sees_the_sizes_of_the_next_step():
    def longer(x):
        return ops.concat([x, ops.constant([1.0], "float32")], 0)

    def grown(x):
        return ops.while_loop(lambda y: ops.reduce(longer(y), Fn.ADD) < 5, longer, [x])

    assert_same(on_device(grown, floats(1))([1]), [np.ones(4, "float32")])


def test_composites_that_hold_an_argmax():
    def both(matrix, corners, scores):
        kept = boxes.non_max_suppression(corners, scores, 2, 0.5)
        return linalg.determinant(matrix), *kept

    matrix = np.float32([[1, 2], [4, 4]])
    corners = np.float32([[[0, 0, 2, 2], [0, 0, 2, 2.5], [5, 5, 6, 6]]])
    scores = np.float32([[[0.5, 0.75, 0.25]]])
    determinant, chosen, *_ = on_device(both, matrix, corners, scores)(matrix, corners, scores)
    assert determinant == -4 and chosen.tolist() == [[[1, 2]]]
