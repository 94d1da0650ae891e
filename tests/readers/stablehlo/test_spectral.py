"""`eigh`, `svd` and what JAX makes of them. Vectors have no fixed sign, so products compare."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_frontend as uf
from tests.readers.stablehlo import xla
from tests.support import assert_same, runner

pytestmark = pytest.mark.slow


def adjoint(a):
    return jnp.swapaxes(a, -1, -2).conj()


def eigen(a, lower=True):
    vectors, values = jax.lax.linalg.eigh(a, lower=lower, symmetrize_input=False)
    return values, (vectors * values[..., None, :]) @ adjoint(vectors), adjoint(vectors) @ vectors


def singular(a, full=False):
    u, s, vh = jnp.linalg.svd(a, full_matrices=full)
    product = (u[..., : s.shape[-1]] * s[..., None, :]) @ vh[..., : s.shape[-1], :]
    return s, product, adjoint(u) @ u, vh @ adjoint(vh)


def test_eigenvalues_from_either_triangle():
    xla.check_jax(eigen, xla.normal(2, 5, 5))
    xla.check_jax(lambda a: eigen(a, False), xla.normal(4, 4, dtype="complex64"), ways=["compile"])


@pytest.mark.slow
def test_singular_values_of_tall_wide_and_complex_matrices():
    xla.check_jax(lambda a: singular(a, full=True), xla.normal(2, 5, 3))
    xla.check_jax(singular, xla.normal(3, 6, dtype="complex64"), ways=["compile"])


def test_degenerate_matrices():
    model = runner(jax.jit(lambda a: eigen(a) + singular(a)).lower(np.eye(5, dtype="f")), "compile")
    ones, plain = np.ones((5, 5), "f"), xla.normal(5, 5)
    for a, scale in (
        (0 * ones, 1),
        (ones, 1),
        (np.eye(5, dtype="f"), 1),
        (plain, 1e30),
        (plain, 1e-30),
    ):
        expected = xla.results(lambda a: eigen(a) + singular(a), a)
        factors = np.float32([scale, scale, 1, scale, scale, 1, 1])
        assert_same(
            list(map(np.divide, model(a * np.float32(scale)), factors)), expected, atol=1e-5
        )
    assert all(np.isnan(y).all() for y in model(np.where(np.eye(5), np.float32("nan"), plain)))


def test_float64_is_as_exact_as_lapack():
    with jax.enable_x64():
        a = xla.normal(24, 24, dtype="float64")
        xla.check_jax(lambda a: eigen(a) + singular(a), a, ways=["compile"], rtol=0, atol=2e-13)


def test_least_squares_and_the_pseudoinverse_of_a_deficient_matrix():
    a, b = xla.normal(6, 2) @ xla.normal(2, 4), xla.normal(6, 2, seed=1)

    def solve(a, b):
        return jnp.linalg.pinv(a), jnp.linalg.lstsq(a, b)[0], jnp.linalg.norm(a, 2)

    xla.check_jax(solve, a, b, ways=["compile"])


def test_sizes_that_the_call_decides():
    def values(a):
        return jnp.linalg.svd(a, compute_uv=False), jnp.linalg.eigvalsh(a @ a.T)

    exported = jax.export.export(jax.jit(values))(xla.spec(jax.export.symbolic_shape("m, n")))
    model = runner(exported, "compile")
    for shape in ((3, 5), (4, 2), (1, 1)):
        assert_same(model(a := xla.normal(*shape)), xla.results(values, a), atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
def test_a_tridiagonal_system_that_needs_row_swaps(dtype):
    below, middle, above = (xla.normal(2, 6, dtype=dtype, seed=seed) for seed in range(3))
    middle[:, 0], below[:, 0], above[:, -1] = 0, 0, 0
    operands = below, middle, above, xla.normal(2, 6, 3, dtype=dtype)
    xla.check_jax(jax.lax.linalg.tridiagonal_solve, *operands, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("function", [eigen, singular, jnp.linalg.qr, jax.lax.linalg.lu])
def test_a_lapack_call_on_integers_is_refused(function):
    text = jax.jit(function).lower(xla.normal(3, 3)).as_text()
    call = next(line for line in text.splitlines() if "@lapack_" in line)
    module = f"""func.func @main(%arg0: tensor<3x3xf32>) -> tensor<3x3xf32> {{
        %y:{call.partition(":")[2].partition("(")[0]}(%arg0){call.partition(")")[2]}
        return %y#0 : tensor<3x3xf32>
    }}"""
    uf.read(module.encode())
    with pytest.raises(uf.FrontendError, match="real or complex"):
        uf.read(module.replace("f32", "i32").encode())
