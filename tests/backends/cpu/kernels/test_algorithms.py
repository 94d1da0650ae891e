"""The kernels of whole algorithms against NumPy and LAPACK, with every index checked."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import strategies as st

from tests.backends.cpu.guards import fenced, guarded_model
from tests.backends.cpu.kernels.test_any_size import CPUS, examples
from tests.backends.cpu.selection import chosen_kernels
from tests.seeding import RNG
from tests.support import assert_same, graph_of, runner
from unified_frontend.ir import Fn, dims, ops
from unified_frontend.library import boxes, fft, linalg, spectral

SIZES, FLOATS = st.integers(1, 80), st.sampled_from(["float32", "float64"])


def run(data, kernel, function, *inputs, open_axes=None):
    """The sizes are all fixed, or else those on `open_axes` are symbols, one for each number."""
    is_open = data.draw(st.booleans())

    def size(axis, n):
        return dims.symbol(f"n{n}") if is_open and (open_axes is None or axis in open_axes) else n

    graph = graph_of(function, *((x.dtype, [*map(size, range(x.ndim), x.shape)]) for x in inputs))
    assert kernel in chosen_kernels(graph)
    return guarded_model(graph, data.draw(CPUS))(*map(fenced, inputs))


def matrices(data, *shape):
    return RNG.standard_normal((2, *shape)).astype(data.draw(FLOATS))


def assert_close(actual, expected):
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, want, 0, 2000 * np.finfo(got.dtype).eps * abs(want).max())


@examples(5)
def test_lu(data):
    a = matrices(data, data.draw(SIZES), data.draw(SIZES))
    factors, swaps = run(data, "lu", linalg.lu, a)
    for i in range(2):
        expected, pivots, _ = scipy.linalg.lapack.dgetrf(a[i])
        assert_close([factors[i]], [expected])
        np.testing.assert_array_equal(swaps[i], pivots)


@examples(5)
def test_cholesky_and_substitution_ignore_the_other_triangle(data):
    size = data.draw(SIZES)
    a = matrices(data, size, size)
    a = a @ a.mT + size * np.eye(size, dtype=a.dtype)
    b, is_lower = RNG.standard_normal((2, size, data.draw(SIZES))).astype(a.dtype), np.tri(size) > 0

    def solve(a, b):
        factor, failed = linalg.cholesky(a)
        return factor, linalg.solve_triangular(a, b, lower=True), failed

    *actual, failed = run(data, "cholesky", solve, np.where(is_lower, a, np.nan), b)
    assert_close(actual, [np.linalg.cholesky(a), np.linalg.solve(np.tril(a), b)])
    assert not failed.any()


@examples(5)
def test_qr(data):
    a = matrices(data, rows := data.draw(SIZES), columns := data.draw(SIZES))

    def qr(a):
        factors, scales = linalg.householder(a)
        tall = factors if rows >= columns else ops.slice_axis(factors, -1, 0, a.shape[1])
        return linalg.householder_product(tall, scales), factors

    q, factors = run(data, "householder", qr, a)
    assert_close([q, np.triu(factors)[:, : min(rows, columns)]], np.linalg.qr(a))


@examples(3)
def test_singular_values(data):
    a = matrices(data, 40, data.draw(st.integers(1, 40)))
    u, s, vh = run(data, "singular_system", lambda a: spectral.svd(a, full=False), a, open_axes=[0])
    assert_close([s, u * s[:, None] @ vh], [np.linalg.svd(a, compute_uv=False), a])


@pytest.mark.slow
@examples(8)
def test_fourier(data):
    length = data.draw(st.sampled_from([2, 12, 35, 64, 400, 512, 1100, 4096]))
    x = matrices(
        data, data.draw(st.integers(2, 20)), length, data.draw(st.sampled_from([1, 3, 21]))
    )

    def there_and_back(x):
        y = fft.fft(x, 2)
        return Fn.REAL(y), Fn.IMAG(y), Fn.REAL(fft.fft(y, 2, inverse=True))

    y = np.fft.fft(x.astype(float), axis=2)
    assert_close(run(data, "fourier", there_and_back, x, open_axes=[1]), [y.real, y.imag, x])


@examples(12)
def test_top_k_keeps_ties_in_order(data):
    length, axis = data.draw(st.integers(1, 700)), data.draw(st.integers(0, 1))
    k, largest = data.draw(st.integers(1, length)), data.draw(st.booleans())
    dtype = data.draw(st.sampled_from(["float32", "float64", "float16", "uint8", "int64"]))
    x = RNG.integers(0, 50, (length, 3)).astype(dtype)
    if "float" in dtype:
        x[RNG.random(x.shape) < 0.05], x[::7] = np.nan, -x[::7]
    keys = np.nan_to_num(x.astype(float), nan=99)
    expected = np.argsort(-keys if largest else keys, 0, stable=True)[:k]
    x = np.ascontiguousarray(np.moveaxis(x, 0, axis))
    _, positions = run(data, "least", lambda x: ops.top_k(x, k, axis, largest=largest), x)
    assert_same([positions], [np.moveaxis(expected, 0, axis)])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_radix_sort_orders_every_byte_and_keeps_ties(dtype):
    model = runner(graph_of(lambda x: ops.argsort(x, 0), (dtype, [dims.symbol("n")])), "compile")
    wide = RNG.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 300, dtype, endpoint=True)
    for x in wide[:20], np.tile(wide, 3), wide % 7, wide << 24, 0 * wide:
        assert_same(model(x), [np.argsort(x, stable=True)])


@pytest.mark.parametrize("fn", [Fn.MAX, Fn.MIN])
def test_argmax_finds_the_first_extreme_or_nan(fn):
    x = RNG.integers(-3, 3, (40, 70)).astype("float32")
    x[5, 9:] = x[7, 69] = np.nan
    graph = graph_of(lambda x: [ops.arg_reduce(x, fn, axis) for axis in (0, 1)], x)
    assert "arg_reduce" not in chosen_kernels(graph)
    find = np.argmax if fn is Fn.MAX else np.argmin
    assert_same(runner(graph, "compile")(x), [find(x, 0), find(x, 1)])


@examples(5)
def test_suppression(data):
    count, limit = data.draw(st.integers(1, 150)), data.draw(st.integers(1, 60))
    corners = RNG.integers(0, 12, (2, count, 4)).astype("float32")
    scores = RNG.integers(-9, 9, (2, 3, count)).astype("float32")
    scores[:, :, ::11] = np.nan
    bounds = data.draw(st.sampled_from([0, 0.5, 0.9])), data.draw(st.sampled_from([-np.inf, 2]))

    def suppress(corners, scores):
        return boxes.non_max_suppression(corners, scores, limit, *bounds)

    expected = runner(graph_of(suppress, corners, scores), "evaluate")(corners, scores)
    assert_same(run(data, "suppress", suppress, corners, scores), expected)


@examples(6)
def test_transposes_by_squares(data):
    shape = data.draw(
        st.permutations([3, data.draw(st.integers(1, 40)), data.draw(st.integers(16, 70))])
    )
    order, dtype = (
        data.draw(st.permutations([0, 1, 2])),
        data.draw(st.sampled_from(["float32", "int8", "int64"])),
    )
    x = RNG.integers(-50, 50, shape).astype(dtype)
    actual = run(data, "elementwise", lambda x: ops.transpose(x, order) * 2, x)
    assert_same(actual, [x.transpose(order) * 2])


@pytest.mark.parametrize(("way", "dtype"), [("compile", "float32"), ("load", "float64")])
def test_qr_without_full_rank_and_at_extreme_scales(way, dtype):
    """The columns that are left over shrink at each step, until they are subnormal."""

    def qr(a):
        factors, scales = linalg.householder(a)
        return linalg.householder_product(factors, scales), factors

    ones, info = np.ones((24, 24), dtype), np.finfo(dtype)
    model, plain = runner(graph_of(qr, ones), way), RNG.uniform(-1, 1, ones.shape).astype(dtype)
    for a, scale in (ones, 1), (ones, 2**10 * info.tiny), (plain, info.tiny), (ones, info.max / 16):
        q, r = model(a * scale)
        np.testing.assert_allclose(q.T @ q, np.eye(24), atol=50 * info.eps)
        np.testing.assert_allclose(q @ (np.triu(r) / scale), a, atol=50 * info.eps)


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 3, 3)])
def test_factoring_empty_matrices(shape):
    a = np.zeros(shape, np.float32)
    model = runner(graph_of(linalg.cholesky, a), "compile")
    assert_same(model(a), [a, np.zeros(shape[:-2], np.int64)])


def test_a_product_whose_operand_is_converted_from_booleans():
    a, b = RNG.random((5, 5)) < 0.5, RNG.integers(0, 9, (5, 3)).astype(np.float32)
    graph = graph_of(lambda a, b: ops.matmul(ops.cast(a, b.dtype), b), a, b)
    assert_same(runner(graph, "compile")(a, b), [a.astype(np.float32) @ b])
