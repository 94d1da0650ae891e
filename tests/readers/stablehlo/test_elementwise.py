import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

from tests import support
from tests.readers.stablehlo import xla
from tests.readers.stablehlo.xla import normal
from unified_frontend.readers.stablehlo.table import operator

EDGES = np.array([0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1, -1, 70, np.inf, -np.inf, np.nan], "f4")


def pairs(values):
    return [grid.ravel() for grid in np.meshgrid(values, values)]


def stacked(functions):
    """One output for many functions, which makes one kernel to build."""
    return lambda *xs: jnp.stack([function(*xs) for function in functions])


def test_floats_keep_nan_infinities_and_the_sign_of_zero():
    a, b = pairs(EDGES)
    unary = ["sign", "round_nearest_afz", "round_nearest_even", "ceil", "floor", "negate", "sqrt"]
    lines = [f"%{name} = stablehlo.{name} %a : !a" for name in [*unary, "logistic", "cbrt"]]
    binary = ["maximum", "minimum", "remainder", "atan2", "power", "divide"]
    lines += [f"%{name} = stablehlo.{name} %a, %b : !a" for name in binary]
    text = xla.program("\n".join(lines), a=a, b=b)
    actual, expected = support.runner(text, "compile")(a, b), xla.run(text, a, b)
    support.assert_same(actual, expected)
    for line, got, want in zip(lines, actual, expected, strict=True):
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]), line)


@pytest.mark.parametrize("dtype", ["int4", "uint8", "int32"])
def test_integer_division_and_shifts_past_the_width(dtype):
    info = ml_dtypes.iinfo(dtype)
    a, b = pairs(np.array([0, 1, -1, 2, 3, info.bits, info.min, info.max]).astype(dtype))
    shifts = [lax.shift_left, lax.shift_right_arithmetic, lax.shift_right_logical]
    # XLA counts eight bits in a negative int4.
    counts = [lambda a, _: lax.clz(a), lambda a, _: lax.population_count(a & info.max)]
    xla.check_jax(stacked([lax.div, lax.rem, lax.mul, *shifts, *counts]), a, b)


def test_comparisons_and_conversions():
    a, b = pairs(np.append(EDGES, np.float32([-np.nan, 3e9, -3e9])))
    xla.check(
        """%0 = stablehlo.compare LT, %a, %b, TOTALORDER : (!a, !a) -> !p
        %1 = stablehlo.compare EQ, %a, %b, TOTALORDER : (!a, !a) -> !p
        %2 = stablehlo.compare GE, %a, %b : (!a, !a) -> !p
        %3 = stablehlo.is_finite %a : (!a) -> !p
        %4 = stablehlo.convert %a : (!a) -> tensor<256xi32>
        %5 = stablehlo.convert %a : (!a) -> tensor<256xui8>
        %6 = stablehlo.convert %a : (!a) -> tensor<256xf8E4M3FN>
        %7 = stablehlo.bitcast_convert %a : (!a) -> tensor<256x4xui8>
        %8 = stablehlo.reduce_precision %a, format = e3m1 : !a
        %9 = stablehlo.reduce_precision %a, format = e8m0 : !a
        %10 = chlo.is_neg_inf %a : !a -> !p
        %11 = chlo.is_inf %a : !a -> !p""",
        a=a,
        b=b,
        p=a > 0,
    )


def test_the_functions_that_only_newer_dialects_parse():
    exp2, log2, fma = (operator.find(f"stablehlo.{name}") for name in ("exp2", "log2", "fma"))
    x, y = np.float32([-3, 0, 29]), np.float64([1 + 2**-40])
    graph = support.graph_of(lambda x, y: (log2(exp2(x)), fma(y, y, 1 - 2 * y)), x, y)
    support.check(graph, [x, y], [np.float64(x), np.float64([2**-80])], atol=0)


def test_float8_arithmetic():
    a, b = (normal(40, seed=seed).astype(ml_dtypes.float8_e5m2) for seed in (1, 2))
    xla.check_jax(lambda a, b: (a * b, jnp.maximum(a, b), a < b, jnp.sort(a)), a, b)


def test_chlo_functions_and_broadcasting():
    xla.check(
        """%0 = chlo.broadcast_add %x, %row {broadcast_dimensions = array<i64: 1>}
            : (!x, !row) -> !x
        %1 = chlo.broadcast_compare %x, %row {comparison_direction = #chlo<comparison_direction GT>}
            : (!x, !row) -> tensor<2x3xi1>
        %2 = chlo.broadcast_select %1, %x, %row : (tensor<2x3xi1>, !x, !row) -> !x
        %3 = chlo.broadcast_next_after %x, %row : (!x, !row) -> !x
        %4 = chlo.lgamma %x : !x -> !x
        %5 = chlo.erf %x : !x -> !x
        %6 = chlo.square %x : !x -> !x
        %7 = "chlo.constant_like"(%x) {value = 2.5 : f32} : (!x) -> !x""",
        x=normal(2, 3),
        row=normal(3),
    )


def test_map_with_and_without_control_flow_in_its_body():
    xla.check(
        """%0 = "stablehlo.map"(%x, %x) ({
        ^bb0(%a: !s, %b: !s):
            %c = stablehlo.multiply %a, %b : !s
            %d = stablehlo.add %c, %s : !s
            stablehlo.return %d : !s
        }) {dimensions = array<i64: 0, 1>} : (!x, !x) -> !x
        %1 = "stablehlo.map"(%x) ({
        ^bb0(%a: !s):
            %p = stablehlo.compare GT, %a, %s : (!s, !s) -> tensor<i1>
            %c = "stablehlo.if"(%p) ({ stablehlo.return %a : !s }, { stablehlo.return %s : !s })
                : (tensor<i1>) -> !s
            stablehlo.return %c : !s
        }) {dimensions = array<i64: 0, 1>} : (!x) -> !x""",
        x=(x := normal(2, 3)),
        s=(s := np.float32(0.25)),
        expected=[x * x + s, np.maximum(x, s)],
    )


@pytest.mark.slow
def test_complex_functions():
    z, w = normal(24, dtype="complex64"), normal(24, dtype="complex64", seed=1)
    z[:4], w[:4] = [0, -4, 1e-4j, 30 + 1j], [2, 0, 1e20 + 1e20j, 1]
    unary = [lax.sqrt, lax.exp, lax.expm1, lax.log1p, lax.sin, lax.cos, lax.tan, lax.tanh, lax.sign]
    binary = [lax.mul, lax.max, lambda z, w: z / (w + 1), lambda z, w: lax.pow(z, w / 1e20)]
    xla.check_jax(
        lambda z, w: (stacked(unary)(z), stacked(binary)(z, w), abs(w), z == w, lax.log(w[2:])),
        z,
        w,
        rtol=1e-4,
    )


def test_complex_values_pass_through_regions():
    def function(z, i):
        looped = lax.fori_loop(0, i[0], lambda _, y: y * z[0], z)
        chosen = lax.cond(i[1] > 0, jnp.conj, jnp.negative, z)
        ordered = lax.sort((z.real > 0, z), num_keys=2)[1]
        return (
            looped,
            chosen,
            ordered,
            z.prod(),
            z.at[i].multiply(2j),
            z @ normal(6, 300, dtype="complex64"),
        )

    xla.check_jax(function, normal(6, dtype="complex64"), np.int32([3, 1, 3]))


def test_quantized_types():
    x = np.float32([-70, -1.3, 0.2, 0.76, 3.1, 70])
    stored = np.clip(np.round(x / 0.5) + 3, -128, 127)
    xla.check(
        """%q = stablehlo.uniform_quantize %x : (!x) -> tensor<6x!quant.uniform<i8:f32, 0.5:3>>
        %a = stablehlo.abs %q : tensor<6x!quant.uniform<i8:f32, 0.5:3>>
        %y = stablehlo.uniform_dequantize %q : (tensor<6x!quant.uniform<i8:f32, 0.5:3>>) -> !x""",
        x=x,
        expected=[np.int8(np.minimum(abs(stored - 3) + 3, 127)), (stored - 3) * 0.5],
    )


@pytest.mark.parametrize("algorithm", ["THREE_FRY", "PHILOX"])
def test_random_bits_are_those_of_xla(algorithm):
    lines = [
        f"%s{i}, %r{i} = stablehlo.rng_bit_generator %{state}, algorithm = {algorithm}"
        f" : (!{state}) -> (!{state}, tensor<{type}>)"
        for i, (state, type) in enumerate([("two", "3x5xui32"), ("three", "3xui64")])
    ]
    two, three = np.uint64([2**40 + 7, 2**32 - 2]), np.uint64([5, 2**64 - 1, 9])
    xla.check("\n".join(lines), two=two, three=three if algorithm == "PHILOX" else two)


def test_jax_random_is_bit_for_bit():
    xla.check_jax(lambda seed: jax.random.bits(seed, (3, 5)), np.uint32([7, 42]))


def test_rng_draws_from_its_distribution():
    text = xla.program(
        """%n = stablehlo.constant dense<4000> : tensor<1xi64>
        %0 = stablehlo.rng %a, %b, %n, distribution = UNIFORM
            : (!a, !a, tensor<1xi64>) -> tensor<4000xf32>
        %1 = stablehlo.rng %a, %b, %n, distribution = NORMAL
            : (!a, !a, tensor<1xi64>) -> tensor<4000xf32>
        %2 = stablehlo.rng %i, %j, %n, distribution = UNIFORM
            : (!i, !i, tensor<1xi64>) -> tensor<4000xi32>""",
        **(inputs := {"a": np.float32(1), "b": np.float32(3), "i": np.int32(-2), "j": np.int32(2)}),
    )
    model = support.runner(text, "compile")
    uniform, gaussian, whole = model(*inputs.values())
    assert 1 <= uniform.min() < 1.1 and 2.9 < uniform.max() < 3
    np.testing.assert_allclose([gaussian.mean(), gaussian.std()], [1, 3], atol=0.4)
    assert set(whole) == {-2, -1, 0, 1}
    assert not np.array_equal(uniform, model(*inputs.values())[0])


def test_complex_corners_as_inputs_and_as_constants():
    z = np.complex64([3e38 + 3e38j, 8, 1j, 1e-40 - 1e-40j])
    body = """%0 = stablehlo.sqrt %z : !z
        %1 = stablehlo.log %z : !z
        %2 = stablehlo.cbrt %z : !z
        %3 = stablehlo.convert %z : (!z) -> tensor<4xi1>"""
    wide = z.astype(complex)
    expected = [np.complex64(y) for y in (np.sqrt(wide), np.log(wide), wide ** (1 / 3))]
    xla.check(body, z=z, expected=[*expected, z.real != 0], atol=0)


def test_gamma_functions_as_custom_calls():
    x = np.float32([0.5, 5, 30])
    lines = (
        f"%{n} = stablehlo.custom_call @cpu_{n}_ffi(%x) : (!x) -> !x" for n in ("lgamma", "digamma")
    )
    expected = xla.results(lambda x: (jax.lax.lgamma(x), jax.lax.digamma(x)), x)
    xla.check("\n".join(lines), x=x, expected=expected)
