import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests import support
from tests.readers.stablehlo import xla
from tests.readers.stablehlo.xla import normal
from unified_frontend.ir import dims
from unified_frontend.library import fft


def test_products_in_their_older_forms_and_with_wider_results():
    xla.check(
        """%0 = stablehlo.dot %a, %v : (!a, !v) -> tensor<3xf32>
        %1 = stablehlo.dot %i, %i : (!i, !i) -> tensor<2x2xi32>
        %2 = "stablehlo.einsum"(%a, %a) {einsum_config = "ij,kj->ki"} : (!a, !a) -> tensor<3x3xf32>
        %3 = stablehlo.broadcast %v, sizes = [2] : (!v) -> tensor<2x4xf32>""",
        a=normal(3, 4),
        v=normal(4),
        i=np.int8([[100, -100], [127, 90]]),
    )


def test_a_dot_algorithm_rounds_the_operands():
    a = normal(3, 4)
    rounded = a.astype(jnp.bfloat16).astype("float32")
    xla.check(
        """%0 = stablehlo.dot_general %a, %a, contracting_dims = [1] x [1], algorithm = <
            lhs_precision_type = bf16, rhs_precision_type = bf16, accumulation_type = f32,
            lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1,
            allow_imprecise_accumulation = false> : (!a, !a) -> tensor<3x3xf32>""",
        a=a,
        expected=[rounded @ rounded.T],
    )


def test_convolution_with_reversal_and_with_padding_as_an_operand():
    x, k = normal(4, 7, 2), normal(4, 3, 2)
    layout, groups = "[f, 0, b]x[o, 0, i]->[0, b, f]", "batch_group_count = 1 : i64"
    groups += ", feature_group_count = 2 : i64"
    static = f"""%0 = stablehlo.convolution(%x, %k) dim_numbers = {layout}, window = {{stride = [2],
        pad = [[-1, 2]], lhs_dilate = [2], reverse = [true]}} {{{groups}}}
        : (!x, !k) -> tensor<6x2x4xf32>"""
    dynamic = f"""%1 = "stablehlo.dynamic_conv"(%x, %k, %p) {{{groups},
        dimension_numbers = #stablehlo.conv<{layout}>, window_strides = array<i64: 2>,
        lhs_dilation = array<i64: 2>, window_reversal = array<i1: true>}}
        : (!x, !k, !p) -> tensor<?x2x4xf32>"""
    unreversed = xla.program(static.replace("true", "false"), x=x, k=k)
    expected = xla.run(unreversed, x, k[:, ::-1]) * 2
    xla.check(f"{static}\n{dynamic}", x=x, k=k, p=np.int32([[-1, 2]]), expected=expected)


def test_batch_normalization():
    options = "{epsilon = 0.01 : f32, feature_index = 1 : i64}"
    xla.check(
        f"""%0 = "stablehlo.batch_norm_inference"(%x, %a, %b, %b, %v) {options}
            : (!x, !a, !a, !a, !a) -> !x
        %1:3 = "stablehlo.batch_norm_training"(%x, %a, %b) {options} : (!x, !a, !a) -> (!x, !a, !a)
        %2:3 = "stablehlo.batch_norm_grad"(%x, %a, %b, %v, %g) {options}
            : (!x, !a, !a, !a, !x) -> (!x, !a, !a)""",
        x=normal(2, 3, 4),
        g=normal(2, 3, 4, seed=1),
        a=normal(3),
        b=normal(3, seed=1),
        v=abs(normal(3, seed=2)),
    )


def test_ragged_products():
    a, b, sizes = normal(6, 4), normal(3, 4, 2), np.int32([2, 0, 3])
    by_rows = np.concatenate([a[:2] @ b[0], a[2:5] @ b[2], np.zeros((1, 2), "f4")])
    by_terms = np.stack([part.T @ part for part in (a[:2], a[:0], a[2:5])])
    xla.check(
        """%0 = "chlo.ragged_dot"(%a, %b, %s) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
            lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1],
            lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}
            : (!a, !b, !s) -> tensor<6x2xf32>
        %1 = "chlo.ragged_dot"(%a, %a, %s) {ragged_dot_dimension_numbers = #chlo.ragged_dot<
            lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0],
            lhs_ragged_dimensions = [0]>} : (!a, !a, !s) -> tensor<3x4x4xf32>""",
        a=a,
        b=b,
        s=sizes,
        expected=[by_rows, by_terms],
    )


def test_cholesky_and_triangular_solve_read_one_triangle():
    root = normal(2, 3, 3, dtype="complex64")
    a = root @ root.conj().mT + np.eye(3, dtype="complex64")
    upper = np.linalg.cholesky(a).conj().mT
    b = normal(2, 4, 3, dtype="complex64")
    xla.check(
        """%0 = stablehlo.cholesky %a : !a
        %1 = "stablehlo.triangular_solve"(%a, %b) {left_side = false, lower = false,
            unit_diagonal = false, transpose_a = #stablehlo<transpose ADJOINT>} : (!a, !b) -> !b""",
        a=np.triu(a),
        b=b,
        expected=[upper, b @ np.linalg.inv(np.tril(a))],
        atol=1e-4,
    )


@pytest.mark.slow
def test_the_lapack_calls_of_jax():
    def function(a, b):
        factors = jnp.linalg.cholesky(jnp.stack([a @ a.T, -a @ a.T])), jnp.linalg.qr(b)
        return jnp.linalg.solve(a, b), jnp.linalg.slogdet(a), factors

    xla.check_jax(function, normal(4, 4), normal(4, 3), rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_fourier_transforms_of_composite_and_prime_lengths():
    def function(x):
        spectrum = jnp.fft.rfft2(x)
        return spectrum, jnp.fft.irfft(spectrum, 130), jnp.fft.ifft(x[0, :67])

    xla.check_jax(function, normal(3, 130), atol=1e-4)


@pytest.mark.parametrize("length", [2**16, 65537])
def test_a_long_transform_makes_nothing_quadratic(length):
    graph = support.graph_of(lambda x: fft.fft(x, 0), ("float32", [length]))
    assert len(graph.main.body.nodes) < 400
    assert all(x.type.at_most(8 * length) for node in graph.main.body.nodes for x in node.outputs)


def test_one_build_transforms_every_length():
    graph = support.graph_of(lambda x: fft.irfft(x, 0, x.shape[0]), ("float32", [dims.symbol("n")]))
    model = support.runner(graph, "compile")
    for x in map(normal, (1, 6, 37)):
        support.assert_same(model(x), [jax.numpy.fft.irfft(x, len(x))], atol=1e-5)


def test_dot_general_with_batch_axes_anywhere():
    numbers = (((0, 3), (2, 0)), ((2,), (1,)))
    xla.check_jax(lambda a, b: lax.dot_general(a, b, numbers), normal(2, 3, 4, 5), normal(5, 4, 2))
