"""The QR algorithm on the matrices that are hardest for it, against LAPACK."""

import numpy as np
import pytest
import scipy.linalg

from tests.backends.cpu.guards import ANY_CPU, fenced, guarded_model
from tests.backends.cpu.selection import chosen_kernels
from tests.seeding import RNG
from tests.support import graph_of, runner
from unified_frontend.ir import dims
from unified_frontend.library import spectral

SQUARE = ("float64", [dims.symbol("n")] * 2)


def hard_matrices(size):
    plain, steps = RNG.standard_normal((size, size)), np.arange(size)
    q, beside = np.linalg.qr(plain).Q, np.eye(size, k=1)
    yield from (plain, q, 0 * plain, np.ones_like(plain), np.triu(plain), beside, beside.T)
    yield from (scipy.linalg.hilbert(size), plain[:, :2] @ plain[:2], q * (-1) ** steps @ q.T)
    yield np.diag(abs(steps - size // 2)) + beside + beside.T  # Wilkinson's, with close pairs
    for digits in (17, 200):
        grades, jumps = np.logspace(0, -digits, size), 10 ** RNG.uniform(-digits, 0, plain.shape)
        graded = plain * grades * grades[:, None]
        yield from (q * grades @ q.T, graded, graded[::-1, ::-1].copy(), plain * grades)
        yield jumps * (np.eye(size) + beside + beside.T)


def assert_near(actual, expected, scale=1):
    np.testing.assert_allclose(actual, expected, 0, 100 * np.finfo(actual.dtype).eps * scale)


def check_eigh(a, values, vectors):
    whole = np.tril(a) + np.tril(a, -1).T
    norm = np.linalg.norm(whole, 2)
    assert_near(values, np.linalg.eigvalsh(whole), norm)
    assert_near(vectors * values @ vectors.T, whole, norm)
    assert_near(vectors.T @ vectors, np.eye(len(a)))


def check_svd(a, u, s, vh):
    assert_near(s, np.linalg.svd(a, compute_uv=False), s[0])
    assert_near(u[:, : len(s)] * s @ vh[: len(s)], a, s[0])
    assert_near(u.T @ u, np.eye(u.shape[1]))
    assert_near(vh @ vh.T, np.eye(len(vh)))


@pytest.mark.parametrize(
    ("kernel", "function", "check"),
    [
        ("eigensystem", spectral.eigh, check_eigh),
        ("singular_system", lambda a: spectral.svd(a, full=False), check_svd),
    ],
)
def test_hard_matrices(kernel, function, check):
    graph = graph_of(function, SQUARE)
    assert kernel in chosen_kernels(graph)
    model = guarded_model(graph, ANY_CPU[RNG.integers(len(ANY_CPU))])
    for size in (1, 2, 3, 16, 17, 50):
        for a in hard_matrices(size):
            check(a, *model(fenced(a)))
    assert not any(y.size for y in model(np.zeros((0, 0))))
    for number in (np.nan, np.inf):
        assert all(np.isnan(y).all() for y in model(np.diag([1, number, 2])))


@pytest.mark.parametrize("shape", [(1, 1), (9, 1), (2, 7), (40, 19)])
@pytest.mark.parametrize("full", [False, True])
def test_matrices_that_are_not_square(shape, full):
    a = RNG.standard_normal(shape, np.float32)
    check_svd(a, *runner(graph_of(lambda a: spectral.svd(a, full=full), a), "compile")(a))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (3, 0)])
def test_empty_matrices_of_a_fixed_shape(shape):
    a = np.zeros(shape, np.float32)
    actual = runner(graph_of(lambda a: spectral.svd(a, full=True), a), "compile")(a)
    for got, expected in zip(actual, np.linalg.svd(a), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_one_matrix_is_factored_once():
    graph = graph_of(lambda a: (spectral.eigh(a)[0], spectral.eigh(a)[1]), SQUARE)
    assert chosen_kernels(graph).count("eigensystem") == 1
